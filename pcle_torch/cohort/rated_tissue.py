"""The rating tool's ratings as a table, and what ties them to a cohort's recordings."""

import os
import re
from collections.abc import Iterable, Sequence

from pcle_torch.cohort.records import Case
from pcle_torch.errors import InputError
from pcle_torch.io.files import fingerprint
from pcle_torch.io.ratings_file import Rating

HEADER = Rating._fields
_MARKED = re.compile(r"'+\s*[=+\-@]")


def exported(ratings: Iterable[Sequence[object]]) -> list[list[object]]:
    """Rows for `write_csv`. Text that only looks marked gets a mark too, so each can be undone."""
    return [
        [f"'{x}" if isinstance(x, str) and _MARKED.match(x) else x for x in rating]
        for rating in ratings
    ]


def unmarked(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if _MARKED.match(cell) else cell


def tissue_digest(digests: Iterable[str], spans: Iterable[Sequence[float | None]]) -> str:
    """A word for each recording, from its bytes and its seconds. Stores hold these: keep it so."""
    seconds = ([None if x is None else float(x) for x in span] for span in spans)
    words = (fingerprint(*part)[:12] for part in zip(digests, seconds, strict=True))
    return " ".join(sorted(f"r{word}" for word in words))  # the letter keeps it from being a number


def still_shows(case: Case, digest: str) -> bool:
    """Whether a case has one of the recordings that were rated, as far as its files can tell."""
    from pcle_torch.io.recordings.folders import recording_digest

    recordings = [(r.path, (r.start, r.end)) for r in case.recordings if r.path]
    for path, span in recordings:
        if not (os.path.isdir(path) or os.path.isfile(path)):  # noqa: PTH112, PTH113
            return True
        try:
            content = recording_digest(path)
        except InputError:  # reported when the recordings are read
            return True
        if tissue_digest([content], [span]) in digest.split():
            return True
    return not recordings
