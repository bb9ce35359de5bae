"""The answer about a whole live source: that of a query, on frames that come only once."""

import math
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import torch

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.results import QueryResult
from pcle_torch.cohort.cohort import Case, Recording
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import LiveFeed
from pcle_torch.io.recordings.clips import Clip, Frame
from pcle_torch.io.recordings.folders import recording_digest
from pcle_torch.live.spools import FrameSpool, SpoolCache
from pcle_torch.mosaic.image import Mosaic, cut_out, rescale
from pcle_torch.pipeline.corpus.corpus import Corpus, Piece
from pcle_torch.pipeline.corpus.reading import Reading
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.settings import Settings
from pcle_torch.settings.groups import DataSettings

SHEET = 400  # pixels: the height of the picture of all mosaics, which is up to twice as wide


class _SpooledClip(Clip):
    """The frames of a spool, which can be read once. Making it waits for the first."""

    def __init__(self, feed: LiveFeed, spool: FrameSpool) -> None:
        frames = iter(spool)
        if (first := next(frames, None)) is None:
            raise InputError(f"{feed.name}: it gave no frame. Check the source.")
        self._frames, self.shape = chain([first], frames), tuple(first.pixels.shape)  # type: ignore[assignment]
        self.count, self.pixel_size_um, self.warnings = None, feed.pixel_size_um, feed.warnings

    def frames(self) -> Iterator[Frame]:
        return self._frames


@dataclass(kw_only=True)
class _SpooledReading(Reading):
    clip: Clip

    def _open(self) -> Clip:
        return self.clip


class _SpooledSource(Source):
    """Making it makes the mosaics, as the frames come."""

    def __init__(
        self, recording: Recording, settings: Settings, cache: SpoolCache, clip: Clip, digest: str
    ) -> None:
        assert recording.path is not None
        self.recording, self.path, self.digest, self.key = recording, recording.path, digest, digest
        self._settings, self._cache, self._clip = settings, cache, clip
        self.summary = self._build()

    def _reading(self) -> Reading:
        return _SpooledReading(**vars(super()._reading()), clip=self._clip)


class WholeRecording:
    """Stitches every frame as a query would, on a thread that may fall behind the probe."""

    def __init__(
        self, atlas: Atlas, feed: LiveFeed, pixel_size_um: float | None, mask: Path | None
    ) -> None:
        self._atlas, self._feed = atlas, feed
        self._settings = replace(atlas.settings, data=DataSettings())
        self._recording = Recording(Path(feed.name), pixel_size_um=pixel_size_um, mask=mask)
        self._spool, self._cache = FrameSpool(), SpoolCache()
        self._pool = ThreadPoolExecutor(1, "pcle-whole")
        self._source = self._pool.submit(self._stitch)

    def add(self, frame: Frame) -> None:
        self._spool.put(frame)

    def answer(self, top: int) -> tuple[QueryResult, Mosaic]:
        """The answer about all frames so far, and one picture of all their mosaics."""
        self._spool.end()
        sources: list[Source] = [self._source.result()]
        corpus = Corpus((), self._settings, fixed=True, cache=self._cache)
        corpus = corpus.holding(Case(self._feed.name, "", (self._recording,)), sources)
        corpus.pieces = [corpus.pieces_of(sources)]
        (result,) = self._atlas.answer(Run(DescriptorStore(corpus), self._atlas.states), top)
        return result, _sheet(corpus.pieces[0])

    def close(self) -> None:
        self._spool.discard()
        self._pool.shutdown()
        self._cache.close()

    def _stitch(self) -> Source:
        try:
            clip, file = _SpooledClip(self._feed, self._spool), self._feed.path
            # By its digest, the atlas knows a file that is one of its own cases.
            digest = recording_digest(file) if file else uuid.uuid4().hex
            return _SpooledSource(self._recording, self._settings, self._cache, clip, digest)
        finally:
            self._spool.discard()


def _sheet(pieces: list[Piece]) -> Mosaic:
    """The mosaics side by side, in rows, each reduced to fit a square."""
    columns = min(len(pieces), math.ceil(math.sqrt(2 * len(pieces))))
    rows = math.ceil(len(pieces) / columns)
    side = max(8, 2 * SHEET // columns)
    image = torch.zeros(rows * side, columns * side, dtype=torch.int32)
    mask = torch.zeros_like(image, dtype=torch.bool)
    for number, piece in enumerate(pieces):
        whole = piece.load()
        small = rescale(whole, min(1.0, 0.95 * side / max(whole.mask.shape)))
        (row, column), (height, width) = divmod(number, columns), small.mask.shape
        top, left = row * side + (side - height) // 2, column * side + (side - width) // 2
        place = slice(top, top + height), slice(left, left + width)
        image[place], mask[place] = small.image, small.mask
    return cut_out(image.to(whole.image.dtype), mask)
