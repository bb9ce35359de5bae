"""Drawing a reference and its candidates for a rater, in the two modes of André et al."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pcle_torch.models.search import Distance, pairwise

CANDIDATES, NEIGHBOURS = 3, 5
BINS, SAMPLE = 20, 512
"""The density of distances is a histogram over the pairs of a sample of cases."""
POOL = 16
"""References are weighed this many at a time, so that no n×n matrix is needed."""

Rated = Mapping[int, Iterable[int]]
"""For a row, the rows that the rater has compared it with, on either side."""


class Drawer:
    """`signatures` is (n,D), and `patients` (n,) integers. A round is a list of rows."""

    def __init__(
        self, signatures: Tensor, patients: NDArray[np.int64], distance: Distance, seed: int
    ) -> None:
        self.signatures, self.patients, self.seed = signatures, patients, seed
        self.distance: Distance = distance

    def draw(self, mode: str, rated: Rated, rng: np.random.Generator) -> list[int] | None:
        """A reference, then up to three candidates. None when nothing is left to rate."""
        order, short = rng.permutation(len(self.patients)), None
        for start in range(0, len(order), POOL):
            pool = order[start : start + POOL]
            weights = self._weights(pool, mode, rated)
            counts = np.count_nonzero(weights, axis=1).clip(max=CANDIDATES)
            if not counts.any():
                continue
            # A reference is as likely as all of its pairs together.
            totals = weights.sum(1) * (counts == counts.max())
            i = rng.choice(len(pool), p=totals / totals.sum())
            chosen = [int(pool[i]), *_choose(weights[i], counts[i], rng)]
            if counts[i] == CANDIDATES or short:
                return max(short or [], chosen, key=len)
            short = chosen
        return short

    def repeat(
        self, rows: Sequence[int], mode: str, rated: Rated, rng: np.random.Generator
    ) -> list[int] | None:
        """Another rater's round, filled up anew. None if none of its pairs is open to this one."""
        weights = self._weights(np.array(rows[:1]), mode, rated)[0]
        if not (kept := [row for row in rows[1:] if weights[row]]):
            return None
        weights[kept] = 0
        kept += _choose(weights, min(CANDIDATES - len(kept), int(np.count_nonzero(weights))), rng)
        return [rows[0], *rng.permutation(kept).tolist()]

    def _weights(self, pool: NDArray[np.int64], mode: str, rated: Rated) -> NDArray[np.float64]:
        """(len(pool), n): how likely each pair is, up to a factor."""
        distances = self._distances(pool, self.signatures)
        weights = np.zeros(distances.shape)
        own = self.patients[pool, None] == self.patients
        if mode == "nearest":
            distances[own] = np.inf
            nearest = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS]
            np.put_along_axis(weights, nearest, 1, axis=1)
        else:
            edges, counts = self._histogram
            weights += 1 / counts[np.searchsorted(edges, distances, "right")]
        weights[own] = 0
        for i, row in enumerate(pool.tolist()):
            weights[i, list(rated.get(row, ()))] = 0
        return weights

    @cached_property
    def _histogram(self) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The inner edges, and counts of at least 1."""
        rows = np.random.default_rng(self.seed).permutation(len(self.patients))[:SAMPLE]
        distances = self._distances(rows, self.signatures[rows.tolist()])
        apart = distances[self.patients[rows, None] != self.patients[rows]]
        low, high = (apart.min(), apart.max()) if apart.size else (0, 1)
        edges = np.linspace(low, high, BINS + 1)[1:-1]
        return edges, np.bincount(np.searchsorted(edges, apart, "right"), minlength=BINS).clip(1)

    def _distances(self, rows: NDArray[np.int64], others: Tensor) -> NDArray[np.float64]:
        found = pairwise(self.signatures[rows.tolist()], others, self.distance)
        return found.cpu().numpy().astype(np.float64)


def _choose(weights: NDArray[np.float64], count: int, rng: np.random.Generator) -> list[int]:
    """Distinct rows, shuffled so that a slot says nothing of the distance."""
    if not count:
        return []
    chosen = rng.choice(len(weights), count, replace=False, p=weights / weights.sum())
    return [int(row) for row in rng.permutation(chosen)]
