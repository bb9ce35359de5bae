"""Querying many recordings, of which one that is bad does not stop the rest."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pcle_torch.atlas.answers import answer, check_search
from pcle_torch.atlas.examining import examine_cases, query_cases
from pcle_torch.atlas.fitted import Fitted, PathLike
from pcle_torch.atlas.results import QueryResult
from pcle_torch.cohort.cohort import Case, listed_cases
from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.pixel_sizes import check_scale
from pcle_torch.pipeline.corpus.reading import recording_of
from pcle_torch.pipeline.graph import Run
from pcle_torch.progress import track
from pcle_torch.settings.groups import DataSettings
from pcle_torch.threads import in_threads

AT_ONCE = 32
"""The most recordings whose mosaics wait for their answers."""


@dataclass(frozen=True)
class Failure:
    """In the place of the result of a recording, or of a table, that cannot be used."""

    path: str
    error: str
    id: str | None = None


def query_each(
    atlas: Fitted,
    sources: Sequence[Any],
    top: int = 5,
    *,
    labelled: bool = False,
    data: DataSettings | None = None,
    features: Mapping[str, PathLike] | None = None,
    **given: Any,
) -> Iterator[tuple[QueryResult, Run] | Failure]:
    """Each recording's result with its run, in order. A table stands for its cases.

    `given` are the further arguments of `query_cases`, which fill a table's empty cells.
    """
    check_search(atlas, top, labelled)
    check_scale(given.get("pixel_size_um"), given.get("field_um"))
    if features and sources[1:]:
        raise InputError("--features belong to one recording. Query the files one at a time.")
    jobs: list[tuple[Case, str | None] | Failure] = []
    for source in sources:
        try:
            if (listed := listed_cases(source, data)) is None:
                jobs += [
                    (x, None) for x in query_cases(atlas, [source], features=features, **given)
                ]
            elif features:
                raise InputError(f"{source}: give a table's features in its features:NAME columns.")
            else:
                jobs += [(_filled(case, given), case.id) for case in listed]
        except (InputError, OSError) as error:
            path = str(source) if isinstance(source, str | os.PathLike) else "frames"
            jobs.append(Failure(path, str(error)))

    def read(job: tuple[Case, str | None] | Failure) -> tuple[Run, str | None] | Failure:
        if isinstance(job, Failure):
            return job
        try:
            return examine_cases(atlas, [job[0]]), job[1]
        except InputError as error:
            return Failure(job[0].id, str(error), job[1])

    groups = (jobs[start : start + AT_ONCE] for start in range(0, len(jobs), AT_ONCE))
    examined = (each for group in groups for each in list(in_threads(read, group)))
    for each in track(examined, "Querying", len(jobs)) if jobs[1:] else examined:
        if isinstance(each, Failure):
            yield each
            continue
        run, name = each
        try:
            yield replace(answer(atlas, run, top, labelled=labelled)[0], id=name), run
        except InputError as error:
            yield Failure(run.corpus.cases[0].id, str(error), name)


def _filled(case: Case, given: Mapping[str, Any]) -> Case:
    """A table's case as a query: named by its files, with `given` where its cells are empty."""
    recordings = []
    for own in case.recordings:
        usual = recording_of("", given.get("start"), given.get("end"), given.get("mask"))
        scale = {key: given.get(key) for key in ("pixel_size_um", "field_um")}
        cells = {key: getattr(usual, key) for key in ("start", "end", "mask", "outline")}
        cells |= {} if own.pixel_size_um or own.field_um else scale
        # With no row, a message offers no key that only a training takes.
        recordings.append(
            replace(own, row=0, **{k: x for k, x in cells.items() if getattr(own, k) is None})
        )
    files = (str(own.path or next(iter(own.features.values()))) for own in recordings)
    return Case(", ".join(dict.fromkeys(files)), "", tuple(recordings))
