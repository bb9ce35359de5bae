"""An atlas's answers about a live source.

One thread reads, one stitches in a hurry, one stitches for the summary, and the caller's answers.
"""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import torch

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.results import SIMULATED, QueryResult
from pcle_torch.cohort.cohort import Recording
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import LiveFeed, Reader
from pcle_torch.live.coverage import Excerpt
from pcle_torch.live.recent import Overview
from pcle_torch.live.stitching import Stitching
from pcle_torch.live.timeline import Timeline, sentence
from pcle_torch.live.whole import WholeRecording
from pcle_torch.mosaic.image import Mosaic, region_of_interest, rescale
from pcle_torch.mosaic.track import Track
from pcle_torch.pipeline.corpus.fields import field_warning
from pcle_torch.pipeline.corpus.pixel_sizes import (
    Scale,
    check_scale,
    disagreements,
    scale_factor,
    scale_of,
)
from pcle_torch.pipeline.corpus.reading import sentences
from pcle_torch.pipeline.views.view import TooSmallError
from pcle_torch.progress import listening
from pcle_torch.settings.rules import as_list

WIDEST = 1000  # pixels at the working scale: the most that an answer's square is across
NARROWEST = 4  # times the largest descriptor's radius: the least
TOO_SMALL = "The tissue in view is too small to describe. Check the pixel size and the mask."
TOO_SLOW = "The answers are too slow for the probe, so the timeline leaves out some tissue."
BROKE_OFF = "The video broke off after {:.1f} s, and this answer ends there."
NAMED_GAPS = 5  # the newest

State = Literal["tissue", "no_tissue", "no_signal", "closing", "ended"]


@dataclass(frozen=True)
class Update:
    result: QueryResult
    """About the tissue in view, with the segments and findings so far. In the last update, which
    has the state `ended`, it is about the whole source."""
    state: State
    time: float
    """Seconds from the first frame to the newest."""
    frames: int
    """Handled so far."""
    dropped: int
    arrived: float | None
    """When the oldest frame came that no earlier update took in, on `time.monotonic`."""
    overview: Overview | None
    """The tissue that the class, concepts and neighbours are of."""
    lost: str | None = None
    """In the state `no_signal`, why the source is being waited for."""

    def latency_ms(self) -> float | None:
        """From `arrived` until now."""
        return None if self.arrived is None else 1e3 * (time.monotonic() - self.arrived)


def _missing(gaps: list[tuple[float, float]]) -> list[str]:
    if not gaps:
        return []
    times = ", ".join(f"from {start:.1f} to {end:.1f} s" for start, end in gaps[-NAMED_GAPS:])
    lead = f"{len(gaps)} times, most recently " if len(gaps) > NAMED_GAPS else ""
    return [f"The video was lost {lead}{times}. Tissue that the probe passed then was not judged."]


class Watcher:
    """Make it before the source is opened: it checks the request, and pays for the first answer."""

    def __init__(
        self,
        atlas: Atlas,
        top: int,
        pixel_size_um: float | None = None,
        mask: Path | None = None,
        field_um: float | None = None,
    ) -> None:
        check_scale(pixel_size_um, field_um)
        self._atlas, self._top = atlas, top
        self._given = Recording(None, mask, pixel_size_um, field_um=field_um)
        self._stopping = False
        generator = torch.Generator().manual_seed(0)
        noise = torch.randint(256, (256, 256), generator=generator, dtype=torch.uint8)
        self._answer(Mosaic(noise, torch.ones_like(noise, dtype=torch.bool)), 1.0, segments=True)

    def stop(self) -> None:
        """End the source here, and go on to its summary. A signal handler may call this."""
        self._stopping = True

    def follow(self, feed: LiveFeed) -> Generator[Update, None, None]:
        """Updates until the source ends, then one that is `closing`, and then the summary.

        A source that fails has its summary before its error. Close the generator to have neither.
        """
        self._scale(feed, 0)  # a wrong unit is refused before any frame is read
        with ExitStack() as stack:
            whole = WholeRecording(self._atlas, feed, replace(self._given, path=Path(feed.name)))
            stack.enter_context(closing(whole))
            reader = Reader(feed, whole.add)
            settings, sides = self._atlas.settings, partial(self._sides, feed)
            stitching = Stitching(feed.name, reader, settings, sides, self._given.mask)
            stack.enter_context(closing(stitching))
            last = None
            for last in self._updates(feed, reader, stitching):
                yield last
            reader.stop()
            if last and last.frames:
                notes = _missing(reader.gaps)
                if stitching.error or last.lost:
                    notes += [BROKE_OFF.format(last.time)]
                yield from self._summary(whole, replace(last, lost=None), notes)
            elif not (stitching.error or self._stopping):
                raise InputError(f"{feed.name}: it gave no frame. Check the source.")
            if stitching.error:
                raise stitching.error

    def _scale(self, feed: LiveFeed, across: int) -> tuple[Scale | None, float]:
        """With what it enlarges by. A field of view gives none until its pixels are counted."""
        if self._given.field_um and not across:
            return None, 1.0
        working = self._atlas.settings.pixel_size_um
        scale = scale_of(self._given, feed.pixel_size_um, across, working)
        return scale, scale_factor(feed.name, scale.pixel_size_um, working)

    def _sides(self, feed: LiveFeed, across: int) -> tuple[int, int]:
        factor = self._scale(feed, across)[1]
        radii = self._atlas.settings.sift.radii
        radius = 0 if radii == "auto" else max(as_list(radii))
        return round(NARROWEST * radius / factor), min(round(WIDEST / factor), 2 * WIDEST)

    def _updates(self, feed: LiveFeed, reader: Reader, stitching: Stitching) -> Iterator[Update]:
        answered, answer, timeline = None, self._nothing(), Timeline(self._atlas)
        while progress := stitching.newest():
            if self._stopping:
                reader.stop()
            scale, factor = self._scale(feed, progress.across)
            if scale and (excerpt := stitching.excerpt()):
                self._judge(excerpt, factor, timeline)
            tissue = None if progress.arrived is None else progress.tissue
            if tissue is not answered:
                answer = self._answer(tissue.mosaic, factor) if tissue else self._nothing()
                answered = tissue
            said = [*timeline.warnings, *answer.warnings, *sentences(feed.warnings)]
            said += _missing(reader.gaps)
            said += [field_warning(progress.doubt)] if tissue and progress.doubt else []
            if scale:
                said += scale.warnings("Give it with --field-um or --pixel-size-um.")
                said += disagreements(self._given, feed.pixel_size_um, scale)
            result = replace(
                answer,
                path=feed.name,
                scale=scale,
                warnings=[*said, TOO_SLOW] if stitching.passed_over else said,
                segments=timeline.segments,
                findings=timeline.findings,
            )
            state: State = "tissue" if answer.neighbours else "no_tissue"
            yield Update(
                result,
                "no_signal" if progress.arrived is None else state,
                progress.time,
                progress.frames,
                reader.dropped,
                progress.arrived,
                tissue.overview if tissue else None,
                reader.lost if progress.arrived is None else None,
            )

    def _summary(self, whole: WholeRecording, last: Update, notes: list[str]) -> Iterator[Update]:
        so_far, path, ended = last.result, last.result.path, time.monotonic()

        def unanswered(*reasons: str) -> QueryResult:
            result = self._nothing(*map(sentence, so_far.findings), *reasons)
            return replace(result, path=path, segments=so_far.segments, findings=so_far.findings)

        yield replace(last, result=unanswered(), state="closing", arrived=None, overview=None)
        try:
            result, overview = whole.answer(self._top)
        except (InputError, OSError) as failure:
            result, overview = unanswered(f"There is no answer for the whole: {failure}"), None
        result = replace(result, warnings=[*result.warnings, *notes])
        yield replace(last, result=result, state="ended", arrived=ended, overview=overview)

    def _judge(self, excerpt: Excerpt, factor: float, timeline: Timeline) -> None:
        for segment in self._answer(excerpt.mosaic, factor, segments=True).segments:
            start, end = round(excerpt.start, 3), round(excerpt.end, 3)
            timeline.add(replace(segment, start=start, end=end, area=excerpt.area * factor**2))

    def _answer(self, mosaic: Mosaic, factor: float, segments: bool = False) -> QueryResult:
        """The answer about some tissue as one stretch."""
        mosaic = rescale(mosaic, factor)
        if self._atlas.settings.mosaic.roi:
            mosaic = region_of_interest(mosaic)
        height, width = mosaic.mask.shape
        middle = torch.tensor([[width / 2, height / 2]])
        area = float(mosaic.mask.count_nonzero())
        if not area:
            return self._nothing(TOO_SMALL)
        run = self._atlas.examine_mosaics([mosaic], [Track(torch.zeros(1), middle, area)])
        try:
            with listening(lambda *_: None):
                return self._atlas.answer(run, self._top, segments=segments, parts=True)[0]
        except TooSmallError:
            return self._nothing(TOO_SMALL)

    def _nothing(self, *reasons: str) -> QueryResult:
        warnings = [*reasons, SIMULATED] if self._atlas.simulated else [*reasons]
        return QueryResult("", self._atlas.method.name, [], None, None, {}, {}, warnings)
