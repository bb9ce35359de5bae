"""What a cohort is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Recording:
    """One row of the cases table. Paths are absolute; `start` and `end` are seconds."""

    path: Path | None
    mask: Path | None = None
    pixel_size_um: float | None = None
    start: float | None = None
    end: float | None = None
    features: Mapping[str, Path] = field(default_factory=dict, hash=False)
    row: int = 0
    """The row number that a spreadsheet program shows."""
    histology: bool = False
    """A stained section, whose background is white."""
    frames: tuple[NDArray[Any], ...] = field(default=(), compare=False, repr=False)
    """Frames in memory, for which `path` is only a name."""
    outline: NDArray[np.bool_] | None = field(default=None, compare=False, repr=False)
    """The field of view (H,W) in memory, in place of `mask`."""
    field_um: float | None = None
    """How far the field of view is across, for want of a pixel size."""


@dataclass(frozen=True)
class Case:
    """The rows that share an id."""

    id: str
    patient: str
    """Empty where it is not known."""
    recordings: tuple[Recording, ...]
    label: str | None = None
    fine_labels: tuple[str, ...] = ()
    concepts: Mapping[str, bool] = field(default_factory=dict, hash=False)
    """Unknown concepts are left out."""
    histology: tuple[Path, ...] = ()
    fold: str | None = None
    extra: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The columns that `data.keep` lists."""

    def is_apart_from(self, other: "Case | None") -> bool:
        """Whether it is neither that case, nor known to be of its patient."""
        if other is None:
            return True
        return self.patient != other.patient if other.patient else self.id != other.id


def tally(cases: Sequence[Case]) -> dict[str, int]:
    """How many cases and known patients there are, in all and with a label."""
    labelled = [case for case in cases if case.label is not None]
    return {
        "cases": len(cases),
        "patients": len({case.patient for case in cases} - {""}),
        "labelled_cases": len(labelled),
        "labelled_patients": len({case.patient for case in labelled} - {""}),
    }


def census(cases: Sequence[Case], simulated: bool = False) -> str:
    """The tally in words, as in "83 cases from 40 patients; 11 cases are labelled, …"."""
    count, patients, labelled, theirs = tally(cases).values()
    text = f"{count:,} {'simulated ' * simulated}cases"
    if not (unknown := sum(not case.patient for case in cases)):
        text += f" from {patients:,} patients"
    elif patients:
        text += f", {unknown:,} of unknown patients and the rest from {patients:,}"
    else:
        text += " of unknown patients"
    if labelled == count:
        return text
    if not labelled:
        return f"{text}, none labelled"
    return f"{text}; {labelled:,} labelled" + ("" if unknown else f", from {theirs:,} patients")


@dataclass(frozen=True, eq=False)
class Ratings:
    """Similarity ratings as arrays of shape (R,). `a` and `b` index the cohort's cases."""

    a: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    b: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    score: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    rater: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, np.str_))
    mode: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, np.str_))

    def __len__(self) -> int:
        return len(self.score)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ratings) and all(
            np.array_equal(values, getattr(other, name)) for name, values in vars(self).items()
        )

    def renumbered(self, position: NDArray[np.int64]) -> "Ratings":
        """Move case i to `position[i]`, and drop the ratings of cases whose position is −1."""
        a, b = position[self.a], position[self.b]
        kept = np.flatnonzero((a >= 0) & (b >= 0))
        return Ratings(a[kept], b[kept], self.score[kept], self.rater[kept], self.mode[kept])
