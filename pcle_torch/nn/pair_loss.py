"""The pair loss (Eq. 5–7 of André et al. 2012), and the distances of listed pairs.

C candidates, each with its own parameters, γ and λ, are learned side by side.
"""

from typing import Any

import torch
from torch import Tensor

from pcle_torch.nn.pairs import Pairs
from pcle_torch.ops.chi2 import chi2_listed, chi2_listed_slopes
from pcle_torch.ops.learning import pair_loss_and_slopes


def pair_loss(
    distances: Tensor, votes: Tensor, gamma: Tensor, threshold: float, scale: float
) -> Tensor:
    """[mean₊ softplus((d − β)/T) + γ·mean₋ softplus((β − d)/T)]/(1 + γ).

    (P,C) distances, (P,3) votes, (C,) γ → (C,), differentiable in the distances.
    """
    losses: Tensor = _PairLoss.apply(distances, votes, gamma, threshold, scale)
    return losses


def calibrate(distances: Tensor, votes: Tensor, balanced: bool = True) -> tuple[float, float]:
    """β and T from the initial (P,) distances. T is 0 if they are all the same.

    β is the lowest midpoint of distinct distances that best parts D₊ from D₋, and T is the
    standard deviation over judgements.
    """
    values, place = distances.detach().cpu().double().unique(return_inverse=True)
    if len(values) < 2:
        return 0.0, 0.0
    counts = values.new_zeros(len(values), 2).index_add_(0, place, votes[:, :2].cpu().double())
    similar, other = counts.cumsum(0).unbind(1)
    # Whole numbers, so that ties are exact.
    merit = similar * other[-1] - other * similar[-1] if balanced else similar - other
    best = int(merit[:-1].argmax())
    shares = counts.sum(1) / counts.sum()
    spread = (shares @ (values - shares @ values).square()).sqrt()
    return float(values[best : best + 2].mean()), float(spread)


def chi2_of_pairs(signatures: Tensor, pairs: Pairs) -> Tensor:
    """χ² between unchecked signatures: (n,C,K) → (P,C)."""
    distances: Tensor = _ListedPairs.apply(signatures, pairs)
    return distances


def euclidean_of_pairs(points: Tensor, pairs: Pairs) -> Tensor:
    """(n,C,K) → (P,C). The gradient at distance 0 is 0."""
    first, second = (points.index_select(0, end) for end in pairs.ends.unbind(1))
    distances: Tensor = torch.linalg.vector_norm(first - second, dim=2)
    return distances


class _ListedPairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, signatures: Tensor, pairs: Pairs) -> Tensor:
        ctx.save_for_backward(signatures)
        ctx.lists = pairs.ends, pairs.incident, pairs.offsets
        return chi2_listed(signatures, pairs.ends)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        ends, incident, offsets = ctx.lists
        return chi2_listed_slopes(ctx.saved_tensors[0], ends, incident, offsets, upstream), None


class _PairLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        losses, slopes = pair_loss_and_slopes(*args)
        ctx.save_for_backward(slopes)
        return losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None, None]:
        return ctx.saved_tensors[0] * upstream, None, None, None, None
