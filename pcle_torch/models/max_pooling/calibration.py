"""From the scores of a case's instances to its probabilities."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcle_torch.models.max_pooling.witnesses import greatest, suspicion

DOUBLINGS = 20  # of a case's length, for which the allowance is tabulated


class Calibration(NamedTuple):
    """A case of n instances is positive with the log-odds

        slope · (its greatest suspicion − allowance(n)) + intercept.

    The allowance is how far the greatest of n negative instances is expected to exceed one, so
    length alone makes no case positive. Among the positive classes, and among the others, a case
    has the mean of its instances' shares.
    """

    positive: Tensor
    """(C,) bool."""
    allowance: Tensor
    """(DOUBLINGS + 1,) for 1, 2, 4, … instances."""
    slope: Tensor
    intercept: Tensor
    sharpness: Tensor
    """The factor on the scores that gives an instance's shares."""

    def __call__(self, scores: Tensor, owners: Tensor, cases: int) -> Tensor:
        """(S, C) scores of instances of the cases `owners` (S,) → (cases, C)."""
        odds = (self.slope * self.excess(scores, owners, cases) + self.intercept)[:, None]
        logits = scores * self.sharpness
        ill, well = (logits.masked_fill(x, -math.inf) for x in (~self.positive, self.positive))
        shares = torch.where(self.positive, ill.softmax(1), well.softmax(1))
        shares = shares.nan_to_num()  # of a side with no class that training saw
        shares = shares.new_zeros(cases, len(self.positive)).index_add_(0, owners, shares)
        shares /= _counts(owners, cases)[:, None]
        return torch.where(self.positive, odds, -odds).sigmoid() * shares

    def excess(self, scores: Tensor, owners: Tensor, cases: int) -> Tensor:
        """(cases,) the greatest suspicion of each, less the allowance for its length."""
        place = _counts(owners, cases).log2().clamp(0, DOUBLINGS)
        low = place.long().clamp_max(DOUBLINGS - 1)
        allowed = self.allowance[low].lerp(self.allowance[low + 1], place - low)
        return greatest(suspicion(scores, self.positive), owners, cases) - allowed


def calibrate(
    scores: Tensor, owners: Tensor, labels: Tensor, positive: Tensor
) -> tuple[Calibration, float]:
    """The calibration with the least cross-entropy, and that cross-entropy.

    `scores` (S, C) are from held-out patients, or NaN. With none, the scores stand as they are.
    """
    cases, diseased, one = len(labels), positive[labels], scores.new_ones(())
    negative = suspicion(scores, positive)[~diseased[owners]]
    found = Calibration(positive, allowances(negative[negative.isfinite()]), one, 0 * one, one)
    excess = found.excess(scores, owners, cases)
    known = excess.isfinite()
    if len(diseased[known].unique()) < 2:
        return found, 0.0
    # Where no case has a choice of instances, the SVM's own boundary stands.
    values, loss = _platt(excess[known].numpy(), diseased[known].numpy(), len(owners) > cases)
    found = found._replace(slope=one * values[0], intercept=one * values[1])
    if len(positive) == 2:
        return found, loss
    doubt = 1 / (labels.bincount()[labels, None] + 2)
    own = labels[:, None] == torch.arange(len(positive))
    targets = torch.where(own, 1 - doubt, doubt / (len(positive) - 1))
    candidates = [found._replace(sharpness=one * x) for x in np.logspace(-1, 1.2, 23)]
    losses = [
        -float((targets * each(scores, owners, cases).clamp_min(1e-12).log())[known].sum())
        for each in candidates
    ]
    return candidates[int(np.argmin(losses))], min(losses)


def allowances(negative: Tensor) -> Tensor:
    """For n = 1, 2, 4, …, the expected greatest of n draws from these values, less their mean.

    Draws never exceed the greatest that was seen, so a normal distribution (by Blom's formula)
    stands in wherever it expects more. From m values the result is unsure, and is raised by 1/√m.
    """
    counts = 2 ** torch.arange(DOUBLINGS + 1, dtype=torch.float64)
    if not len(negative):
        return torch.zeros_like(counts)
    ordered = (negative - negative.mean()).sort().values
    below = torch.linspace(0, 1, len(ordered) + 1, dtype=torch.float64)
    drawn = torch.stack([(below**count).diff() @ ordered for count in counts])
    normal = torch.special.ndtri((counts - 0.375) / (counts + 0.25)) * ordered.std(correction=0)
    return drawn.maximum(normal) * (1 + 1 / math.sqrt(len(ordered)))


def _counts(owners: Tensor, cases: int) -> Tensor:
    ones = torch.ones_like(owners, dtype=torch.float64)
    return ones.new_zeros(cases).index_add_(0, owners, ones)


def _platt(
    excess: NDArray[np.float64], truth: NDArray[np.bool_], shifts: bool
) -> tuple[list[float], float]:
    """The slope and the intercept that fit the smoothed targets of Platt (1999), and the loss."""
    from scipy.optimize import minimize
    from scipy.special import expit

    targets = np.where(truth, 1 - 1 / (truth.sum() + 2), 1 / ((~truth).sum() + 2))
    terms = np.stack([excess, np.ones_like(excess)], 1)

    def loss(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        odds = terms @ values
        return (np.logaddexp(0, odds) - targets * odds).sum(), (expit(odds) - targets) @ terms

    bounds = [(0.1, 16), (None, None) if shifts else (0, 0)]
    best = minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds, tol=1e-12)
    return best.x.tolist(), float(best.fun)
