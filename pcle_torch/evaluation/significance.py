"""Tests between two methods: the paper's, and those that respect patients. NaN is undefined."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from pcle_torch.evaluation.measures import Bools, Floats, Ints, defined_median, ratio

LEVEL = 0.05
MIN_PATIENTS = 6
"""With fewer, not even a method that wins on every patient passes a sign test."""
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Verdict:
    """A difference between two methods, and what the patient-level test makes of it."""

    difference: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None
    reason: str | None = None


def bootstrap_test(differences: Floats, patients: int) -> Verdict:
    """From (1+B,) paired differences: the plain one, then those under resampled patients."""
    differences = np.where(abs(differences) < _ROUNDING, 0, differences)
    difference, resampled = float(differences[0]), differences[1:][np.isfinite(differences[1:])]
    if patients < MIN_PATIENTS or not len(resampled):
        return _too_few(difference)
    low, high = np.quantile(resampled, [LEVEL / 2, 1 - LEVEL / 2])
    tail = min(int((resampled <= 0).sum()), int((resampled >= 0).sum()))
    p = min(1.0, 2 * (tail + 1) / (len(resampled) + 1))
    return Verdict(difference, (float(low), float(high)), p)


def jackknife_test(difference: float, without: Floats) -> Verdict:
    """Student's t, from the difference `without` (P,) each patient in turn."""
    count = len(without)
    if count < MIN_PATIENTS:
        return _too_few(difference)
    if not np.isfinite(without).all():
        return Verdict(difference, reason="One patient has all the cases with, or without, it.")
    error = float(np.sqrt((count - 1) * without.var()))
    if error < _ROUNDING:
        if abs(difference) < _ROUNDING:
            return Verdict(0.0, (0.0, 0.0), 1.0)
        return Verdict(difference, reason="The difference does not vary between patients.")
    reach = error * float(stdtrit(count - 1, 1 - LEVEL / 2))
    p = float(2 * stdtr(count - 1, -abs(difference) / error))
    return Verdict(difference, (difference - reach, difference + reach), p)


def _too_few(difference: float) -> Verdict:
    return Verdict(difference, reason=f"A test needs at least {MIN_PATIENTS} held-out patients.")


def meng_z(first: Floats, second: Floats, between: Floats, count: Floats) -> Floats:
    """Steiger's test as Meng et al. give it: two correlations with the same `count` scores."""
    with np.errstate(all="ignore"):
        mean = (first**2 + second**2) / 2
        f = np.minimum(1, (1 - between) / (2 * (1 - mean)))
        h = (1 - f * mean) / (1 - mean)
        gap = np.arctanh(first) - np.arctanh(second)
        z = gap * np.sqrt((count - 3) / (2 * (1 - between) * h))
    z = np.where(abs(first - second) < _ROUNDING, 0, z)
    return np.where(np.isfinite(z) & (count > 3), z, np.nan)


def wins(scores: Floats, rivals: Floats) -> Floats:
    """For each score, how many of the rivals it beats, ties counting a half."""
    ordered = np.sort(rivals)
    return (
        np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    ) / 2


class Placements:
    """The row and column means of the positive-by-negative table of wins, whose mean is the AUC."""

    def __init__(self, scores: Floats, positive: Bools) -> None:
        self._scores, self._positive = scores, positive
        present, absent = scores[positive], scores[~positive]
        self.rows = wins(present, absent) / len(absent)
        self.columns = 1 - wins(absent, present) / len(present)

    def without_each(self, patients: Ints, count: int) -> Floats:
        """(count,) the AUC without each patient; NaN where that leaves one value."""
        positive = self._positive
        present, absent = patients[positive], patients[~positive]
        # The keys sort by patient, then by score.
        base: Floats = patients.astype(np.float64) * len(patients)
        keys: Floats = base + np.unique(self._scores, return_inverse=True)[1]
        own = wins(keys[positive], keys[~positive]) - wins(base[positive] - 0.5, keys[~positive])
        rows, columns = self.rows * len(absent), self.columns * len(present)
        lost = np.bincount(present, rows - own, count) + np.bincount(absent, columns, count)
        left = [len(side) - np.bincount(side, minlength=count) for side in (present, absent)]
        return ratio(rows.sum() - lost, 1.0 * left[0] * left[1])


def delong_z(first: Placements, second: Placements) -> float:
    """DeLong's test of two AUCs on the same cases, which it takes to be independent."""
    rows, columns = first.rows - second.rows, first.columns - second.columns
    if min(len(rows), len(columns)) < 2:
        return np.nan
    if abs(rows.mean()) < _ROUNDING:
        return 0.0
    error = np.sqrt(rows.var(ddof=1) / len(rows) + columns.var(ddof=1) / len(columns))
    return float(rows.mean() / error) if error > _ROUNDING else np.nan


def median_p(z: Floats) -> float | None:
    """The median two-sided p of the folds' z (F,), as the paper reports it."""
    p = float(defined_median(2 * ndtr(-abs(z))))
    return p if np.isfinite(p) else None
