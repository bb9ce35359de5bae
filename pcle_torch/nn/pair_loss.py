"""The pair loss (Eq. 5–7 of André et al. 2012)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.ops.learning import pair_loss_and_slopes
from pcle_torch.ops.precision import floating

LEAST_SPREAD = 1e-6
"""Distances that differ by less differ by rounding."""


class PairLoss(nn.Module):
    """[mean₊ softplus((d − β)/T) + γ·mean₋ softplus((β − d)/T)]/(1 + γ).

    mean₊ is over the similar pairs and mean₋ over the others; one with no pair counts as 0.

    Args:
        threshold: β. By default, the distance that best parts the two kinds of pair.
        scale: T. By default, the standard deviation of the distances.
        gamma: γ, the weight of the pairs that are not similar.
        balanced: whether the default β maximises balanced accuracy, or plain accuracy.

    The defaults come from the first batch that has both kinds of pair at different distances.
    They then stay fixed, and are part of the `state_dict`.

    Examples:
        >>> PairLoss(0.3, 0.1)(torch.tensor([0.1, 0.5]), torch.tensor([True, False]))
        tensor(0.1269)
    """

    gamma: Tensor

    def __init__(
        self,
        threshold: float | None = None,
        scale: float | None = None,
        gamma: float | Sequence[float] = 1.0,
        *,
        balanced: bool = True,
    ) -> None:
        super().__init__()
        gammas = torch.tensor(gamma, dtype=torch.get_default_dtype()).view(-1)
        if not (math.isfinite(threshold or 0) and (scale is None or 0 < scale < math.inf)):
            raise InputError("PairLoss needs a finite threshold, and a finite scale above 0.")
        if not (gammas.isfinite() & (gammas >= 0)).all():
            raise InputError(f"PairLoss needs a finite gamma of 0 or more, not {gamma}.")
        self.threshold, self.scale, self.balanced = threshold, scale, balanced
        self.register_buffer("gamma", gammas)

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}, scale={self.scale}, gamma={self.gamma.tolist()}"

    @property
    def calibrated(self) -> bool:
        """Whether β and T are fixed."""
        return self.threshold is not None and self.scale is not None

    def forward(self, distances: Tensor, similar: Tensor) -> Tensor:
        """Distances of any shape, and a bool for each → a 0-d loss."""
        similar = torch.as_tensor(similar, device=distances.device)
        if similar.dtype != torch.bool or similar.shape != distances.shape:
            raise InputError(
                f"`similar` is {similar.dtype} of shape {tuple(similar.shape)}. Pass a bool for "
                f"each distance, {tuple(distances.shape)}, such as `scores == 2`."
            )
        distances, similar = distances.flatten().to(floating(distances)), similar.flatten()
        votes = torch.stack([similar, ~similar, torch.zeros_like(similar)], 1).to(distances.dtype)
        if not self.calibrated:
            self.calibrate(distances, votes)
        return self.of_votes(distances[:, None].repeat(1, len(self.gamma)), votes).squeeze(0)

    def of_votes(self, distances: Tensor, votes: Tensor) -> Tensor:
        """(P, C) distances under C candidates, each with its γ, and `Pairs.votes` → (C,)."""
        threshold = float(distances.detach().mean()) if self.threshold is None else self.threshold
        gamma, scale = self.gamma.to(distances), self.scale or 1.0
        losses: Tensor = _PairLoss.apply(distances, votes, gamma, threshold, scale)
        return losses

    def calibrate(self, distances: Tensor, votes: Tensor) -> bool:
        """Fix whichever of β and T is open from (P,) distances, if they can tell."""
        threshold, spread = calibrate(distances, votes, self.balanced)
        if not spread >= LEAST_SPREAD or not votes[:, :2].any(0).all():
            return False
        self.threshold = threshold if self.threshold is None else self.threshold
        self.scale = self.scale or spread
        return True

    def get_extra_state(self) -> Tensor:
        """β and T stay on the host, since reading them from a GPU would be a wait."""
        values = [math.nan if x is None else x for x in (self.threshold, self.scale)]
        return torch.tensor(values, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.threshold, self.scale = (None if math.isnan(x) else x for x in state.tolist())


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
