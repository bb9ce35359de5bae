"""One number for how well a distance agrees with ratings or labels, to choose among distances."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pcle_torch.nn.pairs import Judgements

MOST_CASES = 600


@dataclass(frozen=True)
class Agreement:
    """Call it with the (n, n) distances among the cases at `rows`."""

    rows: Tensor
    ends: Tensor
    """(P, 2) places in `rows`."""
    scores: Tensor
    """(P,) each pair's mean score."""
    by_labels: bool

    def __call__(self, distances: Tensor) -> float:
        """With ratings, the rank correlation. With labels, the mean reciprocal-rank-weighted
        share of a case's neighbours, among other patients, that have its label."""
        own = distances[self.ends[:, 0], self.ends[:, 1]]
        if not self.by_labels:
            ranks = own.argsort().argsort().double()
            return -float(torch.corrcoef(torch.stack([ranks, self.scores]))[0, 1].nan_to_num())
        apart, same = torch.full_like(distances, torch.inf), torch.zeros_like(distances)
        for a, b in (self.ends.T, self.ends.flip(1).T):
            apart[a, b], same[a, b] = own, (self.scores > 0).to(own.dtype)
        weights = 1 / torch.arange(1, min(20, len(apart)) + 1)
        nearest = apart.topk(len(weights), largest=False).indices
        return float((same.gather(1, nearest) * weights).sum(1).mean() / weights.sum())


def agreement(judgements: Judgements, seed: int) -> Agreement | None:
    """For a bounded sample of the judged cases; None unless their scores differ."""
    if not len(judgements):
        return None
    pairs = judgements.some_cases(MOST_CASES, np.random.default_rng(seed))
    scores = (pairs.votes[:, 2] / pairs.votes[:, :2].sum(1)).double()
    if len(scores.unique()) < 2:
        return None
    return Agreement(pairs.rows, pairs.ends, scores, judgements.labels is not None)
