"""The ratings table. It can be long, so each distinct cell is read only once."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from pcle_torch.cohort.cases import Cases
from pcle_torch.cohort.cells import CellError, folded, is_empty, number, spellings, whole
from pcle_torch.cohort.paths import plain_path
from pcle_torch.cohort.problems import Findings, TableError, listed, quoted
from pcle_torch.cohort.rated_tissue import HEADER, exported, still_shows, unmarked
from pcle_torch.cohort.records import Ratings
from pcle_torch.cohort.slips import check_classes
from pcle_torch.cohort.tables import RATING_COLUMNS, CellTable, Schema, read_table
from pcle_torch.errors import InputError
from pcle_torch.io.files import as_cell
from pcle_torch.io.ratings_file import MAX_NAME_LENGTH, Database, is_store
from pcle_torch.settings.groups import DataSettings

MAX_ROWS = 1_000_000
SCORES = (-2, -1, 1, 2)
_SCHEMA = Schema(RATING_COLUMNS, ("a", "b", "score"), MAX_ROWS)
_UNUSABLE = -3
"""Neither a case's index nor a score."""


def read_ratings(cases: Cases, settings: DataSettings, findings: Findings) -> Ratings:
    """Read `findings.file`. Rows with a problem are added to `findings` and left out."""
    stored = is_store(findings.file)
    table = _stored(findings) if stored else read_table(_SCHEMA, settings, findings)
    if not (table.rows or findings.problems):
        findings.warn(1, "it has no ratings below the header", "Add some, or remove the file")
    find = _case_finder(cases)
    if "a_digest" in table.columns or "b_digest" in table.columns:
        table = _current(table, cases, find, findings)
    rows = np.array(table.rows, dtype=np.int64)
    a, b = _integers(table, "a", find, findings), _integers(table, "b", find, findings)
    score = _integers(table, "score", _score, findings)
    for i in np.flatnonzero((a == b) & (a != _UNUSABLE)):
        cause = f"case {quoted(cases.cases[a[i]].id)} is rated against itself"
        findings.refuse(table.rows[i], cause, "Correct a or b, or delete the row")
    unrated = rows[score == 0].tolist()
    findings.warn(unrated, "it has no score and is skipped", "Rate the pair or delete the row")
    rater, mode = _names(table, "rater", findings), _names(table, "mode", findings)
    kept = (a != _UNUSABLE) & (b != _UNUSABLE) & (a != b) & np.isin(score, SCORES)
    return Ratings(a[kept], b[kept], score[kept], rater[kept], mode[kept])


def _stored(findings: Findings) -> CellTable:
    """A store of the rating tool, cell for cell as it is exported."""
    try:
        rows = exported(Database(findings.file).ratings())
    except InputError as error:
        cause, _, remedy = str(error).removeprefix(f"{findings.file}: ").rpartition(". ")
        raise TableError(findings.file, None, cause, remedy.rstrip(".")) from error
    if not rows:
        remedy = "Rate some pairs first, or leave data.ratings out"
        raise TableError(findings.file, None, "it holds no ratings", remedy)
    columns = {name: [str(as_cell(row[i])) for row in rows] for i, name in enumerate(HEADER)}
    return CellTable(list(range(2, len(rows) + 2)), columns)


def _current(
    table: CellTable, cases: Cases, find: Callable[[str], int], findings: Findings
) -> CellTable:
    """Without the rating tool's rows for cases that have left the cohort, or show other tissue."""
    gone, changed = "are not in the cohort", "had other recordings when they were rated"
    remedies = {
        gone: "To use them, restore those ids",
        changed: "If the tissue is the same, use the exported ratings.csv without its digests",
    }

    @cache
    def fault(name: str, digest: str) -> str | None:
        try:
            index = find(name)
        except CellError:
            return gone
        return None if index == _UNUSABLE or still_shows(cases.cases[index], digest) else changed

    columns = dict(table.columns)
    faults: dict[str, dict[int, str]] = {gone: {}, changed: {}}
    for side in "ab":
        digests = table.column(f"{side}_digest")
        names = zip(columns[side], digests, strict=True)
        columns[side] = [unmarked(name) if digest else name for name, digest in names]
        for row, name, digest in zip(table.rows, columns[side], digests, strict=True):
            if digest and (cause := fault(name, digest)):
                faults[cause][row] = name
    kept = [i for i, row in enumerate(table.rows) if not any(row in f for f in faults.values())]
    for cause, rows in faults.items():
        which = f"{listed(sorted(set(rows.values())))}, which {cause}"
        if kept:
            findings.warn(sorted(rows), f"ratings are skipped for {which}", remedies[cause])
        elif rows:
            findings.refuse(None, f"no rating can be used: it names {which}", remedies[cause])
    columns = {name: [cells[i] for i in kept] for name, cells in columns.items()}
    return CellTable([table.rows[i] for i in kept], columns)


def _case_finder(cases: Cases) -> Callable[[str], int]:
    def loose(name: str) -> str:
        short = re.sub(r"^(\d+\.\d+?)0+$", r"\1", folded(plain_path(name)))  # 1.10, stored as 1.1
        return str(PurePosixPath(whole(short)))

    exact = {case.id: index for index, case in enumerate(cases.cases)}
    alike: dict[str, list[int]] = {}
    for name, index in exact.items():
        alike.setdefault(loose(name), []).append(index)
    refused = set(map(loose, cases.refused))

    def find(cell: str) -> int:
        if cell in exact:
            return exact[cell]
        if unmarked(cell) in exact:
            return exact[unmarked(cell)]
        if is_empty(cell):
            raise CellError("is empty", "Name a case, or delete the row")
        if len(found := alike.get(loose(cell), [])) == 1:
            return found[0]
        if loose(cell) in refused:
            return _UNUSABLE
        remedy = "Use an id from the cases table (the path, where it has no id column)"
        raise CellError("could be several cases" if found else "is not a known case", remedy)

    return find


def _score(cell: str) -> int:
    """The score, or 0 for a pair that is not rated."""
    if is_empty(cell):
        return 0
    try:
        if (value := number(cell, set())) in SCORES:
            return int(value)
    except CellError:
        pass
    raise CellError("is not on the scale", "Use -2, -1, 1 or 2, from dissimilar to similar")


def _integers(
    table: CellTable, name: str, parse: Callable[[str], int], findings: Findings
) -> NDArray[np.int64]:
    column = table.columns[name]
    values, errors = {}, {}
    for cell in set(column):
        try:
            values[cell] = parse(cell)
        except CellError as error:
            values[cell] = _UNUSABLE
            subject = f"{name} {quoted(cell)}" if cell else name
            errors[cell] = (f"{subject} {error.cause}", error.remedy)
    if errors:
        for row, cell in zip(table.rows, column, strict=True):
            if cell in errors:
                findings.refuse(row, *errors[cell])
    return np.fromiter(map(values.__getitem__, column), np.int64, len(column))


def _names(table: CellTable, name: str, findings: Findings) -> NDArray[np.str_]:
    column = table.column(name)
    # The rating tool leaves no name out, and Nan and Na are people anywhere.
    literal = "a_digest" in table.columns
    spelling = {
        cell: "" if is_empty(cell) and not (literal or cell in ("Nan", "Na")) else unmarked(best)
        for cell, best in spellings(column).items()
    }
    if long := {cell for cell in spelling if len(unmarked(cell)) > MAX_NAME_LENGTH}:
        row = next(row for row, cell in zip(table.rows, column, strict=True) if cell in long)
        findings.refuse(row, f"{name} is over {MAX_NAME_LENGTH} characters long", "Shorten it")
        spelling |= dict.fromkeys(long, "")
    rows = zip(map(spelling.__getitem__, column), table.rows, strict=True)
    if len(set(spelling.values())) > 1:
        check_classes(name, (each for each in rows if each[0]), findings)
    return np.array([spelling[cell] for cell in column], dtype=np.str_)
