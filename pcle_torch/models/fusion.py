"""Learning how much each view, and each feature, tells about some targets.

Views are centred and scaled to a total variance of 1. Kernel ridge regression on their weighted sum
predicts the targets, and the weights and the ridge minimise its error on left-out patients, which
has a closed form. The regression's coefficients are then the weights of the features.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcle_torch.nn.pairs import Judgements
from pcle_torch.ops.batching import batch_size, in_batches

MOST_CASES = 500  # that the views' weights are learned on
STEPS, RATE = 30, 0.2
PULL = 0.1
"""Towards equal weights and a ridge of 1: times the mean squared logarithm, per patient."""
RATING_AXES = 16
LEARNED = 0.9
"""The predicted points' share of a squared distance; the rest is that of the weighted views."""


class Weights(NamedTuple):
    shares: Tensor
    """(V,) the views' weights, which sum to 1."""
    ridge: Tensor


def left_out_residuals(kernel: Tensor, targets: Tensor, patients: Tensor) -> Tensor:
    """(n, T) errors of the ridge regression that lacks each row's patient. `kernel` (n, n) has the
    ridge on its diagonal."""
    inverse = torch.linalg.inv_ex(kernel)[0]
    own = inverse * (patients[:, None] == patients)
    residuals: Tensor = torch.linalg.solve_ex(own, inverse @ targets)[0]
    return residuals


def weigh_views(views: Sequence[Tensor], targets: Tensor, patients: Tensor, seed: int) -> Weights:
    """Views (n, d_v) as above, centred targets (n, T) and patient codes (n,)."""
    views, targets = [view.double() for view in views], targets.double().nan_to_num()
    rows = torch.randperm(len(targets), generator=torch.Generator().manual_seed(seed))[:MOST_CASES]
    rows = rows.to(targets.device)
    kernels = torch.stack([view[rows] @ view[rows].T for view in views])
    identity = torch.eye(len(rows), dtype=kernels.dtype, device=kernels.device)
    logs = kernels.new_zeros(len(views) + 1, requires_grad=True)
    optimizer = torch.optim.Adam([logs], RATE)
    total, pull = targets[rows].square().sum().clamp_min(1e-30), PULL / len(patients[rows].unique())
    with torch.enable_grad():
        for _ in range(STEPS):
            kernel = torch.tensordot(logs[:-1].softmax(0), kernels, 1) + logs[-1].exp() * identity
            error = left_out_residuals(kernel, targets[rows], patients[rows]).square().sum() / total
            optimizer.zero_grad()
            (error + pull * logs.square().mean()).backward()
            optimizer.step()
    return Weights(logs[:-1].detach().softmax(0), logs[-1].detach().exp())


def weigh_features(views: Sequence[Tensor], targets: Tensor, weights: Weights) -> Tensor:
    """The regression's coefficients (d, T) on the joined views. NaN targets are left out."""
    scale = spread_over(weights.shares.sqrt(), views)
    coefficients = scale.new_zeros(len(scale), targets.shape[1])
    patterns, pattern = (~targets.isnan()).unique(dim=1, return_inverse=True)
    for number, known in enumerate(patterns.T):
        rows, columns = known.nonzero()[:, 0], pattern == number
        wanted = targets[rows][:, columns].double()
        coefficients[:, columns] = _regress(views, rows, scale, wanted, weights.ridge)
    return scale[:, None] * coefficients


def _regress(
    views: Sequence[Tensor], rows: Tensor, scale: Tensor, wanted: Tensor, ridge: Tensor
) -> Tensor:
    """(d, T) from the smaller Gram matrix of some rows of the joined, scaled and centred views."""

    def joined(part: slice) -> Tensor:
        return torch.cat([view[rows[part]] for view in views], 1).double() * scale

    def solve(gram: Tensor, right: Tensor) -> Tensor:
        gram.diagonal().add_(ridge)
        solved: Tensor = torch.linalg.solve(gram, right)
        return solved

    if len(rows) < len(scale):
        own = joined(slice(None))
        own -= own.mean(0)
        return own.T @ solve(own @ own.T, wanted)

    def summed(work: Callable[[slice], Tensor]) -> Tensor:
        size = batch_size(scale.device, 32 * len(scale), on_cpu=4096, most=2**16)
        return reduce(Tensor.add_, in_batches(work, len(rows), size, "weigh the features"))

    def products(part: slice) -> Tensor:
        own = joined(part) - mean
        return own.T @ torch.cat([own, wanted[part]], 1)

    mean = summed(lambda part: joined(part).sum(0)) / len(rows)
    return solve(*summed(products).split([len(scale), wanted.shape[1]], 1))


def fuse(joined: Tensor, scale: Tensor, coefficients: Tensor, typical: Tensor) -> Tensor:
    """(n, d) → (n, d + T): the weighted views, and beside them the predicted points.

    The points' products were fitted, not their distances, so they are drawn towards a sphere.
    `typical` is their mean squared length in training.
    """
    points = joined @ coefficients
    lengths = (points.square().sum(1, keepdim=True) + typical / 2).clamp_min(1e-30)
    return torch.cat(
        [joined * scale * (1 - LEARNED) ** 0.5, points * (LEARNED / lengths).sqrt()], 1
    )


def spread_over(values: Tensor, views: Sequence[Tensor]) -> Tensor:
    """(V,) → (d,): each view's value, once for each of its columns."""
    return torch.cat([x.expand(view.shape[1]) for x, view in zip(values, views, strict=True)])


def ideal_points(judgements: Judgements) -> Tensor | None:
    """(len(judgements.cases), T) centred points, of total variance 1, whose products follow the
    judgements; None if those do not differ. For ratings, the top eigenvectors of their matrix."""
    from scipy.sparse import coo_array
    from scipy.sparse.linalg import eigsh

    cases = judgements.cases
    if len(cases) < 3:
        return None
    if judgements.labels is not None:
        labels = judgements.labels[cases]
        points = (labels[:, None] == np.unique(labels)).astype(np.float64)
    else:
        counts, (a, b) = judgements.votes[:, :2].sum(1), cases.searchsorted(judgements.ends).T
        scores = judgements.votes[:, 2] - counts * judgements.votes[:, 2].sum() / counts.sum()
        if not scores.round(9).any():
            return None
        # Without this, a case would lie further out for having been rated more often.
        degrees = np.bincount(np.r_[a, b], np.r_[counts, counts])
        matrix = coo_array((scores / np.sqrt(degrees[a] * degrees[b]), (a, b)), (len(cases),) * 2)
        start = np.random.default_rng(0).normal(size=len(cases))
        count = min(RATING_AXES, len(cases) - 1)
        values, vectors = eigsh((matrix + matrix.T).tocsr(), count, which="LA", v0=start)
        points = vectors * np.sqrt(values.clip(0))
    points -= points.mean(0)
    spread = math.sqrt(points.var(0).sum())
    return torch.from_numpy(points / spread) if spread > 1e-12 else None
