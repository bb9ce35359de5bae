"""Correlations of negated distance with score, for many weightings of the ratings at once."""

from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from pcle_torch.evaluation.measures import Floats, Ints, ratio

CORRELATIONS = ("pearson", "spearman", "kendall_tau", "kendall_tau_c")


class Correlations:
    """R distances and their scores, sorted once for any number of weightings.

    Scores have few levels, so the rank statistics all follow from the Mann–Whitney counts between
    pairs of levels, and those from one cumulative sum a level: the work is linear in R.
    """

    def __init__(self, distances: Floats, scores: Ints) -> None:
        self.levels, level = np.unique(scores, return_inverse=True)
        values, tie = np.unique(-distances, return_inverse=True)
        count = len(scores)
        self._ties = csr_array((np.ones(count), (tie, np.arange(count))))
        self._order = np.lexsort((tie, level))
        self._bounds = np.searchsorted(level[self._order], np.arange(1, len(self.levels)))
        ordered = np.split(tie[self._order], self._bounds)
        self._places = {
            (low, high): (
                np.searchsorted(ordered[low], ordered[high], "left"),
                np.searchsorted(ordered[low], ordered[high], "right"),
            )
            for low, high in combinations(range(len(self.levels)), 2)
        }
        x = values[tie] - values[tie].mean()
        self._moments = np.stack([x, x * x, x * scores])

    def __call__(self, weights: Floats) -> Floats:
        """Whole-number weights (R,B) → the `CORRELATIONS` (4,B), NaN where undefined.

        A rating of weight w counts as w copies of it.
        """
        parts = np.split(weights[self._order], self._bounds)
        running = [_running_sum(part) for part in parts[:-1]]
        sizes = np.stack([part.sum(0) for part in parts])
        total, ties = sizes.sum(0), self._ties @ weights
        level_ranks = sizes.cumsum(0) - sizes / 2
        surplus, rank_product = np.zeros((2, len(total)))
        for (low, high), (left, right) in self._places.items():
            below = running[low][left]
            below += running[low][right]
            # Concordant less discordant pairs between the two levels.
            lead = np.einsum("rb,rb->b", parts[high], below) - sizes[low] * sizes[high]
            surplus += lead
            rank_product += lead * (level_ranks[high] - level_ranks[low]) / 2
        squares = ties * ties
        untied = (total**2 - squares.sum(0)) * (total**2 - (sizes**2).sum(0))
        cubes = np.einsum("rb,rb->b", squares, ties)
        rank_spread = (total**3 - cubes) * (total**3 - (sizes**3).sum(0))
        x, xx, xy = self._moments @ weights
        y, yy = self.levels @ sizes, self.levels**2 @ sizes
        spread = (total * xx - x * x) * (total * yy - y * y)
        side = np.minimum((sizes > 0).sum(0), len(ties))
        found = [
            ratio(total * xy - x * y, np.sqrt(spread.clip(0))),
            ratio(12 * rank_product, np.sqrt(rank_spread.clip(0))),
            ratio(2 * surplus, np.sqrt(untied)),
            ratio(2 * surplus * side, total**2 * (side - 1)),
        ]
        return np.where(untied > 0, np.clip(found, -1, 1), np.nan)


def _running_sum(weights: Floats) -> Floats:
    """(1+R,B) the sums of the first 0, 1, … R rows."""
    sums = np.zeros((len(weights) + 1, weights.shape[1]))
    np.cumsum(weights, 0, out=sums[1:])
    return sums
