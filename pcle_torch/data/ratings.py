"""The ratings table. It can be long, so each distinct cell is read only once."""

from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from pcle_torch.data.cases import Cases
from pcle_torch.data.cells import CellError, folded, is_empty, number, spellings, whole
from pcle_torch.data.paths import plain_path
from pcle_torch.data.problems import Findings, quoted
from pcle_torch.data.records import Ratings
from pcle_torch.data.settings import DataSettings
from pcle_torch.data.tables import RATING_COLUMNS, Layout, Table, read_table

MAX_ROWS = 1_000_000
MAX_NAME_LENGTH = 100
"""Of a rater or a mode: an array of text gives every row the room of the longest."""
SCORES = (-2, -1, 1, 2)
_LAYOUT = Layout(RATING_COLUMNS, ("a", "b", "score"), MAX_ROWS)
_UNUSABLE = -3
"""Neither a case's index nor a score."""


def read_ratings(cases: Cases, settings: DataSettings, findings: Findings) -> Ratings:
    """Read `findings.file`. Rows with a problem are added to `findings` and left out."""
    table = read_table(_LAYOUT, settings, findings)
    rows = np.array(table.rows, dtype=np.int64)
    find = _case_finder(cases)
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


def _case_finder(cases: Cases) -> Callable[[str], int]:
    def loose(name: str) -> str:
        return str(PurePosixPath(whole(folded(plain_path(name)))))

    exact = {case.id: index for index, case in enumerate(cases.cases)}
    alike: dict[str, list[int]] = {}
    for name, index in exact.items():
        alike.setdefault(loose(name), []).append(index)
    refused = set(map(loose, cases.refused))

    def find(cell: str) -> int:
        if cell in exact:
            return exact[cell]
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
    table: Table, name: str, parse: Callable[[str], int], findings: Findings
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


def _names(table: Table, name: str, findings: Findings) -> NDArray[np.str_]:
    column = table.column(name)
    spelling = {cell: "" if is_empty(cell) else best for cell, best in spellings(column).items()}
    if long := {cell for cell in spelling if len(cell) > MAX_NAME_LENGTH}:
        row = next(row for row, cell in zip(table.rows, column, strict=True) if cell in long)
        findings.refuse(row, f"{name} is over {MAX_NAME_LENGTH} characters long", "Shorten it")
        spelling |= dict.fromkeys(long, "")
    return np.array([spelling[cell] for cell in column], dtype=np.str_)
