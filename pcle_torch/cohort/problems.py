"""What is wrong with a table, collected so that the user sees all of it at once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pcle_torch.errors import InputError

SHOWN = 10


@dataclass(frozen=True)
class Problem:
    """A finding in `file`; `row` is None where it concerns the whole file."""

    file: Path
    row: int | None
    cause: str
    remedy: str

    def __str__(self) -> str:
        place = self.file if self.row is None else f"{self.file}, row {self.row}"
        return f"{place}: {self.cause}. {self.remedy}."


class TableError(InputError):
    """A problem after which nothing more can be read from the table."""

    def __init__(self, file: Path, row: int | None, cause: str, remedy: str) -> None:
        self.problem = Problem(file, row, cause, remedy)
        super().__init__(str(self.problem))


@dataclass
class Findings:
    """The problems of one file, which stop a run, and its warnings, which do not."""

    file: Path
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def refuse(self, row: int | None, cause: str, remedy: str) -> None:
        self.problems.append(Problem(self.file, row, cause, remedy))

    def warn(self, rows: int | Sequence[int], cause: str, remedy: str) -> None:
        """Warn once for all of `rows`, naming the first; no rows, no warning."""
        rows = [rows] if isinstance(rows, int) else rows
        if len(rows) > 1:
            cause += f" ({len(rows):,} rows)"
        if rows:
            self.warnings.append(Problem(self.file, rows[0], cause, remedy))


def summary(problems: Sequence[Problem]) -> str:
    """One message: the first problems in full, then a count."""
    if len(problems) == 1:
        return str(problems[0])
    lines = [f"The cohort has {len(problems):,} problems:"]
    lines += [f"- {problem}" for problem in problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"… and {len(problems) - SHOWN:,} more.")
    return "\n".join(lines)


def quoted(text: str) -> str:
    """A cell for a message: short, and with control characters made visible."""
    return repr(text if len(text) <= 80 else f"{text[:40]}…{text[-39:]}")


def listed(names: Iterable[str]) -> str:
    shown = [quoted(name) for name in names]
    return ", ".join(shown[:30]) + (", …" if len(shown) > 30 else "")
