"""Whether a live source is there. The thread that reads it tells those that show it."""

import math
import threading
from dataclasses import dataclass, field

GAP = 2.0  # seconds without a frame, after which a live source counts as lost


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

    def mend(self, waited: float) -> None:
        """A frame has come after so many seconds. Its stamp need not show a silence."""
        self.mended += self.lost is not None or waited > GAP
        self.lost = None
