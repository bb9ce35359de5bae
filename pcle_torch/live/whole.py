"""The answer about a whole live source: that of a query, on frames that come only once."""

import math
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain

import torch

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.results import QueryResult
from pcle_torch.cohort.cohort import Case, Recording
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import USUAL_RATE, LiveFeed
from pcle_torch.io.recordings.clips import Clip, Frame
from pcle_torch.io.recordings.folders import recording_digest
from pcle_torch.live.recent import Overview
from pcle_torch.live.spools import FrameSpool, SpoolCache
from pcle_torch.mosaic.image import cut_out, rescale
from pcle_torch.pipeline.corpus.corpus import Corpus, Piece
from pcle_torch.pipeline.corpus.reading import Reading
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.settings import Settings
from pcle_torch.settings.groups import DataSettings

SHEET = 800  # pixels across the picture of all mosaics, at most


class _SpooledClip(Clip):
    """The frames of a spool, which can be read once. Making it waits for the first."""

    def __init__(self, feed: LiveFeed, spool: FrameSpool) -> None:
        frames = iter(spool)
        if (first := next(frames, None)) is None:
            raise InputError(f"{feed.name}: it gave no frame. Check the source.")
        self._frames, self.shape = chain([first], frames), tuple(first.pixels.shape)  # type: ignore[assignment]
        self.count, self.pixel_size_um, self.warnings = None, feed.pixel_size_um, feed.warnings
        self.rate = USUAL_RATE  # its frames have their own times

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

    def __init__(self, atlas: Atlas, feed: LiveFeed, recording: Recording) -> None:
        self._atlas, self._feed = atlas, feed
        self._settings = replace(atlas.settings, data=DataSettings())
        self._recording = recording
        self._spool, self._cache = FrameSpool(), SpoolCache()
        self._pool = ThreadPoolExecutor(1, "pcle-whole")
        self._source = self._pool.submit(self._stitch)

    def add(self, frame: Frame, is_late: bool) -> None:
        """While the live mosaic is late, this one waits and leaves it the processor."""
        self._spool.put(frame, hold=is_late)

    def answer(self, top: int) -> tuple[QueryResult, Overview]:
        """The answer about all frames so far, and one picture of all their mosaics."""
        self._spool.end()
        sources: list[Source] = [self._source.result()]
        corpus = Corpus((), self._settings, fixed=True, cache=self._cache)
        corpus = corpus.holding([Case(self._feed.name, "", (self._recording,))], [sources])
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


def _sheet(pieces: list[Piece]) -> Overview:
    """The mosaics at one scale, in rows like the words of a text."""
    shapes = [piece.load().mask.shape for piece in pieces]
    across = max(math.sqrt(2 * sum(h * w for h, w in shapes)), *(max(x) for x in shapes))
    factor, placed = min(1.0, SHEET / across), []
    top = left = bottom = 0
    for piece in pieces:
        small = rescale(piece.load(), factor)
        height, width = small.mask.shape
        if left and left + width > SHEET:
            top, left = bottom + 1, 0
        placed.append((small, (slice(top, top + height), slice(left, left + width))))
        left, bottom = left + width + 1, max(bottom, top + height)
    image = placed[0][0].image.new_zeros(bottom, SHEET)
    mask = torch.zeros_like(image, dtype=torch.bool)
    for small, place in placed:
        image[place], mask[place] = small
    return Overview(cut_out(image, mask), reduction=1 / factor)
