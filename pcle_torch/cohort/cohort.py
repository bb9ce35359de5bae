"""A cohort: cases, and ratings of how alike they look. See docs/guides/cohort.md for the tables."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, SupportsIndex, overload

import numpy as np

from pcle_torch.cohort.cases import Cases, read_cases
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.consistency import check_names
from pcle_torch.cohort.paths import TABLE_SUFFIXES, setting_path, table_in
from pcle_torch.cohort.problems import Findings, Problem, TableError, listed, quoted, summary
from pcle_torch.cohort.ratings import read_ratings
from pcle_torch.cohort.records import Case, Ratings, Recording
from pcle_torch.errors import InputError, listing
from pcle_torch.settings.groups import DataSettings

__all__ = ["Case", "Cohort", "Problem", "Ratings", "Recording", "inspect_cohort", "match_label"]

log = logging.getLogger(__name__)

SIMULATED_MARKER = "SIMULATED.txt"
WITHOUT_PATIENTS = (
    "No patient can be held out, so an atlas only searches: its class is the neighbours' vote, and "
    "it flags nothing as unfamiliar. For the SVM, a learned distance or an evaluation, fill in the "
    "patient column, name yours with +data.columns.patient=HEADER, or set data.patient_pattern"
)


@dataclass(frozen=True)
class Cohort:
    """The content of a cohort's tables. Recordings are not opened, and need not exist.

    `len(cohort)` counts its cases, and `cohort[3]` is one of them. A slice, a list of indices or a
    bool mask gives their `subset`.
    """

    cases: tuple[Case, ...]
    ratings: Ratings
    concepts: tuple[str, ...]
    table: Path
    simulated: bool = False
    warnings: tuple[str, ...] = ()
    """Doubtful cells, and how each was read. Show them to the user."""

    @classmethod
    def read(cls, path: str | Path, settings: DataSettings | None = None) -> "Cohort":
        """Read a cohort's folder or cases table. One `InputError` lists what is wrong.

        Pass `Settings().data` as `settings` for the `data.*` keys. They must be given here, since
        `Atlas.fit` and `evaluate` do not read the table again.
        """
        cohort, problems = inspect_cohort(path, settings)
        if problems:
            raise InputError(summary(problems))
        return cohort

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    @overload
    def __getitem__(self, rows: int) -> Case: ...

    @overload
    def __getitem__(self, rows: slice | Iterable[SupportsIndex]) -> "Cohort": ...

    def __getitem__(self, rows: Any) -> "Case | Cohort":
        """One case or, for a slice, indices or a bool mask, their `subset`."""
        chosen = np.arange(len(self))[rows if isinstance(rows, slice) else _index(rows)]
        return self.subset(chosen) if chosen.ndim else self.cases[chosen]

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels in use, sorted."""
        return tuple(sorted({case.label for case in self.cases if case.label is not None}))

    @property
    def lacks_patients(self) -> str | None:
        """What is missing for a split by patient, if anything is."""
        if not (rows := _rows_without_patient(self.cases)):
            return None
        places = listing([f"row {row}" for row in rows], ", ", 5)
        return f"every case's `patient`, to keep each on one side of a split (empty in {places})"

    def require_patients(self, what: str) -> None:
        if need := self.lacks_patients:
            raise InputError(
                f"{self.table}: {what} needs {need}. Fill in the patient column, name yours with "
                "+data.columns.patient=HEADER, or set data.patient_pattern."
            )

    def beside(self, held: Sequence[Case]) -> "Cohort":
        """The cohort with its names checked against an atlas's, as they are against each other."""
        findings = Findings(self.table)
        check_names(self.cases, held, findings)
        if findings.problems:
            raise InputError(summary(findings.problems))
        return replace(self, warnings=(*self.warnings, *map(str, findings.warnings)))

    def subset(self, rows: Iterable[SupportsIndex]) -> "Cohort":
        """The cases at the distinct indices `rows`, in that order, with the ratings among them."""
        chosen = np.asarray(list(rows))
        if chosen.size and chosen.dtype.kind not in "iu":
            raise InputError(f"subset takes the indices of cases, not {chosen.dtype} values.")
        chosen = chosen.astype(np.int64)
        position = np.full(len(self), -1, dtype=np.int64)
        position[chosen] = np.arange(len(chosen))
        if np.count_nonzero(position >= 0) != len(chosen):
            raise InputError("subset was given a case twice. Give each index once.")
        cases = tuple(self.cases[index] for index in chosen.tolist())
        return replace(self, cases=cases, ratings=self.ratings.renumbered(position))


def inspect_cohort(
    path: str | Path, settings: DataSettings | None = None
) -> tuple[Cohort, tuple[Problem, ...]]:
    """As much of a cohort as can be read, and all of its problems, by file and row."""
    settings = settings or DataSettings()
    table = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
    cases, ratings = Cases(), Ratings()
    files = [Findings(table)]
    try:
        table = files[0].file = _cases_table(table)
        cases = read_cases(settings, files[0])
        files[0].warn(_rows_without_patient(cases.cases), "patient is empty", WITHOUT_PATIENTS)
        if settings.ratings:
            rated: Path | None = setting_path("data.ratings", settings.ratings, table)
        else:
            rated = table_in(table.parent, "ratings")
        if rated:
            files.append(Findings(rated))
            ratings = read_ratings(cases, settings, files[-1])
    except TableError as error:
        files[-1].problems.append(error.problem)

    def by_row(problem: Problem) -> int:
        return problem.row or 0

    warnings = tuple(str(each) for file in files for each in sorted(file.warnings, key=by_row))
    problems = tuple(each for file in files for each in sorted(file.problems, key=by_row))
    simulated = os.path.isfile(table.parent / SIMULATED_MARKER)  # noqa: PTH113
    return Cohort(cases.cases, ratings, cases.concepts, table, simulated, warnings), problems


def _rows_without_patient(cases: Sequence[Case]) -> list[int]:
    return [each.row for case in cases if not case.patient for each in case.recordings]


def listed_cases(path: Any, settings: DataSettings | None = None) -> tuple[Case, ...] | None:
    """The cases of a table or of a cohort's folder, with no ratings. None for a recording."""
    if not isinstance(path, str | os.PathLike):
        return None
    path = Path(path).absolute()
    if not (path.suffix.lower() in TABLE_SUFFIXES or table_in(path, "cases")):
        return None
    findings = Findings(_cases_table(path))
    cases = read_cases(settings or DataSettings(), findings).cases
    if findings.problems:
        raise InputError(summary(findings.problems))
    for warning in findings.warnings:
        log.warning(str(warning))
    return cases


def _index(rows: Any) -> Any:
    """NumPy would take a tuple for several axes, and a tensor of one index for a number."""
    if hasattr(rows, "tolist"):
        return rows.tolist()
    return list(rows) if isinstance(rows, tuple) else rows


def _cases_table(path: Path) -> Path:
    if os.path.isfile(path):  # noqa: PTH113
        return path.parent.resolve() / path.name
    if not os.path.isdir(path):  # noqa: PTH112
        raise TableError(path, None, "it does not exist", "Give a cohort's folder or its table")
    if table := table_in(path.resolve(), "cases"):
        return table
    remedy = "Draft one with `pcle init`, or give your table's own path"
    raise TableError(path, None, "it holds no cases.csv or cases.xlsx", remedy)


def match_label(name: str, classes: Sequence[str]) -> str:
    """The class that `data.positive` names, regardless of case and stray spaces."""
    for label in classes:
        if folded(label) == folded(name):
            return label
    remedy = f"Choose one of {listed(classes)}" if classes else "Add a label column"
    raise InputError(f"data.positive={quoted(name)} is not a class of the cohort. {remedy}.")
