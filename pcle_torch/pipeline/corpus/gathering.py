"""Reading all the recordings of some cases, and naming every bad one before any fitting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pcle_torch.cohort.cohort import Case, Recording
from pcle_torch.cohort.features import FeatureFile, FeatureLayout, case_features
from pcle_torch.errors import InputError, listing
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.pipeline.corpus.cache import Cache
from pcle_torch.pipeline.corpus.faults import quick_fault
from pcle_torch.pipeline.corpus.sources import Found, Source
from pcle_torch.progress import track
from pcle_torch.settings import Settings
from pcle_torch.team.sharing import spread
from pcle_torch.threads import in_threads


@dataclass(frozen=True)
class Skipped:
    """A recording that could not be used."""

    id: str
    path: str
    reason: str


def _skipped(case: Case, recording: Recording, error: object) -> Skipped:
    reason = f"row {recording.row}: {error}" if recording.row else str(error)
    return Skipped(case.id, str(recording.path), reason)


def read_features(
    cases: Sequence[Case], names: Sequence[str], settings: Settings
) -> tuple[list[dict[str, list[FeatureFile]]], list[Skipped]]:
    """Each case's files of precomputed features, and what is left out."""
    layouts = {name: FeatureLayout(**settings.features[name]) for name in names}
    found, bad = [], []
    for case in cases:
        files, faults = case_features(case, layouts)
        found.append({} if faults else files)
        bad += [Skipped(case.id, str(case.recordings[0].path or case.id), f) for f in faults]
    return found, skipping(bad, cases, settings)


def read_sources(
    cases: Sequence[Case], needs_images: bool, settings: Settings, cache: Cache
) -> tuple[list[list[Source]], list[Skipped]]:
    """Each case's recordings with their mosaics made, and what is left out."""
    # With a file missing the run will stop, so it does not wait for the videos.
    doomed = not settings.data.skip_bad and any(
        quick_fault(recording) for case in cases for recording in case.recordings
    )

    def read(case: Case) -> tuple[list[tuple[Recording, Found]], list[Skipped]]:
        sources, bad = [], []
        for recording in (r for r in case.recordings if r.path or needs_images):
            try:
                if fault := quick_fault(recording):
                    raise InputError(fault)
                if doomed and recording.path and open_clip(recording.path):
                    continue
                source = Source(recording, settings, cache)
                sources.append((recording, (source.digest, source.key, source.summary)))
            except InputError as error:
                bad.append(_skipped(case, recording, error))
        return sources, bad

    def read_all(rows: list[int]) -> Iterator[tuple[int, Any]]:
        results = in_threads(read, [cases[row] for row in rows])
        return zip(rows, track(results, "Reading recordings", len(rows)), strict=True)

    results = spread(read_all, range(len(cases))).values()
    skipped = skipping([each for _, bad in results for each in bad], cases, settings)
    sources = [[Source(r, settings, cache, found) for r, found in own] for own, _ in results]
    return sources, skipped


def skipping(bad: list[Skipped], cases: Sequence[Case], settings: Settings) -> list[Skipped]:
    """Stop at recordings that cannot be used or, with `data.skip_bad`, give them back."""
    if bad and not settings.data.skip_bad:
        message = listing([each.reason for each in bad])
        if any(recording.row for case in cases for recording in case.recordings):
            message += "\nTo go on without these, set data.skip_bad=true."
        raise InputError(message)
    return bad
