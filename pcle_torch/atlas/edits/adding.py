"""Indexing new cases in a stored atlas. Nothing is fitted."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from pcle_torch.atlas import store
from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.examining import examine_cohort, held_copies
from pcle_torch.atlas.fitted import PathLike
from pcle_torch.atlas.index import Index
from pcle_torch.atlas.manifest import write_atlas
from pcle_torch.cohort.cohort import Case, Cohort
from pcle_torch.errors import InputError, listing
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.settings import Settings

log = logging.getLogger(__name__)


def add(atlas: PathLike, cohort: Cohort, settings: Settings | None = None) -> Atlas:
    """Index a cohort's cases in a stored atlas, all or none, and return the grown atlas.

    Nothing is refitted. `settings` give only the device, the cache, `deep.folder` and `allow`.
    """
    return add_cases(Path(atlas), cohort, settings or Settings())[0]


def add_cases(path: Path, cohort: Cohort, settings: Settings) -> tuple[Atlas, Corpus]:
    """Add a cohort's cases, all or none. Returns the grown atlas, and what was read for it."""
    folder = store.locate(path)
    load = partial(
        Atlas.load, folder, settings.device, model=settings.deep.folder, allow=settings.allow
    )
    atlas = load()
    if cohort.simulated and not atlas.simulated:
        raise InputError(f"{cohort.table}: simulated cases cannot join an atlas of real ones.")
    if all(case.patient for case in atlas.index.cases):
        cohort.require_patients("an atlas that knows its patients")
    _refuse_held_ids(atlas, cohort)
    for warning in cohort.beside(atlas.index.cases).warnings:
        log.warning(warning)
    cohort, run = examine_cohort(atlas, cohort, settings)
    added = Index.of(run, atlas.plan.indexed)
    added.holdings = [replace(holding, added=True) for holding in added.holdings]
    copies = [(cohort[row], other) for row, other in held_copies(atlas, run).items()]
    with store.writing(folder):  # the long work is done, and others may have written meanwhile
        current = load()
        if not _same_fit(current, atlas):
            raise InputError(f"{folder} was trained again meanwhile. Run the command again.")
        _refuse_held_ids(current, cohort)
        cohort.beside(current.index.cases)
        _refuse_held_files(current.index, added, copies)
        grown = replace(current, index=current.index.joined(added))
        write_atlas(grown, folder)
    return grown, run.corpus


def _same_fit(first: Atlas, second: Atlas) -> bool:
    return (first.settings, first.classes) == (second.settings, second.classes) and all(
        _same(value, second.states[step][name])
        for step, state in first.states.items()
        for name, value in state.items()
    )


def _same(first: Tensor, second: Tensor) -> bool:
    """A state holds NaN for what could not be measured."""
    return first.shape == second.shape and bool(first.isclose(second, 0, 0, equal_nan=True).all())


def _refuse_held_ids(atlas: Atlas, cohort: Cohort) -> None:
    held = {case.id for case in atlas.index.cases}
    if again := [case.id for case in cohort.cases if case.id in held]:
        raise InputError(
            f"{cohort.table}: the atlas already has the cases {listing(again, ', ', 5)}. "
            "Leave them out, or give new cases new ids. Nothing was added."
        )


def _refuse_held_files(index: Index, added: Index, copies: list[tuple[Case, Case]]) -> None:
    """Another part of a held video may be added, but only under the same patient.

    `copies` pairs added cases with held ones that have their pixels, in whatever file.
    """
    held: dict[str, list[tuple[Case, list[float | None]]]] = {}
    for digest, case, span in index.recordings():
        held.setdefault(digest, []).append((case, span))
    again = [
        f"{case.id} (held as {other.id})"
        for digest, case, span in added.recordings()
        for other, other_span in held.get(digest, ())
        if span == other_span or case.patient != other.patient
    ]
    again += [
        f"{case.id} (held as {other.id})"
        for case, other in copies
        if case.patient != other.patient or not any(r.start or r.end for r in case.recordings)
    ]
    if again := list(dict.fromkeys(again)):
        raise InputError(
            f"The atlas already has the recordings of {listing(again, ', ', 5)}. "
            "Leave them out. Nothing was added."
        )
