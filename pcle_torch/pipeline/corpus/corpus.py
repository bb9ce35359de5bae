"""A set of cases with their mosaics at the working scale."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pcle_torch.cohort.cohort import Case, Recording
from pcle_torch.cohort.features import FeatureFile, Layout, case_features
from pcle_torch.errors import InputError, listing
from pcle_torch.io.files import fingerprint
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.mosaic.image import Mosaic, region_of_interest, rescale
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.corpus.cache import Cache
from pcle_torch.pipeline.corpus.faults import quick_fault
from pcle_torch.pipeline.corpus.pixel_sizes import scale_factor, scale_warnings
from pcle_torch.pipeline.corpus.sources import Found, Source
from pcle_torch.progress import track
from pcle_torch.settings import Settings
from pcle_torch.settings.groups import MosaicSettings
from pcle_torch.team.sharing import spread
from pcle_torch.threads import in_threads

HOW_TO_GIVE_SIZE = "Give it in the pixel_size_um column, or with --pixel-size-um."


class Form(NamedTuple):
    """Which pictures of a case are described."""

    key_frames: bool = False
    roi: bool = False
    histology: bool = False

    @property
    def name(self) -> str:
        return "+".join(name for name, on in zip(self._fields, self, strict=True) if on)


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


@dataclass(frozen=True)
class Skipped:
    """A recording that could not be used."""

    id: str
    path: str
    reason: str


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
        self.cases, self.settings, self._fixed = tuple(cases), settings, fixed
        self.device = resolve_device(settings.device)
        self.cache = cache or Cache(settings.cache, settings.cache_gb * 1e9)
        self.skipped: list[Skipped] = []
        self.needs = needs
        self.features = self._read_features()
        self.sources = self._read()
        sizes = [s.pixel_size_um for sources in self.sources for s in sources if s.pixel_size_um]
        self.pixel_size_um = settings.pixel_size_um
        if self.pixel_size_um is None and sizes and not fixed:
            self.pixel_size_um = statistics.median_low(sizes)
        self._cut(Form(settings.mosaic.describe == "key_frames", settings.mosaic.roi))

    def _cut(self, form: Form) -> None:
        self.form, how = form, (form.key_frames, form.roi)
        self.pieces = [
            [Piece(s, i, self._factor(s), *how) for s in own for i in range(len(s.summary.shapes))]
            for own in self.sources
        ]

    def holding(self, case: Case, source: Source) -> "Corpus":
        """A corpus like this one, of one case whose mosaics are as they will be described."""
        other = copy(self)
        other.cases, other.sources, other.features = (case,), [[source]], [{}]
        other.pieces = [[Piece(source, i, 1.0) for i in range(len(source.summary.shapes))]]
        return other

    def in_form(self, form: Form) -> tuple["Corpus", list[int]]:
        """The cases that have pictures of that form, and their rows here."""
        if not form.histology:
            other = copy(self)
            other._cut(form)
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
        other = Corpus(cases, settings, fixed=self._fixed, cache=self.cache)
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

    def frames_left_out(self, rows: Iterable[int]) -> list[str]:
        """A message that counts the unusable frames of some cases, if there were any."""
        summaries = [source.summary for row in rows for source in self.sources[row]]
        counts = sum((Counter(summary.left_out) for summary in summaries), Counter[str]())
        causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.items())
        total = sum(summary.frames for summary in summaries)
        return [f"{counts.total():,} of {total:,} frames were left out ({causes})."] * bool(counts)

    def case_warnings(self, row: int) -> list[str]:
        """What the user should know about one case's recordings."""
        found = []
        for source in self.sources[row]:
            found += source.summary.warnings
            found += scale_warnings(source.pixel_size_um, self.pixel_size_um, HOW_TO_GIVE_SIZE)
        return list(dict.fromkeys(found))

    def warnings(self) -> list[str]:
        """The cases' warnings, each once, and files that stand under two patients."""
        cases = defaultdict(list)
        for row, case in enumerate(self.cases):
            for warning in self.case_warnings(row):
                cases[warning].append(case.id)
        found = [f"{listing(ids, ', ', 3)}: {warning}" for warning, ids in cases.items()]
        found += [f"Skipped {each.id}: {each.reason}" for each in self.skipped]
        return (
            found + self.copies() + self._unknown_scales() + self.frames_left_out(range(len(self)))
        )

    def _unknown_scales(self) -> list[str]:
        """With no pixel size at all, videos of different sizes may come from different probes."""
        sides = {s.summary.side for own in self.sources for s in own if s.summary.frames > 1}
        if self.pixel_size_um or not sides or max(sides) < 1.1 * min(sides):
            return []
        return [
            f"No pixel size is known, and the fields of view are from {min(sides)} to {max(sides)} "
            "px across. If the probes differ, fill in the pixel_size_um column."
        ]

    def copies(self) -> list[str]:
        """A message for each recording that is filed under more than one patient."""
        owners: dict[str, dict[str, str]] = defaultdict(dict)
        for row, case in enumerate(self.cases):
            for digest, path in self.digests(row):
                owners[digest][case.patient] = f"{path.name} ({case.patient})"
        return [
            f"The same file stands under several patients, which flatters every result: "
            f"{listing(list(files.values()), ', ', 3)}. Keep one of them."
            for files in owners.values()
            if len(files) > 1
        ]

    def _read_features(self) -> list[dict[str, list[FeatureFile]]]:
        layouts = {name: Layout(**self.settings.features[name]) for name in self.needs.features}
        found, bad = [], []
        for case in self.cases:
            files, faults = case_features(case, layouts)
            found.append({} if faults else files)
            bad += [Skipped(case.id, str(case.recordings[0].path or case.id), f) for f in faults]
        self.refuse(bad)
        return found

    def _read(self) -> list[list[Source]]:
        # With a file missing the run will stop, so it does not wait for the videos.
        doomed = not self.settings.data.skip_bad and any(
            quick_fault(recording) for case in self.cases for recording in case.recordings
        )

        def read(case: Case) -> tuple[list[tuple[Recording, Found]], list[Skipped]]:
            sources, bad = [], []
            for recording in (r for r in case.recordings if r.path or self.needs.images):
                try:
                    if fault := quick_fault(recording):
                        raise InputError(fault)
                    if doomed and recording.path and open_clip(recording.path):
                        continue
                    source = Source(recording, self.settings, self.cache)
                    sources.append((recording, (source.digest, source.key, source.summary)))
                except InputError as error:
                    bad.append(_skipped(case, recording, error))
            return sources, bad

        def read_all(rows: list[int]) -> Iterator[tuple[int, Any]]:
            results = in_threads(read, [self.cases[row] for row in rows])
            return zip(rows, track(results, "Reading recordings", len(rows)), strict=True)

        results = spread(read_all, range(len(self))).values()
        self.refuse([each for _, bad in results for each in bad])
        return [
            [Source(r, self.settings, self.cache, found) for r, found in own] for own, _ in results
        ]

    def refuse(self, bad: Sequence[Skipped]) -> None:
        """Stop at recordings that cannot be used or, with `data.skip_bad`, note them."""
        if bad and not self.settings.data.skip_bad:
            from_table = any(r.row for case in self.cases for r in case.recordings)
            hint = "\nTo go on without these, set data.skip_bad=true." * from_table
            raise InputError(listing([each.reason for each in bad]) + hint)
        self.skipped += bad

    def _factor(self, source: Source) -> float:
        sizes = source.pixel_size_um, self.pixel_size_um
        return scale_factor(source.path, *sizes, source.summary.shapes)


def _skipped(case: Case, recording: Recording, error: object) -> Skipped:
    reason = f"row {recording.row}: {error}" if recording.row else str(error)
    return Skipped(case.id, str(recording.path), reason)
