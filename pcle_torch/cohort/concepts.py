"""A concept's column as present, absent or unknown."""

from collections.abc import Collection

from pcle_torch.cohort.cells import folded, is_empty
from pcle_torch.cohort.problems import Findings, quoted
from pcle_torch.cohort.tables import CellTable

_TICKS = frozenset({"✓", "✔", "☑"})
_CROSSES = frozenset({"x", "×"})
_DASHES = frozenset({"-", "−", "–", "—"})
# Excel writes TRUE and FALSE in the language that it runs in.
_PRESENT = _TICKS | _CROSSES | {"1", "1.0", "1,0", "1.00", "1,00", "+", "yes", "y", "present"}
_PRESENT |= {"true", "t", "wahr", "vrai", "verdadero", "vero", "ja", "oui", "sí", "si"}
_ABSENT = frozenset({"0", "0.0", "0,0", "0.00", "0,00", "no", "n", "absent", "☐"})
_ABSENT |= {"false", "f", "falsch", "faux", "falso", "nein", "non"}


def read_concept(table: CellTable, name: str, findings: Findings) -> list[bool | None]:
    """One value a row; None is unknown. What a blank or a dash means depends on the column."""
    column = f"concept:{name}"
    cells = [folded(cell) for cell in table.columns[column]]
    seen = set(cells)
    meaning: dict[str, bool | None] = {
        cell: None for cell in seen if is_empty(cell) or cell in _DASHES or cell == "unknown"
    }
    meaning |= dict.fromkeys(_PRESENT, True) | dict.fromkeys(_ABSENT, False)

    def rows(values: Collection[str]) -> list[int]:
        return [row for row, cell in zip(table.rows, cells, strict=True) if cell in values]

    explicit = "Write 1 for present, 0 for absent and NA for unknown"
    if "+" in seen:
        meaning |= dict.fromkeys(_DASHES, False)
    else:
        findings.warn(rows(_DASHES), f"a dash under {column} is read as unknown", explicit)
    values = {cell for cell in seen if meaning.get(cell) is not None}
    if values and all(meaning[cell] for cell in values):
        if values & _CROSSES and values - _CROSSES:
            cause = f"x beside other marks under {column} could be present or absent"
            findings.refuse(rows(_CROSSES)[0], cause, explicit)
        elif values <= _CROSSES | _TICKS:
            meaning[""] = False
            cause = f"{column} has only ticks and blanks, so a blank is read as absent"
            findings.warn(rows({""}), cause, explicit)
        else:
            cause = f"{column} is never absent, and a blank is read as unknown"
            findings.warn(rows({""}), cause, explicit)
    for row, cell in zip(table.rows, cells, strict=True):
        if cell not in meaning:
            findings.refuse(row, f"{column} {quoted(cell)} is neither yes nor no", explicit)
    return [meaning.get(cell) for cell in cells]
