"""An atlas's answers about a live source. One thread reads, one stitches, the caller's answers."""

import threading
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.results import SIMULATED, QueryResult
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import LiveFeed, Reader
from pcle_torch.io.images import read_mask
from pcle_torch.live.recent import Overview, RecentTissue, Tissue
from pcle_torch.mosaic.image import Mosaic, region_of_interest, rescale
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.corpus.pixel_sizes import check_pixel_size, scale_factor, scale_warnings
from pcle_torch.pipeline.corpus.reading import sentences
from pcle_torch.pipeline.views.view import TooSmallError
from pcle_torch.progress import listening

WINDOW = 1000  # pixels at the working scale: the side of the square that an answer is about
SILENCE = 1.0  # seconds with no frame, after which the last answer is withdrawn
TOO_SMALL = "The tissue in view is too small to describe. Check the pixel size and the mask."

State = Literal["tissue", "no_tissue", "no_signal", "ended"]


@dataclass(frozen=True)
class Update:
    result: QueryResult
    """Has no class, concepts or neighbours unless tissue is in view."""
    state: State
    time: float
    """Seconds from the first frame to the newest."""
    frames: int
    """Handled so far."""
    dropped: int
    arrived: float | None
    """When the oldest frame came that no earlier update took in, on `time.monotonic`."""
    overview: Overview | None

    def latency_ms(self) -> float | None:
        """From `arrived` until now."""
        return None if self.arrived is None else 1e3 * (time.monotonic() - self.arrived)


class _Progress(NamedTuple):
    tissue: Tissue | None = None
    time: float = 0.0
    frames: int = 0
    ended: bool = False


class _Stitching:
    """Grows the mosaic on a thread of its own, so that a slow answer costs it no frame."""

    def __init__(self, feed: LiveFeed, atlas: Atlas, side: int, mask: Path | None) -> None:
        self._name, self._settings, self._side, self._mask = feed.name, atlas.settings, side, mask
        self._changed = threading.Condition()
        self._progress = _Progress()
        self._oldest: float | None = None
        self._error: Exception | None = None
        self.reader = Reader(feed.frames)
        self._thread = threading.Thread(target=self._run, name="pcle-stitcher")
        self._thread.start()

    def newest(self) -> tuple[_Progress, float | None]:
        """Wait for news. With it comes the arrival of its oldest frame, or None after a silence."""
        with self._changed:
            self._changed.wait_for(lambda: self._oldest is not None or self._error, SILENCE)
            oldest, self._oldest = self._oldest, None
            if self._error and oldest is None:
                raise self._error
            return self._progress, oldest

    def stop(self) -> None:
        self.reader.stop()
        self._thread.join()

    def _run(self) -> None:
        try:
            self._stitch()
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify()

    def _stitch(self) -> None:
        if not (batch := self.reader.take()):
            raise InputError(f"{self._name}: it gave no frame. Check the source.")
        height, width = batch[0].pixels.shape
        mask = read_mask(self._mask, (height, width)) if self._mask else None
        device = resolve_device(self._settings.device)
        recent = RecentTissue(self._settings.mosaic, device, self._side, mask)
        start, seconds, frames = batch[0].time, 0.0, 0
        while batch:
            seconds, frames = batch[-1].time - start, frames + len(batch)
            try:
                tissue = recent.add([arrival.pixels for arrival in batch], seconds)
            except InputError as error:
                raise InputError(f"{self._name}: {error}") from None
            self._publish(_Progress(tissue, seconds, frames), batch[0].time)
            batch = self.reader.take()
        self._publish(_Progress(recent.finish(seconds), seconds, frames, True), start + seconds)

    def _publish(self, progress: _Progress, arrived: float) -> None:
        with self._changed:
            self._progress = progress
            self._oldest = arrived if self._oldest is None else self._oldest
            self._changed.notify()


class Watcher:
    """Make it before the source is opened: it checks the request, and pays for the first answer."""

    def __init__(
        self, atlas: Atlas, top: int, pixel_size_um: float | None = None, mask: Path | None = None
    ) -> None:
        check_pixel_size(pixel_size_um)
        self._atlas, self._top, self._pixel_size_um, self._mask = atlas, top, pixel_size_um, mask
        generator = torch.Generator().manual_seed(0)
        noise = torch.randint(256, (256, 256), generator=generator, dtype=torch.uint8)
        self._answer([Mosaic(noise, torch.ones_like(noise, dtype=torch.bool))], 1.0)

    def follow(self, feed: LiveFeed) -> Generator[Update, None, None]:
        """Updates until the source ends. Close the generator to stop."""
        sizes = self._pixel_size_um or feed.pixel_size_um, self._atlas.settings.pixel_size_um
        factor = scale_factor(feed.name, *sizes)
        warnings = sentences(feed.warnings) + scale_warnings(
            *sizes, "Give it with --pixel-size-um."
        )
        side = min(round(WINDOW / factor), 2 * WINDOW)
        stitching = _Stitching(feed, self._atlas, side, self._mask)
        answered, answer = None, self._nothing()
        try:
            while True:
                progress, arrived = stitching.newest()
                tissue = None if arrived is None else progress.tissue
                if tissue is not answered:
                    answer = self._answer(tissue.mosaics, factor) if tissue else self._nothing()
                    answered = tissue
                state: State = "tissue" if answer.neighbours else "no_tissue"
                yield Update(
                    replace(answer, path=feed.name, warnings=answer.warnings + warnings),
                    "ended" if progress.ended else "no_signal" if arrived is None else state,
                    progress.time,
                    progress.frames,
                    stitching.reader.dropped,
                    arrived,
                    tissue.overview if tissue else None,
                )
                if progress.ended:
                    return
        finally:
            stitching.stop()

    def _answer(self, mosaics: Sequence[Mosaic], factor: float) -> QueryResult:
        scaled = [rescale(mosaic, factor) for mosaic in mosaics]
        if self._atlas.settings.mosaic.roi:
            scaled = [region_of_interest(mosaic) for mosaic in scaled]
        try:
            with listening(lambda *_: None):
                return self._atlas.answer(self._atlas.examine_mosaics(scaled), self._top)[0]
        except TooSmallError:
            return self._nothing(TOO_SMALL)

    def _nothing(self, *reasons: str) -> QueryResult:
        warnings = [*reasons, SIMULATED] if self._atlas.simulated else [*reasons]
        return QueryResult("", self._atlas.method.name, [], None, None, {}, {}, warnings)
