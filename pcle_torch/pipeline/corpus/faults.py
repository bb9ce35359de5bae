"""What is wrong with a cohort's files, found without making any mosaic."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pcle_torch.cohort.cohort import Case, Cohort, Recording
from pcle_torch.cohort.features import case_features, feature_names, find_layout
from pcle_torch.errors import InputError
from pcle_torch.io.images import read_image, read_mask
from pcle_torch.io.recordings.folders import recording_digest
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.progress import track
from pcle_torch.threads import in_threads


def quick_fault(recording: Recording) -> str | None:
    """The message for a recording's first missing file."""
    for path in filter(None, (None if recording.frames else recording.path, recording.mask)):
        if not os.path.exists(path):  # noqa: PTH110  # Path.exists raises on overlong names
            return f"{path}: no such file. Correct the path, or restore the file."
    return None


def cohort_faults(cohort: Cohort) -> Iterator[str]:
    """Files that are missing or do not open, copies under two patients, and constant concepts."""
    for faults in track(in_threads(_case_faults, cohort.cases), "Opening files", len(cohort)):
        yield from faults
    layouts = {name: find_layout(cohort.cases, name) for name in feature_names(cohort.cases)}
    for case in cohort.cases:
        yield from case_features(case, layouts)[1]
    yield from _copies(cohort)
    for name in cohort.concepts:
        values = {case.concepts[name] for case in cohort.cases if name in case.concepts}
        if len(values) < 2:
            state = "always present" if any(values) else "never present"
            yield (
                f"{cohort.table}: concept:{name} is {state}, so it cannot be learned. "
                "Add cases with the other value, or delete the column."
            )


def _case_faults(case: Case) -> list[str]:
    found = []
    for recording in case.recordings:
        if fault := quick_fault(recording) or _opening_fault(recording):
            found.append(f"row {recording.row}: {fault}")
    for path in case.histology:
        if fault := quick_fault(Recording(path)) or _opening_fault(Recording(path)):
            found.append(f"row {case.recordings[0].row}, histology: {fault}")
    return found


def _opening_fault(recording: Recording) -> str | None:
    if recording.path is None:
        return None
    try:
        clip = open_clip(recording.path, recording.start, recording.end)
        shape = read_image(recording.path).pixels.shape if clip is None else clip.shape
        if recording.mask:
            read_mask(recording.mask, tuple(shape))
    except InputError as error:
        return str(error)
    return None


def _copies(cohort: Cohort) -> Iterator[str]:
    """Only files of equal size are read. The table's reader finds one path under two patients."""
    by_size: dict[int, dict[Path, tuple[str, int]]] = defaultdict(dict)
    for case in cohort.cases:
        for recording in case.recordings:
            if recording.path and os.access(recording.path, os.R_OK) and recording.path.is_file():
                owner = case.patient, recording.row
                by_size[recording.path.stat().st_size].setdefault(recording.path.resolve(), owner)
    for files in by_size.values():
        first: dict[str, tuple[str, int]] = {}
        for path, (patient, row) in files.items() if len(files) > 1 else ():
            other, place = first.setdefault(recording_digest(path), (patient, row))
            if other != patient:
                yield (
                    f"row {row}: {path} (patient {patient}) is a copy of the file in row {place} "
                    f"(patient {other}). Correct the patient, or delete one row."
                )
