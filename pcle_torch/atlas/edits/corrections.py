"""A table of corrections to cases' labels, fine labels and concepts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pcle_torch.cohort import cells, slips
from pcle_torch.cohort.cases import MAX_ROWS
from pcle_torch.cohort.cells import folded, is_empty, tidy
from pcle_torch.cohort.concepts import read_concept
from pcle_torch.cohort.paths import plain_path
from pcle_torch.cohort.problems import Findings, TableError, listed, quoted, summary
from pcle_torch.cohort.rated_tissue import unmarked
from pcle_torch.cohort.records import Case
from pcle_torch.cohort.tables import CASE_COLUMNS, CellTable, Schema, read_table
from pcle_torch.errors import InputError
from pcle_torch.settings.groups import DataSettings


def corrected(
    cases: Sequence[Case],
    path: Path,
    settings: DataSettings,
    classes: Sequence[str],
    *,
    fixed: bool,
) -> tuple[list[Case], list[str]]:
    """The cases as the table corrects them, and warnings. `fixed` refuses any new class.

    A blank cell changes nothing, and one such as `NA` or `unknown` takes the value away.
    """
    table, findings = _read(path, settings)
    by_id, settled = {case.id: case for case in cases}, dict[tuple[str, str], tuple[Any, int]]()
    columns = dict(_columns(table, cases, classes, findings))
    if not columns:
        cause = "it has no column label, fine_labels or concept:NAME"
        findings.refuse(None, cause, "Add the one to correct")
    if not table.rows:
        findings.refuse(None, "it has no rows below the header", "Add one row a case")
    for i, row in enumerate(table.rows):
        given = table.column("id")[i]
        name = plain_path(table.column("path")[i]) if is_empty(given) else given
        forms = (x for own in (name, tidy(name)) for x in (own, unmarked(own), cells.whole(own)))
        case = next(filter(None, map(by_id.get, forms)), None)  # a path keeps its runs of spaces
        if case is None:
            remedy = "Write its id as `pcle export` lists it, or delete the row"
            findings.refuse(row, f"the atlas has no case {quoted(name)}", remedy)
            continue
        patient = tidy(table.column("patient")[i])
        if not is_empty(patient) and case.patient not in (patient, unmarked(patient)):
            cause = f"case {quoted(name)} is of patient {quoted(case.patient)} in the atlas"
            findings.refuse(row, cause, "To change its patient, remove the case and add it again")
        for column, value in ((name, own[i]) for name, own in columns.items() if i in own):
            first, place = settled.setdefault((case.id, column), (value, row))
            if column == "fine_labels":  # as in a cohort, a case has those of all its rows
                value = tuple(dict.fromkeys((*first, *value)))
                settled[case.id, column] = value, place
            elif value != first:
                cause = f"case {quoted(name)} has another {column} in row {place}"
                findings.refuse(row, cause, "Make them agree")
            if column == "label" and fixed and value not in (None, *classes):
                cause = f"label {quoted(value)} is not among the atlas's classes, {listed(classes)}"
                findings.refuse(row, cause, "Correct it, or train a new atlas")
            case = by_id[case.id] = _with(case, column, value)
    if findings.problems:
        raise InputError(f"{summary(findings.problems)} Nothing was changed.")
    return list(by_id.values()), [str(warning) for warning in findings.warnings]


def _read(path: Path, settings: DataSettings) -> tuple[CellTable, Findings]:
    """Cases are named by `id` or, as in a cohort without that column, by `path`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Name a table with the columns id and label.")
    errors = []
    for key in ("id", "path"):
        schema = Schema(CASE_COLUMNS, (key,), MAX_ROWS, True, sheet=settings.sheet)
        try:
            return read_table(schema, settings, findings := Findings(path)), findings
        except TableError as error:
            errors.append(error)
    raise errors[0]


def _columns(
    table: CellTable, cases: Sequence[Case], classes: Sequence[str], findings: Findings
) -> Iterator[tuple[str, dict[int, Any]]]:
    """Each column's values, by entry, where it has any. Names are spelled as in the atlas."""
    if "label" in table.columns:
        column = table.columns["label"]
        names = _spelling(column, classes)
        labels = {i: names.get(cell) for i, cell in enumerate(column) if cell}
        _warn_of_new(
            "label", [(x, table.rows[i]) for i, x in labels.items() if x], classes, findings
        )
        yield "label", labels
    if "fine_labels" in table.columns:
        parts = {i: cell.split("|") for i, cell in enumerate(table.columns["fine_labels"]) if cell}
        known = [name for case in cases for name in case.fine_labels]
        names = _spelling([part for own in parts.values() for part in own], known)
        fine = {i: [names[x] for x in own if x in names] for i, own in parts.items()}
        _warn_of_new(
            "fine label", [(x, table.rows[i]) for i in fine for x in fine[i]], known, findings
        )
        yield "fine_labels", fine
    concepts = {folded(name): name for case in cases for name in case.concepts}
    for name in table.names("concept"):
        pairs = zip(
            read_concept(table, name, findings), table.column(f"concept:{name}"), strict=True
        )
        values = {i: value for i, (value, cell) in enumerate(pairs) if cell or value is not None}
        if folded(name) not in concepts:
            cause = f"no case of the atlas has the concept {quoted(name)} yet"
            findings.warn(table.rows[:1], cause, "Check its spelling")
        yield f"concept:{concepts.get(folded(name), name)}", values


def _warn_of_new(
    column: str, names: list[tuple[str, int]], known: Sequence[str], findings: Findings
) -> None:
    """`names` come with their rows. Where the atlas knows none, they are checked as a cohort's."""
    if not known:
        slips.check_classes(column, names, findings)
        return
    for new in sorted({name for name, _ in names}.difference(known)):
        cause = f"{column} {quoted(new)} is new beside the atlas's {listed(sorted(set(known)))}"
        findings.warn([row for name, row in names if name == new], cause, "Check its spelling")


def _spelling(typed: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """By cell, its name. Cells that stand for no value are left out."""
    own = {folded(name): name for name in known}
    named = [x for x in typed if not (is_empty(tidy(x)) or slips.UNKNOWN.fullmatch(folded(x)))]
    usual = cells.spellings(map(cells.whole, named))
    return {cell: own.get(folded(cells.whole(cell)), usual[cells.whole(cell)]) for cell in named}


def _with(case: Case, column: str, value: Any) -> Case:
    if not column.startswith("concept:"):
        return replace(case, **{column: value})
    concepts = {**case.concepts, column.partition(":")[2]: value}
    return replace(case, concepts={name: x for name, x in concepts.items() if x is not None})
