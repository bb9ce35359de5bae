"""Growing the live mosaic on a thread of its own, so that a slow answer costs it no frame."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from pcle_torch.errors import InputError
from pcle_torch.io.feeds import Reader
from pcle_torch.io.images import read_mask
from pcle_torch.live.coverage import Excerpt
from pcle_torch.live.recent import RecentTissue, Tissue
from pcle_torch.ops.devices import resolve_device
from pcle_torch.settings import Settings
from pcle_torch.threads import sharing_threads

SILENCE = 1.0  # seconds with no frame, after which the last answer is withdrawn
WAITING = 32  # excerpts that may wait to be judged; an older one is passed over


class Progress(NamedTuple):
    tissue: Tissue | None = None
    time: float = 0.0
    frames: int = 0
    arrived: float | None = None
    """When the oldest frame came that is news, on `time.monotonic`. None after a silence."""
    across: int = 0
    """The longer side of the field of view in pixels, once it is known."""
    doubt: str | None = None
    """Why the field of view may be wrong."""


class Stitching:
    """`sides` are those of `RecentTissue`."""

    def __init__(
        self,
        name: str,
        reader: Reader,
        settings: Settings,
        sides: Callable[[int], tuple[int, int]],
        mask: Path | None,
    ) -> None:
        self._name, self._reader, self._settings = name, reader, settings
        self._sides, self._mask = sides, mask
        self._changed, self._ended = threading.Condition(), False
        self._progress = Progress()
        self._excerpts: deque[Excerpt] = deque(maxlen=WAITING)
        self.passed_over = 0
        """Excerpts that were never judged."""
        self.error: Exception | None = None
        """Why it ended early."""
        self._thread = threading.Thread(target=self._run, name="pcle-stitcher")
        self._thread.start()

    def newest(self) -> Progress | None:
        """Wait for news, but no longer than a silence. At the end there is None."""
        with self._changed:
            self._changed.wait_for(lambda: self._progress.arrived or self._ended, SILENCE)
            progress, self._progress = self._progress, self._progress._replace(arrived=None)
            return None if self._ended and progress.arrived is None else progress

    def excerpt(self) -> Excerpt | None:
        """The oldest new tissue that has not been judged."""
        with self._changed:
            return self._excerpts.popleft() if self._excerpts else None

    def close(self) -> None:
        self._reader.stop()
        self._thread.join()

    def _run(self) -> None:
        try:
            with sharing_threads(2):  # with the threads that answer, and stitch the whole
                self._stitch()
        except Exception as error:
            self.error = error
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _stitch(self) -> None:
        if not (batch := self._reader.take()):
            return
        height, width = batch[0].pixels.shape
        mask = read_mask(self._mask, (height, width)) if self._mask else None
        device, frames, gaps = resolve_device(self._settings.device), 0, 0
        recent = RecentTissue(self._settings.mosaic, device, self._sides, mask)
        while batch:
            seconds, frames = batch[-1].seconds, frames + len(batch)
            excerpts: list[Excerpt] = []
            try:
                for gaps_before, group in groupby(batch, lambda arrival: arrival.gaps):
                    run = list(group)
                    if gaps_before > gaps:
                        gaps = gaps_before
                        excerpts += recent.cut(run[0].seconds)
                    tissue, new = recent.add([arrival.pixels for arrival in run], run[-1].seconds)
                    excerpts += new
            except InputError as error:
                raise InputError(f"{self._name}: {error}") from None
            with self._changed:
                arrived = self._progress.arrived or batch[0].time
                self._progress = Progress(
                    tissue, seconds, frames, arrived, recent.across, recent.doubt
                )
                self.passed_over += max(0, len(self._excerpts) + len(excerpts) - WAITING)
                self._excerpts += excerpts
                self._changed.notify()
            batch = self._reader.take()
