"""Whether a live source is there. The thread that reads it tells those that show it."""

import math
import threading
from dataclasses import dataclass, field


@dataclass
class Link:
    patience: float = math.inf
    """Seconds to wait for a source that is lost."""
    lost: str | None = None
    """Why it was lost, until a frame comes again."""
    mended: int = 0
    """How often it has come back."""
    closed: threading.Event = field(default_factory=threading.Event)
    """Set it to end the reading, and any wait."""

    def mend(self) -> None:
        self.mended += self.lost is not None
        self.lost = None
