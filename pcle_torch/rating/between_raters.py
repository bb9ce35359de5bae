"""How far raters agree on the pairs that they share."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from sklearn.metrics import cohen_kappa_score

from pcle_torch.cohort.ratings import SCORES
from pcle_torch.io.ratings_file import Rating


class RaterAgreement(NamedTuple):
    first: str
    second: str
    pairs: int
    same_score: float
    same_side: float
    """The share that both call similar, or both dissimilar."""
    kappa: float | None
    """Cohen's, with linear weights over the four levels. None where chance explains it all."""


def agreements(ratings: Iterable[Rating]) -> list[RaterAgreement]:
    """For each two raters with pairs in common, those with the most first."""
    scores: dict[str, dict[frozenset[tuple[str, str]], int]] = defaultdict(dict)
    for r in ratings:
        scores[r.rater][frozenset({(r.a, r.a_digest), (r.b, r.b_digest)})] = r.score
    found = []
    for (first, own), (second, other) in combinations(scores.items(), 2):
        if not (shared := [(score, other[pair]) for pair, score in own.items() if pair in other]):
            continue
        x, y = np.array(shared).T
        kappa = None
        if len(shared) > 1 and len({*x, *y}) > 1:
            kappa = float(cohen_kappa_score(x, y, labels=SCORES, weights="linear"))
        same, side = float(np.mean(x == y)), float(np.mean(x * y > 0))
        found.append(RaterAgreement(first, second, len(shared), same, side, kappa))
    return sorted(found, key=lambda each: -each.pairs)
