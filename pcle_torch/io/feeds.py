"""Frames as they come: from a capture device, a stream, or a file played in real time."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.io.link import GAP, Link
from pcle_torch.io.recordings.clips import Frame, Frames
from pcle_torch.io.recordings.opening import open_clip

KEPT = 6  # frames that may wait; an older one is dropped
USUAL_RATE = 12.0  # frames a second, for a file that states none


@dataclass
class LiveFeed:
    """An open source."""

    name: str
    """Holds no password."""
    frames: Frames
    is_recording: bool = False
    """Whether it gives frames as fast as they are asked for, and so has to be played."""
    pixel_size_um: float | None = None
    warnings: list[str] = field(default_factory=list)
    path: Path | None = None
    """Of a file."""
    link: Link = field(default_factory=Link)


class Arrival(NamedTuple):
    pixels: Tensor
    time: float
    """On `time.monotonic`. A file's frame arrives when it is due, however late it is decoded."""
    seconds: float
    """From the first frame, by the video's own stamps if it has any."""
    gaps: int
    """How often the video was missing before it."""


def open_feed(source: str, patience: float = math.inf) -> LiveFeed:
    """A device or a stream that is lost is waited for, for `patience` seconds each time."""
    path = Path(source)
    if re.match(r"\w{2,}://|dshow:|avfoundation:", source) or path.is_char_device():
        from pcle_torch.io.streams import open_stream

        link = Link(patience)
        return LiveFeed(*open_stream(source, link), link=link)
    if (clip := open_clip(path)) is None:
        raise InputError(f"{path}: this is a still image. Use `pcle query` for it.")
    warnings = clip.warnings  # reading may add to them
    if clip.rate is None:
        warnings.append(f"it states no frame rate, and is played at {USUAL_RATE:g} a second")
    frames = ((frame.pixels, frame.time) for frame in clip.frames())
    return LiveFeed(source, frames, True, clip.pixel_size_um, warnings, path)


class _Clock:
    """Seconds from the first frame. They go on where a stream's stamps are absent or reset."""

    def __init__(self, is_recording: bool) -> None:
        self._is_recording, self._seconds = is_recording, 0.0
        self._origin: float | None = None
        self._began: float | None = None
        self._read_at = 0.0

    def forget(self) -> None:
        """The next stamp has nothing to do with those before."""
        self._origin = None

    def read(self, stamp: float | None, now: float) -> float:
        if self._began is None:
            self._began, step = now, 0.0
        elif self._is_recording:
            step = 1 / USUAL_RATE
        else:  # a silence may lie further back, since a decoder gives out its last frames after it
            step = max(now - self._read_at, now - self._began - self._seconds)
        self._read_at = now
        if stamp is not None and self._origin is not None and stamp - self._origin >= self._seconds:
            self._seconds = stamp - self._origin
        else:
            self._seconds += step
            self._origin = None if stamp is None else stamp - self._seconds
        return self._seconds


class Reader:
    """Reads on a thread of its own, and keeps only the newest frames.

    `record` is given every frame, and whether an earlier one was still waiting to be taken.
    """

    def __init__(self, feed: LiveFeed, record: Callable[[Frame, bool], None]) -> None:
        self.dropped = 0
        self.gaps: list[tuple[float, float]] = []
        """The seconds between which a live source's video is missing."""
        self._last: Arrival | None = None
        self._feed, self._record = feed, record
        self._waiting: deque[Arrival] = deque(maxlen=KEPT)
        self._changed, self._stopped = threading.Condition(), feed.link.closed
        self._ended = False
        self._error: Exception | None = None
        # A daemon, since a silent stream holds it until the timeout.
        self._thread = threading.Thread(target=self._read, name="pcle-reader", daemon=True)
        self._thread.start()

    @property
    def lost(self) -> str | None:
        """Why no frame is coming. A stream over UDP does not say when it has gone."""
        feed, last = self._feed, self._last
        is_silent = last and not feed.is_recording and time.monotonic() - last.time > GAP
        return feed.link.lost or ("nothing is arriving" if is_silent else None)

    def take(self) -> list[Arrival]:
        """Wait for frames, and return all that are kept. At the end there are none."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            taken = list(self._waiting)
            self._waiting.clear()
        if self._error and not taken:
            raise self._error
        return taken

    def stop(self) -> None:
        """Read no further. The frames that have come can still be taken."""
        self._stopped.set()
        self._end()
        self._thread.join(1)

    def _read(self) -> None:
        feed, clock, began = self._feed, _Clock(self._feed.is_recording), None
        mended = 0
        try:
            with closing(feed.frames):
                for number, (pixels, stamp) in enumerate(feed.frames):
                    if pixels is None:
                        self.dropped += 1
                        continue
                    now = time.monotonic()
                    is_back, mended = feed.link.mended > mended, feed.link.mended
                    if is_back and not feed.is_recording:
                        clock.forget()
                    seconds, last = clock.read(stamp, now), self._last
                    if began is None or is_back:
                        began = now - seconds
                    if last and not feed.is_recording and (is_back or seconds - last.seconds > GAP):
                        self.gaps.append((last.seconds, seconds))
                    arrived = began + seconds if feed.is_recording else now
                    if self._stopped.wait(max(0, arrived - now)):
                        return
                    self._last = Arrival(pixels, arrived, seconds, len(self.gaps))
                    self._keep(number, self._last)
        except Exception as error:
            self._error = error
        finally:
            self._end()

    def _keep(self, number: int, arrival: Arrival) -> None:
        with self._changed:
            if not self._stopped.is_set():
                frame = Frame(number, round(arrival.seconds, 9), arrival.pixels)
                self._record(frame, bool(self._waiting))
                self.dropped += len(self._waiting) == KEPT
                self._waiting.append(arrival)
                self._changed.notify()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()
