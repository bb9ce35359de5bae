"""Sparse recall (André et al., Eq. 8): how often a pair rated as similar is retrieved."""

from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from pcle_torch.evaluation.measures import Floats, Ints


def sparse_recall(ranks: Ints, longest: int) -> Floats:
    """(longest,) the share of the `ranks` that are at most 1, 2, …"""
    counts = np.bincount(np.minimum(ranks, longest + 1), minlength=longest + 2)
    shares: Floats = counts[1:-1].cumsum() / len(ranks)
    return shares


def chance_recall(first: Ints, second: Ints, longest: int) -> Floats:
    """(longest,) the recall expected if every pair of cases had a random distance.

    `first` and `second` (R,) count the possible neighbours of each rating's two cases.
    """
    base = int(max(first.max(), second.max())) + 1
    sizes, counts = np.unique(first * base + second, return_counts=True)
    curves = np.array([_chance(*sorted(divmod(int(size), base)), longest) for size in sizes])
    return counts @ curves / len(first)


@lru_cache(maxsize=4096)
def _chance(first: int, second: int, longest: int) -> Floats:
    """One distance has a place in both cases' lists, so its two ranks are not independent.

    Its place in the two lists merged is uniform, and those before it split hypergeometrically.
    """
    i, j = np.arange(min(first, longest))[:, None], np.arange(min(second, longest))
    ways = _log_choose(first - 1, i) + _log_choose(second - 1, j)
    joint = np.exp(ways - _log_choose(first + second - 2, i + j)) / (first + second - 1)
    both = np.bincount(np.maximum(i, j).ravel(), joint.ravel(), longest).cumsum()
    n = np.arange(1, longest + 1)
    either: Floats = np.minimum(n / first, 1) + np.minimum(n / second, 1) - both
    return either.clip(0, 1)


def _log_choose(n: int, k: Ints) -> Floats:
    result: Floats = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return result
