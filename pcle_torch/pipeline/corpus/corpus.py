"""A set of cases with their mosaics at the working scale."""

import statistics
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from pcle_torch.cohort.cohort import Case, Recording
from pcle_torch.cohort.features import FeatureFile
from pcle_torch.io.files import content_digest, fingerprint
from pcle_torch.mosaic.image import Mosaic, region_of_interest, rescale
from pcle_torch.mosaic.track import Track
from pcle_torch.ops.devices import resolve_device
from pcle_torch.ops.masks import rectangle_inside
from pcle_torch.pipeline.corpus.cache import Cache
from pcle_torch.pipeline.corpus.gathering import read_features, read_sources
from pcle_torch.pipeline.corpus.pixel_sizes import scale_factor
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.settings import Settings
from pcle_torch.settings.groups import MosaicSettings


class Form(NamedTuple):
    """Which pictures of a case are described."""

    key_frames: bool = False
    roi: bool = False
    histology: bool = False

    @property
    def name(self) -> str:
        return "+".join(name for name, on in zip(self._fields, self, strict=True) if on)

    def upon(self, other: "Form") -> "Form":
        return Form(*(a or b for a, b in zip(self, other, strict=True)))


class Needs(NamedTuple):
    """What every case must bring."""

    images: bool = True
    features: tuple[str, ...] = ()


@dataclass(frozen=True)
class Piece:
    """One mosaic of a case, loaded when it is asked for."""

    source: Source
    index: int
    factor: float
    key_frame: bool = False
    roi: bool = False

    @property
    def key(self) -> str:
        return fingerprint(self.source.entry(self.index, self.key_frame), self.factor, self.roi)

    def load(self) -> Mosaic:
        mosaic = rescale(self.source.mosaic(self.index, self.key_frame), self.factor)
        return region_of_interest(mosaic) if self.roi else mosaic

    def track(self) -> Track | None:
        """When each part of it was seen, if that is known."""
        if (track := self.source.track(self.index)) is None:
            return None
        track = track.scaled(self.factor)
        if self.key_frame:  # it stands for the whole stretch
            return track._replace(centres=torch.zeros_like(track.centres))
        if self.roi:
            return track.within(rectangle_inside(replace(self, roi=False).load().mask))
        return track


class Corpus:
    """Reads every recording once, and names all the bad ones before any fitting.

    With `data.skip_bad` they go to `skipped` instead, and a case may be left with no source.

    `pixel_size_um` is the working scale: the one in the settings or else, unless the scale is
    `fixed` (as an atlas's is), the median of the known sizes.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        settings: Settings,
        *,
        fixed: bool = False,
        cache: Cache | None = None,
        needs: Needs = Needs(),  # noqa: B008
    ) -> None:
        self.cases, self.settings, self.fixed = tuple(cases), settings, fixed
        self.device = resolve_device(settings.device)
        self.cache = cache or Cache(settings.cache, settings.cache_gb * 1e9)
        self.needs = needs
        self.features, self.skipped = read_features(self.cases, needs.features, settings)
        self.sources, skipped = read_sources(self.cases, needs.images, settings, self.cache)
        self.skipped += skipped
        sizes = [s.pixel_size_um for sources in self.sources for s in sources if s.pixel_size_um]
        self.pixel_size_um = settings.pixel_size_um
        if self.pixel_size_um is None and sizes and not fixed:
            self.pixel_size_um = statistics.median_low(sizes)
        self.form = Form(settings.mosaic.describe == "key_frames", settings.mosaic.roi)
        self.pieces = [self.pieces_of(own) for own in self.sources]

    def pieces_of(self, sources: list[Source]) -> list[Piece]:
        """The mosaics of a case's recordings, at the working scale and in this corpus's form."""
        how = self.form.key_frames, self.form.roi
        return [
            Piece(s, i, self._factor(s), *how)
            for s in sources
            for i in range(len(s.summary.shapes))
        ]

    def holding(self, cases: Sequence[Case], sources: list[list[Source]]) -> "Corpus":
        """A corpus like this one, of cases whose mosaics are as they will be described."""
        other = copy(self)
        other.cases, other.sources, other.features = tuple(cases), sources, [{} for _ in cases]
        other.pieces = [
            [Piece(s, i, 1.0) for s in own for i in range(len(s.summary.shapes))] for own in sources
        ]
        return other

    def at_scale(self, pixel_size_um: float | None, field_um: float | None) -> "Corpus":
        """The same mosaics, had this been given as their scale. No recording is read again."""

        def restated(source: Source) -> Source:
            recording = replace(source.recording, pixel_size_um=pixel_size_um, field_um=field_um)
            found = source.digest, source.key, source.summary
            return Source(recording, self.settings, self.cache, found)

        other = copy(self)
        other.sources = [list(map(restated, own)) for own in self.sources]
        other.pieces = [other.pieces_of(own) for own in other.sources]
        return other

    def in_form(self, form: Form) -> tuple["Corpus", list[int]]:
        """The cases that have pictures of that form, and their rows here."""
        if not form.histology:
            other = copy(self)
            other.form, (key_frames, roi, _) = form, form
            other.pieces = [
                [replace(piece, key_frame=key_frames, roi=roi) for piece in own]
                for own in self.pieces
            ]
            return other, list(range(len(self)))
        cases = [
            replace(
                case,
                recordings=tuple(
                    Recording(path, row=case.recordings[0].row, histology=True)
                    for path in case.histology
                ),
            )
            for case in self.cases
        ]
        size = self.settings.histology.pixel_size_um
        settings = replace(self.settings, mosaic=MosaicSettings(), pixel_size_um=size)
        other = Corpus(cases, settings, fixed=self.fixed, cache=self.cache)
        self.skipped += other.skipped
        rows = [row for row, sources in enumerate(other.sources) if sources]
        return other.subset(rows), rows

    def subset(self, rows: Sequence[int]) -> "Corpus":
        part = copy(self)
        part.cases = tuple(self.cases[row] for row in rows)
        part.sources = [self.sources[row] for row in rows]
        part.features = [self.features[row] for row in rows]
        part.pieces = [self.pieces[row] for row in rows]
        return part

    def usable_recordings(self, row: int) -> list[int]:
        """The numbers of a case's recordings that bring what is needed."""
        read = [source.recording for source in self.sources[row]]
        return [
            number
            for number, each in enumerate(self.cases[row].recordings)
            if (each in read if self.needs.images else each.features.keys() & self.needs.features)
        ]

    def of_recordings(self, places: Sequence[tuple[int, int]]) -> "Corpus":
        """Recordings, by their case's row and their number in it, as cases of their own.

        One whose row names no features has those of its case.
        """
        part = self.subset([row for row, _ in places])
        own = [self.cases[row].recordings[number] for row, number in places]
        part.cases = tuple(
            replace(x, recordings=(r,)) for x, r in zip(part.cases, own, strict=True)
        )
        for row, each in enumerate(own):
            part.sources[row] = [x for x in part.sources[row] if x.recording == each]
            part.pieces[row] = [x for x in part.pieces[row] if x.source.recording == each]
            part.features[row] = part.features[row] | {
                name: [FeatureFile(path, content_digest(path))]
                for name, path in each.features.items()
                if name in self.needs.features
            }
        return part

    def __len__(self) -> int:
        return len(self.cases)

    def mosaics(self, row: int) -> Iterator[Mosaic]:
        return (piece.load() for piece in self.pieces[row])

    def usable(self, row: int) -> bool:
        pictured = bool(self.sources[row]) or not self.needs.images
        return pictured and len(self.features[row]) == len(self.needs.features)

    def key(self, row: int, features: str | None = None) -> str:
        """Names the content of a case's pictures, or of one column of its features."""
        if features:
            return fingerprint([file.digest for file in self.features[row][features]])
        return fingerprint([piece.key for piece in self.pieces[row]])

    def digests(self, row: int) -> list[tuple[str, Path]]:
        """What a case is recognised by: each recording, then all its features together."""
        found = [(source.digest, source.path) for source in self.sources[row]]
        if files := [file for own in self.features[row].values() for file in own]:
            found.append((fingerprint([file.digest for file in files]), files[0].path))
        return found

    def name(self, row: int) -> str:
        """Names a case in a message."""
        return ", ".join(str(path) for _, path in self.digests(row))

    def _factor(self, source: Source) -> float:
        sizes = source.pixel_size_um, self.pixel_size_um
        return scale_factor(source.path, *sizes, source.summary.shapes)
