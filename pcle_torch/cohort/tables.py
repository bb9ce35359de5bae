"""Finds a table's header and keeps the columns that are wanted, under our names."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pcle_torch.cohort.cells import folded, tidy, trim
from pcle_torch.cohort.problems import Findings, TableError, listed, quoted
from pcle_torch.cohort.sheets import HEADER_ROWS, UNCALCULATED, WORKBOOKS, Rows, read_rows
from pcle_torch.cohort.slips import without_dittos
from pcle_torch.settings.groups import DataSettings

CASE_COLUMNS = (
    *("path", "patient", "id", "label", "fine_labels", "histology"),
    *("mask", "pixel_size_um", "field_um", "start", "end", "fold"),
)
RATING_COLUMNS = ("a", "b", "score", "rater", "mode", "a_digest", "b_digest")
_FAILED_FORMULAS = frozenset(
    {UNCALCULATED, "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|count|mean|average):?( [-\d.,% ]*)?")


@dataclass(frozen=True)
class Schema:
    """The columns of one kind of table."""

    columns: tuple[str, ...]
    required: tuple[str, ...]
    max_rows: int
    prefixed: bool = False
    """Whether it takes `concept:NAME` and `features:NAME`."""
    keep: Sequence[str] = ()
    sheet: str | None = None


@dataclass
class CellTable:
    """Trimmed cells by column; entry i of each belongs to the user's row `rows[i]`."""

    rows: list[int]
    columns: dict[str, list[str]] = field(default_factory=dict)
    kept: dict[str, list[str]] = field(default_factory=dict)

    def column(self, name: str) -> list[str]:
        """The cells of a column, all blank if the table lacks it."""
        return self.columns.get(name) or [""] * len(self.rows)

    def names(self, prefix: str) -> list[str]:
        """The NAME of each `prefix:NAME` column."""
        return [name.partition(":")[2] for name in self.columns if name.startswith(f"{prefix}:")]


def read_table(schema: Schema, settings: DataSettings, findings: Findings) -> CellTable:
    """Read `findings.file`. Raises `TableError` if it has no usable header."""
    path = findings.file
    names = _Names(schema, _mapping(path, settings.columns))
    rows = read_rows(path, names.fit, schema.max_rows, settings.encoding, schema.sheet)
    if not any(map(_filled, rows)):
        raise TableError(path, None, "it is empty", f"Add the columns {listed(schema.required)}")
    fits = [names.fit(row) for row in rows[:HEADER_ROWS]]
    top = fits.index(max(fits)) if any(fits) else None
    # A partial match below other rows of cells may be data, which no message should repeat.
    if top is None or (fits[top] < 1 and any(len({*row} - {""}) > 1 for row in rows[:top])):
        wanted = [names.mapped.get(name, name) for name in schema.required]
        cause = f"none of its first {HEADER_ROWS} rows is a header with {listed(wanted)}"
        keys = " ".join(f"+data.columns.{name}=HEADER" for name in schema.required)
        remedy = f"Add one, or name your header for each column in use, as in {keys}"
        raise TableError(path, None, cause, remedy)
    header = [tidy(cell) for cell in rows[top]]
    ours, kept = names.locate(header, top + 1, findings)

    used = sorted({*ours.values(), *kept.values()})
    numbers = [number for number in range(top + 2, len(rows) + 1) if _filled(rows[number - 1])]
    if path.suffix.lower() not in WORKBOOKS:
        numbers = _aligned(rows, numbers, len(header), used, findings)
    body = [rows[number - 1] for number in numbers]
    for row in body:
        if len(row) <= used[-1]:
            row += [""] * (used[-1] + 1 - len(row))
    cells = {index: _trimmed([row[index] for row in body]) for index in used}

    unusable = _unusable(cells, header, numbers, findings)
    if unusable:
        numbers = [number for i, number in enumerate(numbers) if i not in unusable]
        for index, column in cells.items():
            cells[index] = [cell for i, cell in enumerate(column) if i not in unusable]
    return CellTable(
        numbers,
        {name: without_dittos(name, cells[i], numbers, findings) for name, i in ours.items()},
        {name: cells[index] for name, index in kept.items()},
    )


def _key(header: str) -> str:
    """Makes `Pixel size (µm)` equal to `pixel_size_um`."""
    return re.sub(r"[\s_\-()\[\]]", "", folded(header)).replace("μ", "u")


def _prefixed(text: str, separators: str) -> str | None:
    found = re.fullmatch(rf"(concept|features) ?[{separators}] ?(.+)", tidy(text), re.IGNORECASE)
    if not found:
        return None
    name = f"{found[1]}:{found[2]}"
    # A capital in the prefix shows that the header's case was changed, and the name's with it.
    return name if found[1].islower() else name.lower()


def _mapping(path: Path, columns: Mapping[str, str]) -> dict[str, str]:
    """`data.columns` with its keys checked and spelled as the columns are."""
    known = {_key(name): name for name in CASE_COLUMNS + RATING_COLUMNS}
    mapping = {}
    for key, header in columns.items():
        name = known.get(_key(key)) or _prefixed(key, ":_")
        if name is None:
            remedy = (
                "Write +data.columns.OURS=YOURS, where OURS is one of "
                f"{', '.join(known.values())}, concept_NAME or features_NAME"
            )
            raise TableError(path, None, f"data.columns has the unknown key {quoted(key)}", remedy)
        mapping[name] = header
    return mapping


class _Names:
    """Says which of our columns a header stands for."""

    def __init__(self, schema: Schema, mapping: Mapping[str, str]) -> None:
        self.schema = schema
        self.mapped = {
            name: header
            for name, header in mapping.items()
            if name in schema.columns or (schema.prefixed and ":" in name)
        }
        self.by_key: dict[str, list[str]] = {}
        for name, header in self.mapped.items():
            self.by_key.setdefault(_key(header), []).append(name)
        for name in schema.columns:
            if name not in self.mapped:
                self.by_key.setdefault(_key(name), [name])

    def of(self, header: str) -> list[str]:
        if not header:
            return []
        if names := self.by_key.get(_key(header)):
            return names
        name = _prefixed(header, ":") if self.schema.prefixed else None
        return [name] if name and name not in self.mapped else []

    def lacking(self, found: Sequence[str]) -> list[str]:
        features = any(name.startswith("features:") for name in found)
        return [
            name
            for name in self.schema.required
            if name not in found and not (name == "path" and features)
        ]

    def fit(self, row: list[str]) -> float:
        found = list({name for cell in set(row) for name in self.of(cell)})
        return len(found) / (len(found) + 1) if self.lacking(found) else 1

    def locate(
        self, header: list[str], row: int, findings: Findings
    ) -> tuple[dict[str, int], dict[str, int]]:
        """The positions of our columns, and of those that `data.keep` lists."""
        keep = {_key(name): name for name in self.schema.keep}
        ours: dict[str, int] = {}
        kept: dict[str, int] = {}
        first: dict[str, int] = {}
        others = []
        for index, cell in enumerate(header):
            wanted = [(ours, name) for name in self.of(cell)]
            if cell and _key(cell) in keep:
                wanted.append((kept, keep[_key(cell)]))
            if cell and not wanted:
                others.append(cell)
            for places, name in wanted:
                if (earlier := first.setdefault(folded(name), index)) == index:
                    places[name] = index
                else:
                    cause = f"columns {earlier + 1} and {index + 1} are both {quoted(cell)}"
                    findings.refuse(row, cause, "Remove or rename one")
                    break

        choices = f"The headers are {listed(filter(None, header))}"
        for name, theirs in self.mapped.items():
            if name not in ours and name not in self.schema.required:
                cause = f"there is no column {quoted(theirs)}, which data.columns gives for {name}"
                findings.refuse(row, cause, choices)
        for name in self.schema.keep:
            if name not in kept:
                cause = f"there is no column {quoted(name)} for data.keep or protocol.by"
                findings.refuse(row, cause, choices)
        if lacking := self.lacking(list(ours)):
            cause = f"there is no column {listed(self.mapped.get(name, name) for name in lacking)}"
            keys = " ".join(f"+data.columns.{name}=HEADER" for name in lacking)
            remedy = f"{choices}. Rename yours, or map it with {keys}"
            raise TableError(findings.file, row, cause, remedy)
        for cell in others:
            if meant := self.resembled(cell, ours):
                remedy = f"If so, rename it or set +data.columns.{meant.replace(':', '_')}=HEADER"
                findings.warn(row, f"column {quoted(cell)} is ignored, but may be {meant}", remedy)
        return ours, kept

    def resembled(self, header: str, found: Mapping[str, int]) -> str | None:
        """The column that an unknown header may be a slip for."""
        word, *name = re.split(r"[\s:_.\-]+", folded(header), maxsplit=1)
        prefix = difflib.get_close_matches(word, ("concept", "features"), 1, 0.8)
        if prefix and self.schema.prefixed:
            return f"{prefix[0]}:{''.join(name) or 'NAME'}"
        absent = {_key(name): name for name in self.schema.columns if name not in found}
        close = difflib.get_close_matches(_key(header), absent, 1, 0.8)
        if _key(header) in ("caseid", "case") and "id" in absent:
            return "id"
        return absent[close[0]] if close else absent.get(word) if word != "id" else None


def _filled(row: list[str]) -> bool:
    return bool("".join(row).strip())


def _trimmed(cells: list[str]) -> list[str]:
    clean = {cell: trim(cell) for cell in set(cells)}
    return [clean[cell] for cell in cells]


def _aligned(
    rows: Rows, numbers: list[int], width: int, used: list[int], findings: Findings
) -> list[int]:
    """Leave out the CSV rows whose cells may have slid under the wrong headers."""
    lengths = Counter(len(rows[number - 1]) for number in numbers)
    if set(lengths) <= {width}:
        return numbers
    # With an ignored column in front, a slide could put a person's name in one of ours.
    exposed = used != list(range(len(used)))
    aligned, doubtful = [], []
    for number in numbers:
        row = rows[number - 1]
        uneven = len(row) != width and (len(row) < width or len(lengths) > 1)
        if _filled(row[width:]) or (uneven and exposed):
            cause = f"it has {len(row)} cells where the header has {width}"
            remedy = "Give it one cell a column, and put quotes around cells that hold a separator"
            findings.refuse(number, cause, remedy)
            continue
        aligned.append(number)
        if uneven:
            doubtful.append(number)
    cause = f"it does not have the header's {width} cells, and the last ones are taken as empty"
    findings.warn(doubtful, cause, "Check that each cell is under its header")
    return aligned


def _unusable(
    cells: dict[int, list[str]], header: list[str], numbers: list[int], findings: Findings
) -> set[int]:
    """The entries to leave out: repeats of the header, notes, totals and failed formulas."""
    titles = [folded(header[index]) for index in cells]
    first = next(iter(cells.values()))
    suspect = {cell for cell in set(first) if folded(cell) in ("", titles[0])}
    unusable, notes = set(), []
    for i in (i for i, cell in enumerate(first) if cell in suspect):
        row = [folded(column[i]) for column in cells.values()]
        if row == titles or not any(row):
            unusable.add(i)
        if not any(row):
            notes.append(numbers[i])
    cause = "it is skipped, as it has text only in ignored columns"
    findings.warn(notes, cause, "Fill it in or delete it")
    if _TOTAL.fullmatch(" ".join(folded(x) for own in cells.values() for x in own[-1:]).strip()):
        unusable.add(len(numbers) - 1)
        findings.warn(numbers[-1], "it is skipped, as a row of totals", "Delete it")
    for index, column in cells.items():
        if _FAILED_FORMULAS.isdisjoint(column):
            continue
        for i, cell in enumerate(column):
            if cell in _FAILED_FORMULAS:
                unusable.add(i)
                state = "has no stored result" if cell == UNCALCULATED else f"gives {cell}"
                remedy = "Open the file in Excel, correct or recalculate it, and save it"
                cause = f"the formula under {quoted(header[index])} {state}"
                findings.refuse(numbers[i], cause, remedy)
    return unusable
