"""The descriptors beside dense SIFT."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class TextonSettings:
    """The `texton.*` keys."""

    words: int = field(default=100, metadata={"range": (2, 20_000)})
    step: int = field(default=8, metadata={"range": (1, math.inf)})
    """The spacing of the filter responses, in pixels at the working scale."""


@dataclass(slots=True)
class DeepSettings:
    """The `deep.*` keys."""

    model: str = "facebook/dinov2-small"
    """A Hugging Face name or folder, or `torchvision:NAME`."""
    folder: str | None = None
    """Where that model's weights are on this machine, if they are not to be downloaded."""
    digest: str | None = None
    """Of the weights. Training records it, and other weights are then refused."""
    scale: Any = field(default="auto", metadata={"range": (1 / 64, 8), "auto": True})
    """The network's pixels for one at the working scale; `auto` fits a typical field to a tile."""
    rotations: int = field(default=1, metadata={"choices": (1, 2, 4, 8)})
    mixed_precision: bool = True
    words: int = field(default=100, metadata={"range": (2, 20_000)})
