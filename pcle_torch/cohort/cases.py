"""The cases table: each row is read as a case, then the rows of one id are joined."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pcle_torch.cohort import cells, slips
from pcle_torch.cohort.cells import CellError, is_empty, tidy
from pcle_torch.cohort.concepts import read_concept
from pcle_torch.cohort.consistency import check_cases, join_rows
from pcle_torch.cohort.paths import Locator, plain_path, setting_path
from pcle_torch.cohort.problems import Findings, TableError, quoted
from pcle_torch.cohort.records import Case, Recording
from pcle_torch.cohort.tables import CASE_COLUMNS, CellTable, Schema, read_table
from pcle_torch.settings.groups import DataSettings

MAX_ROWS = 100_000
T = TypeVar("T")


@dataclass(frozen=True)
class Cases:
    """What could be read of the cases table."""

    cases: tuple[Case, ...] = ()
    concepts: tuple[str, ...] = ()
    refused: frozenset[str] = frozenset()
    """The ids of rows that gave no case, whose ratings need no message of their own."""


def read_cases(settings: DataSettings, findings: Findings) -> Cases:
    """Read `findings.file`, and add what is wrong with it to `findings`."""
    path = findings.file
    pattern = _compile(settings.patient_pattern, path) if settings.patient_pattern else None
    folder = setting_path("data.images", settings.images, path) if settings.images else None
    schema = Schema(CASE_COLUMNS, ("path",), MAX_ROWS, True, settings.keep, settings.sheet)
    table = read_table(schema, settings, findings)
    if not table.rows and not findings.problems:
        findings.refuse(None, "it has no rows below the header", "Add one row a recording")

    reader = _RowReader(table, Locator(folder or path.parent, bool(folder)), pattern, findings)
    rows = list(reader.cases())
    cases = join_rows(rows, findings)
    check_cases(cases, findings)
    refused = frozenset(reader.ids) - {case.id for case in cases}
    return Cases(tuple(cases), tuple(table.names("concept")), refused)


def _compile(pattern: str, table: Path) -> re.Pattern[str]:
    """`data.patient_pattern` as a regular expression with one group for the patient."""
    remedy = r"Write it as in im_<frame>_<patient>.png, or as in _(\d+)\.png"
    if "<patient>" in pattern and "?P<" not in pattern:
        parts = re.split(r"(<\w+>)", pattern)
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = ["(.+?)" if part == "<patient>" else ".+?" for part in parts[1::2]]
        pattern = f"(?i)^{''.join(parts)}" + (r"(?:\.\w+)?$")
    try:
        compiled = re.compile(cells.trim(pattern))
    except re.error as error:
        raise TableError(table, None, f"data.patient_pattern is wrong: {error}", remedy) from None
    if "patient" not in compiled.groupindex and compiled.groups != 1:
        raise TableError(table, None, "data.patient_pattern does not mark one patient", remedy)
    return compiled


def _names_a_class(cell: str) -> bool:
    return not (is_empty(tidy(cell)) or slips.UNKNOWN.fullmatch(cells.folded(cell)))


class _RowReader:
    """Turns the table's columns into values, and those into one `Case` a row."""

    def __init__(
        self,
        table: CellTable,
        locator: Locator,
        pattern: re.Pattern[str] | None,
        findings: Findings,
    ) -> None:
        self.table, self.locator, self.pattern, self.findings = table, locator, pattern, findings
        self.files = ["path", *(f"features:{name}" for name in table.names("features"))]
        sources = zip(*map(table.column, self.files), strict=True)
        self.sources = [next((cell for cell in row if not is_empty(cell)), "") for row in sources]
        self.ids = [
            plain_path(source) if is_empty(given) else tidy(given)
            for given, source in zip(table.column("id"), self.sources, strict=True)
        ]

    def cases(self) -> Iterator[Case]:
        table = self.table
        labels, folds = self.classes("label"), self.classes("fold")
        fine_labels = self.fine_labels()
        histology = self.parsed("histology", self.several_files)
        concepts = {n: read_concept(table, n, self.findings) for n in table.names("concept")}
        patients = table.column("patient")
        for i, recording in enumerate(self.recordings()):
            if not self.sources[i]:
                self.findings.refuse(recording.row, "path is empty", "Fill it in or delete the row")
            source = recording.path or next(iter(recording.features.values()), None)
            patient = self.patient(patients[i], source, recording.row)
            if source and patient is not None and self.ids[i]:
                yield Case(
                    id=self.ids[i],
                    patient=patient,
                    recordings=(recording,),
                    label=labels[i],
                    fine_labels=fine_labels[i],
                    concepts={n: v for n, each in concepts.items() if (v := each[i]) is not None},
                    histology=histology[i] or (),
                    fold=folds[i],
                    extra={name: each[i] for name, each in table.kept.items() if each[i]},
                )

    def recordings(self) -> Iterator[Recording]:
        table = self.table
        numeric = ("pixel_size_um", "field_um", "start", "end")
        marks = cells.decimal_marks(cell for name in numeric for cell in set(table.column(name)))
        sizes = self.parsed("pixel_size_um", lambda cell: cells.pixel_size(cell, marks))
        slips.check_scales("pixel_size_um", sizes, table.rows, self.findings)
        fields = self.parsed("field_um", lambda cell: cells.field_width(cell, marks))
        slips.check_scales("field_um", fields, table.rows, self.findings)
        starts = self.parsed("start", lambda cell: cells.seconds(cell, marks))
        ends = self.parsed("end", lambda cell: cells.seconds(cell, marks))
        for name in ("start", "end"):
            hours = self.rows_where(name, lambda cell: re.fullmatch(r"(?!0+:)\d+:\d\d:00", cell))
            cause = f"{name} is read as hours:minutes:seconds, though Excel makes 25:30:00 of 25:30"
            self.findings.warn(hours, cause, "If you meant minutes, write the time in seconds")
        paths, masks = (self.parsed(name, self.locator.find) for name in ("path", "mask"))
        views = {
            n: self.parsed(f"features:{n}", self.locator.find) for n in table.names("features")
        }
        for i, row in enumerate(table.rows):
            features = {name: file for name, each in views.items() if (file := each[i])}
            recording = Recording(paths[i], masks[i], sizes[i], starts[i], ends[i], features, row)
            recording = replace(recording, field_um=fields[i]) if fields[i] else recording
            if recording.end is not None and (recording.start or 0) >= recording.end:
                cause = f"start ({recording.start or 0:g} s) is not before end ({ends[i]:g} s)"
                self.findings.refuse(row, cause, "Correct them, or leave both empty")
                recording = replace(recording, start=None, end=None)
            yield recording

    def parsed(self, name: str, parse: Callable[[str], T]) -> list[T | None]:
        """A column's values; None where a cell is empty or is refused."""
        values: list[T | None] = []
        for row, cell in zip(self.table.rows, self.table.column(name), strict=True):
            try:
                values.append(None if is_empty(cell) else parse(cell))
            except CellError as error:
                self.findings.refuse(row, f"{name} {quoted(cell)} {error.cause}", error.remedy)
                values.append(None)
        return values

    def rows_where(self, name: str, test: Callable[[str], object]) -> list[int]:
        column = self.table.column(name)
        return [row for row, cell in zip(self.table.rows, column, strict=True) if test(cell)]

    def several_files(self, cell: str) -> tuple[Path, ...]:
        return tuple(self.locator.find(part.strip()) for part in cell.split("|") if part.strip())

    def classes(self, name: str) -> list[str | None]:
        """A column of names in which letter case does not count."""
        column = [cells.whole(cell) for cell in self.table.column(name)]
        spelling = cells.spellings(filter(_names_a_class, column))
        for word in sorted(set(column) - set(spelling) - {""}):
            rows = self.rows_where(name, word.__eq__)
            remedy = f"If it is a {name}, give it another name"
            self.findings.warn(rows, f"{name} {quoted(word)} is read as empty", remedy)
        values = [spelling.get(cell) for cell in column]
        named = ((x, row) for x, row in zip(values, self.table.rows, strict=True) if x)
        slips.check_classes(name, named, self.findings)
        return values

    def fine_labels(self) -> list[tuple[str, ...]]:
        column = self.table.column("fine_labels")
        rows = [[part for part in cell.split("|") if _names_a_class(part)] for cell in column]
        spelling = cells.spellings(part for row in rows for part in row)
        numbered = zip(rows, self.table.rows, strict=True)
        named = ((spelling[part], number) for row, number in numbered for part in row)
        slips.check_classes("fine label", named, self.findings)
        if not any("|" in cell for cell in column):
            lists = self.rows_where("fine_labels", lambda cell: re.search(r"[,;\n]", cell))
            cause = "fine_labels with a comma, semicolon or line break are read as one label"
            self.findings.warn(lists, cause, "Separate several with |")
        return [tuple(dict.fromkeys(spelling[part] for part in row)) for row in rows]

    def patient(self, cell: str, source: Path | None, row: int) -> str | None:
        given = None if is_empty(cell) else tidy(cell)
        if self.pattern is None:
            return given or ""
        if source is None:
            return given
        name = cells.trim(source.name)
        found = self.pattern.search(name)
        taken = tidy(found[self.pattern.groupindex.get("patient", 1)] or "") if found else ""
        if not taken and not given:
            cause = f"data.patient_pattern finds no patient in {quoted(name)}"
            self.findings.refuse(row, cause, "Correct the pattern, or fill in a patient column")
        elif taken and given and taken != given:
            cause = f"patient is {quoted(given)}, but data.patient_pattern finds {quoted(taken)}"
            self.findings.refuse(row, cause, "Correct the cell, or drop the pattern")
        return given or taken or None
