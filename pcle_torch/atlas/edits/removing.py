"""Withdrawing a patient or a case from a stored atlas, and from what the product keeps around it.

Replacing the manifest decides the removal. What has to be erased after that is noted in the atlas
beforehand, so that the next `remove` there finishes the work of one that was killed.
"""

import difflib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from pcle_torch.atlas import store
from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.edits import leftovers
from pcle_torch.atlas.edits.outcome import Edit, learned_parts
from pcle_torch.atlas.edits.pseudonyms import Key
from pcle_torch.atlas.edits.refitting import trained_count, without
from pcle_torch.atlas.edits.sharing import key_of
from pcle_torch.atlas.edits.traces import Traces, caches, copies, held_in
from pcle_torch.atlas.fitted import PathLike
from pcle_torch.atlas.manifest import write_atlas
from pcle_torch.cohort.cells import tidy, trim
from pcle_torch.cohort.problems import listed, quoted
from pcle_torch.cohort.rated_tissue import tissue_digest
from pcle_torch.errors import InputError
from pcle_torch.io.files import fingerprint, write_json
from pcle_torch.io.ratings_file import FILE_NAME, Database
from pcle_torch.pipeline.corpus.cache import cache_folder
from pcle_torch.pipeline.corpus.leases import empty
from pcle_torch.settings import Settings

Names = str | Sequence[str]
Opener = Callable[[Path], Atlas]


def remove(
    atlas: PathLike,
    settings: Settings | None = None,
    *,
    patient: Names = (),
    case: Names = (),
    ratings: PathLike | None = None,
    key: PathLike | None = None,
) -> Edit:
    """Erase patients or cases, all or none, and say what is left of them.

    `ratings` and `key` name a store and a key that do not lie beside the atlas. `settings.cache`
    is emptied, with the caches that the atlas's runs used; None spares them all.
    """
    folder, local = store.locate(atlas), settings or Settings()
    patients, ids = ([*map(trim, [x] if isinstance(x, str) else x)] for x in (patient, case))
    if not (patients or ids) or not all((*patients, *ids)):
        raise InputError("Name a patient or a case to remove.")
    for file in filter(None, (ratings, key)):
        if not Path(file).is_file():
            raise InputError(f"{file}: no such file. Correct the path. Nothing was removed.")
    load = partial(Atlas.load, device=local.device, model=local.deep.folder, allow=local.allow)
    with store.writing(folder):
        old = load(folder)
        store.tidy(folder)
        notes = _unfinished(folder, old)
        begun = {x for own in notes.values() for x in own.ids}
        known = begun | {own.id for own in old.index.cases}  # a path keeps its runs of spaces
        ids = [x for x in (x if x in known else tidy(x) for x in ids) if x not in begun]
        patients = [
            x for x in map(tidy, patients) if all(x not in y.patients for y in notes.values())
        ]
        edit = Edit()
        if rows := _rows(folder, old, patients, ids):
            traces = _traces(folder, old, rows, ratings, key)
            traces.caches = caches(folder, local.cache) if local.cache else []
            if min(rows) < trained_count(old):
                edit.stale = learned_parts(old)
            new = without(old, rows, edit)
            traces.told = {x: getattr(edit, x) for x in ("refitted", "stale", "warnings")}
            traces.told["left"] = _held_elsewhere(folder, old.index.subset(rows).names, new)
            if patients and (unknown := [x.id for x in new.index.cases if not x.patient]):
                traces.told["left"].append(
                    f"the cases of unknown patients, which may be theirs: {listed(unknown)}"
                )
            notes[note := folder / f".removing-{fingerprint(traces.ids)}.json"] = traces
            write_json(note, asdict(traces), durable=True)
            write_atlas(new, folder)
    edit = Edit()
    for note, traces in notes.items():  # without the lock, since copies have locks of their own
        _erase(folder, traces, load, edit)
        note.unlink(missing_ok=True)
    if not local.cache:
        edit.left.append(f"the cache, by default {cache_folder('auto')}, which may hold mosaics")
    edit.left += leftovers.mentions(folder, list(notes.values()))
    return edit


def _unfinished(folder: Path, atlas: Atlas) -> dict[Path, Traces]:
    """The notes of removals that were decided. Those of the others are dropped."""
    held, notes = {case.id for case in atlas.index.cases}, {}
    for note in folder.glob(".removing-*.json"):
        with store.reading(folder):
            traces = Traces(**json.loads(note.read_bytes()))
        if held.isdisjoint(traces.ids) and traces.atlas == str(folder):
            notes[note] = traces
        else:
            note.unlink()
    return notes


def _rows(folder: Path, atlas: Atlas, patients: list[str], ids: list[str]) -> list[int]:
    cases = atlas.index.cases
    for kind, names, held in (
        ("patient", patients, {case.patient for case in cases}),
        ("case", ids, {case.id for case in cases}),
    ):
        for name in (name for name in names if name not in held):
            close = [x for x in held if x.casefold() == name.casefold()]
            close = close or difflib.get_close_matches(name, held)
            hint = f"The nearest are {listed(close)}" if close else "`pcle export` lists them"
            raise InputError(f"{folder} has no {kind} {quoted(name)}. {hint}. Nothing was removed.")
    rows = [row for row, case in enumerate(cases) if case.patient in patients or case.id in ids]
    if len(rows) == len(cases):
        raise InputError(f"{folder} would be left with no case. Delete the atlas instead.")
    return rows


def _traces(
    folder: Path, atlas: Atlas, rows: list[int], ratings: PathLike | None, key: PathLike | None
) -> Traces:
    """All that the cases are known by. A store or a key that does not open stops the removal."""
    gone = atlas.index.subset(rows)
    staying = Counter(x.patient for x in atlas.index.cases) - Counter(x.patient for x in gone.cases)
    traces = Traces(
        str(folder),
        [case.id for case in gone.cases],
        sorted({case.patient for case in gone.cases} - {*staying, ""}),
        [tissue_digest([digest], [span]) for digest, _, span in gone.recordings()],
        [[case.id, case.patient] for case in gone.cases],
    )
    stores = {folder.parent / FILE_NAME: True}
    for copy in copies(folder):  # an earlier atlas may have more of the patient, or other ids
        held = held_in(copy, traces)
        traces.cases += [own for own in held if own not in traces.cases]
        stores[copy.parent / FILE_NAME] = bool(held)
    for file, by_id in (stores | {Path(x): True for x in filter(None, [ratings])}).items():
        if file.is_file():
            Database(file).ratings()
            (traces.stores if by_id else traces.other_stores).append(str(file.resolve()))
    traces.key = str(key_of(folder, key).path)
    key_rows = Key(Path(traces.key)).rows()
    theirs = [row for row in key_rows if row[:2] in traces.cases or row[1] in traces.patients]
    traces.pseudonyms = [row[2:] for row in theirs]
    traces.cases += traces.pseudonyms  # an evaluation may have used these
    traces.patients += sorted({row[3] for row in theirs if row[1] in traces.patients})
    traces.paths = leftovers.recording_paths(folder, traces)
    return traces


def _held_elsewhere(folder: Path, names: set[str], new: Atlas) -> list[str]:
    """Their pictures that other cases use too, or that have hard links in unknown places."""
    places = [folder, *copies(folder)]
    files = [x for place in places for x in place.glob("*/*") if x.name.split(".")[0] in names]
    known = Counter(file.stat().st_ino for file in files)
    found = []
    for file in (file for file in files if file.parent.parent == folder):
        if file.name.split(".")[0] in new.index.names:
            found.append(f"{file}, which another case uses too")
        elif file.stat().st_nlink > known[inode := file.stat().st_ino]:
            found.append(f"a hard link to {file.name} elsewhere on this disk (inode {inode})")
    return found


def _erase(folder: Path, traces: Traces, load: Opener, edit: Edit) -> None:
    edit.cases += traces.ids
    for name, told in traces.told.items():
        setattr(edit, name, list(dict.fromkeys([*getattr(edit, name), *told])))
    for files, ids in ((traces.stores, traces.all_ids), (traces.other_stores, set())):
        for file in filter(Path.is_file, map(Path, files)):
            if Database(file).forget(ids, traces.recordings):
                edit.erased.append(file)
    leftovers.erase_results(folder, traces, edit)
    for copy in copies(folder):
        try:
            _erase_from_copy(copy, traces, load, edit)
        except (InputError, OSError) as error:
            edit.left.append(f"{copy}, which could not be changed: {error}")
    edit.erased += [cache for cache in map(Path, traces.caches) if empty(cache)]
    if traces.pseudonyms:
        if Key(Path(traces.key)).forget([case for case, _ in traces.pseudonyms]):
            edit.erased.append(Path(traces.key))
        names = (f"--case {case}" for case, _ in traces.pseudonyms)
        edit.left.append(f"any shared copy, until `pcle remove` is run on it: {' '.join(names)}")


def _erase_from_copy(copy: Path, traces: Traces, load: Opener, edit: Edit) -> None:
    with store.writing(copy):
        if ids := [case for case, _ in held_in(copy, traces)]:
            old = load(copy)
            write_atlas(without(old, _rows(copy, old, [], ids), Edit()), copy)
            edit.erased.append(copy)
        store.tidy(copy)
