"""Cases grouped by the value of a kept column."""

from pcle_torch.cohort import cells
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.cohort.problems import listed, quoted
from pcle_torch.errors import InputError

EMPTY = "(empty)"
"""The group of the cases that have no value."""


def group_names(cohort: Cohort, column: str) -> list[str]:
    """Each case's group. As in labels, letter case and spacing do not count."""
    kept = sorted({name for case in cohort.cases for name in case.extra})
    name = next((x for x in kept if cells.folded(x) == cells.folded(column)), None)
    if name is None:
        others = f" The kept columns are {listed(kept)}." if kept else ""
        raise InputError(
            f"{cohort.table}: protocol.by needs the column {quoted(column)}, which is empty or was "
            f"not kept. Fill it in, and list it in data.keep when the table is read.{others}"
        )
    # The rows of one case may differ, and are then joined by bars.
    rows = [
        [cells.whole(x) for x in case.extra.get(name, "").split(" | ") if not cells.is_empty(x)]
        for case in cohort.cases
    ]
    spelling = cells.spellings(value for row in rows for value in row)
    return [" | ".join(sorted({spelling[value] for value in row})) or EMPTY for row in rows]
