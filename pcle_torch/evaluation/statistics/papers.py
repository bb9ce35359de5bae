"""The tests of André et al. 2012, which take cases to be independent. NaN is undefined."""

import numpy as np
from scipy.special import ndtr

from pcle_torch.evaluation.measures import Bools, Floats, defined_median, wins

_ROUNDING = 1e-12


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


class Placements:
    """The row and column means of the positive-by-negative table of wins, whose mean is the AUC."""

    def __init__(self, scores: Floats, positive: Bools) -> None:
        present, absent = scores[positive], scores[~positive]
        self.rows = wins(present, absent) / len(absent)
        self.columns = 1 - wins(absent, present) / len(present)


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
