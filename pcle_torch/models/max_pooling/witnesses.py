"""Which instances to learn from. Those of a positive case that bear its label are its witnesses."""

import math

import torch
from torch import Tensor

from pcle_torch.models.classifier import KernelSVM
from pcle_torch.models.tuning import FOLDS, deal_patients

MOST_INSTANCES = 4000  # that an SVM trains on
TOGETHER = 16  # instances of a case that a sample keeps together, so that it holds a witness
COST_FACTORS = (0.1, 1.0)
"""Of each round of choosing. At first many labels are wrong, and a low cost follows them less."""
UNUSUAL = 0.99  # a witness is more suspicious than this share of the negative instances


def suspicion(scores: Tensor, positive: Tensor) -> Tensor:
    """The best positive class's score less the best other's: (S, C), (C,) bool → (S,)."""
    best = [scores.masked_fill(other, -math.inf).amax(1) for other in (~positive, positive)]
    return best[0] - best[1]


def greatest(values: Tensor, owners: Tensor, cases: int) -> Tensor:
    """(S,) → (cases,) the greatest value of each."""
    return values.new_full([cases], -math.inf).scatter_reduce_(0, owners, values, "amax")


def sample(owners: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """The rows of at most `MOST_INSTANCES`, from (S,) owners and the cases' (n,) labels.

    The cases take turns to give some, in an order that has every class among its first.
    """
    turn = _random_ranks(owners, generator) // TOGETHER
    queue = _random_ranks(labels, generator).double() / labels.bincount()[labels]
    return (turn + queue[owners]).argsort(stable=True)[:MOST_INSTANCES].sort().values


def choose(
    kernel: Tensor,
    owners: Tensor,
    labels: Tensor,
    patients: Tensor,
    positive: Tensor,
    cost: float,
    seed: int,
) -> Tensor:
    """The rows of a kernel (S, S) that are negative or witnesses, from their (S,) cases' codes.

    An SVM agrees with any labels that it was taught, so other patients judge each instance. A
    positive case's other instances are left out rather than called negative: nobody said so.
    """
    diseased, kept = positive[labels], torch.ones(len(owners), dtype=torch.bool)
    generator = torch.Generator().manual_seed(seed)
    has_choice = diseased.sum() > len(owners[diseased].unique())
    for factor in COST_FACTORS if has_choice else ():
        folds = deal_patients(labels, patients, FOLDS, generator)
        judged = kernel.new_full([len(owners)], math.nan)
        for fold in folds.unique():
            train, held = (x.nonzero()[:, 0] for x in (kept & (folds != fold), folds == fold))
            if len(diseased[train].unique()) == 2:
                kernels = kernel[train[:, None], train], kernel[held[:, None], train]
                svm = KernelSVM(cost=cost * factor, balanced=False)
                scores = svm.kernel_scores(*kernels, labels[train], len(positive))
                judged[held] = suspicion(scores, positive)
        negative = judged[~diseased & judged.isfinite()]
        bar = negative.quantile(UNUSUAL).clamp_min(0) if len(negative) else 0
        first = judged == greatest(judged, owners, int(owners.max()) + 1)[owners]
        kept = ~diseased | judged.isnan() | first | (judged > bar)
    return kept.nonzero()[:, 0]


def _random_ranks(groups: Tensor, generator: torch.Generator) -> Tensor:
    """(n,) 0, 1, 2, … within each group, in a random order."""
    shuffled = torch.randperm(len(groups), generator=generator)
    ordered, order = groups[shuffled].sort(stable=True)
    ranks = torch.arange(len(groups)) - torch.searchsorted(ordered, ordered)
    return ranks[shuffled[order].argsort()]
