"""Frames as they come: from a capture device, a stream, or a file played in real time."""

import re
import threading
import time
from collections import deque
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.io.recordings.clips import Frames
from pcle_torch.io.recordings.opening import open_clip

KEPT = 6  # frames that may wait; an older one is dropped
USUAL_RATE = 12.0  # frames a second, for a file that states none


@dataclass
class LiveFeed:
    """An open source."""

    name: str
    """Holds no password."""
    frames: Frames
    pixel_size_um: float | None = None
    warnings: list[str] = field(default_factory=list)


class Arrival(NamedTuple):
    pixels: Tensor
    time: float
    """On `time.monotonic`. A file's frame arrives when it is due, however late it is decoded."""


def open_feed(source: str) -> LiveFeed:
    path = Path(source)
    if re.match(r"\w{2,}://|dshow:|avfoundation:", source) or path.is_char_device():
        from pcle_torch.io.streams import open_stream

        return LiveFeed(*open_stream(source))
    if (clip := open_clip(path)) is None:
        raise InputError(f"{path}: this is a still image. Use `pcle query` for it.")
    warnings = list(clip.warnings)
    if clip.rate is None:
        warnings.append(f"it states no frame rate, and is played at {USUAL_RATE:g} a second")
    frames = (
        (frame.pixels, frame.number / USUAL_RATE if frame.time is None else frame.time)
        for frame in clip.frames()
    )
    return LiveFeed(source, frames, clip.pixel_size_um, warnings)


class Reader:
    """Reads on a thread of its own, and keeps only the newest frames."""

    def __init__(self, frames: Frames) -> None:
        self.dropped = 0
        self._frames = frames
        self._waiting: deque[Arrival] = deque(maxlen=KEPT)
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self._ended = False
        self._error: Exception | None = None
        # A daemon, since a silent stream holds it until the timeout.
        self._thread = threading.Thread(target=self._read, name="pcle-reader", daemon=True)
        self._thread.start()

    def take(self) -> list[Arrival]:
        """Wait for frames, and return all that are kept. At the end there are none."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            taken = [] if self._stopped.is_set() else list(self._waiting)
            self._waiting.clear()
        if self._error and not taken:
            raise self._error
        return taken

    def stop(self) -> None:
        self._stopped.set()
        self._end()
        self._thread.join(1)

    def _read(self) -> None:
        origin = None
        try:
            with closing(self._frames):
                for pixels, due in self._frames:
                    arrived = now = time.monotonic()
                    if due is not None:
                        origin = now - due if origin is None else origin
                        arrived = origin + due
                    if self._stopped.wait(max(0, arrived - now)):
                        return
                    self._keep(pixels, arrived)
        except Exception as error:
            self._error = error
        finally:
            self._end()

    def _keep(self, pixels: Tensor | None, arrived: float) -> None:
        with self._changed:
            self.dropped += pixels is None or len(self._waiting) == KEPT
            if pixels is not None:
                self._waiting.append(Arrival(pixels, arrived))
                self._changed.notify()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()
