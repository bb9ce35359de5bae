"""The descriptors beside dense SIFT."""

import math
from dataclasses import dataclass, field


@dataclass(slots=True)
class TextonSettings:
    """The `texton.*` keys."""

    words: int = field(default=100, metadata={"range": (2, 20_000)})
    step: int = field(default=8, metadata={"range": (1, math.inf)})
    """The spacing of the filter responses, in pixels at the working scale."""
