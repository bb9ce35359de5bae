"""The two parts of an update that would otherwise cost a GPU dozens of small launches."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pcle_torch.ops.dispatch import op
from pcle_torch.ops.words import soft_assign


def _count_examples() -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    for cases, length, size, count in ((3, 21, 16, 100), (2, 5, 7, 3), (1, 3, 4, 1000)):
        descriptors = torch.randn(cases, length, size, generator=generator) + 3
        centres = torch.randn(count, size, generator=generator) + 3
        centres[0] = 3  # a favourite, or the slope in t would be a sum that nearly cancels
        centres[-1] += 9  # an empty bin
        real = (torch.rand(cases, length, generator=generator) > 0.3).float()
        yield descriptors, real, centres, torch.tensor(4.0)


def _loss_examples() -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    for pairs, gammas, most in ((1100, [1.0, 3.0, 0.0], 3), (5, [1.0], 3), (2, [1.0], 1)):
        votes = torch.randint(most, (pairs, 3), generator=generator).float()
        distances = torch.rand(pairs, len(gammas), generator=generator) ** 4 * 20
        yield distances, votes, torch.tensor(gammas), 0.3, 0.1


@op(_count_examples, ("cuda",), backward=True, tolerance=1e-4)
def soft_counts(descriptors: Tensor, real: Tensor, centres: Tensor, temperature: Tensor) -> Tensor:
    """Summed soft assignments: (n, N, D), their (n, N) weights, (K, D), () → (n, K)."""
    return (real[:, None] @ soft_assign(descriptors, centres, temperature))[:, 0]


@op(_loss_examples)
def pair_loss_and_slopes(
    distances: Tensor, votes: Tensor, gamma: Tensor, threshold: float, scale: float
) -> tuple[Tensor, Tensor]:
    """[mean₊ softplus((d − β)/T) + γ·mean₋ softplus((β − d)/T)]/(1 + γ), and its derivatives.

    (P, C) distances, (P, 3) votes whose first columns count D₊ and D₋, (C,) γ → (C,) and (P, C).
    """
    shares = votes[:, :2].to(distances.dtype)
    shares = shares / shares.sum(0).clamp_min(1)
    similar, other = shares[:, :1] / (1 + gamma), shares[:, 1:] * (gamma / (1 + gamma))
    excess = (distances - threshold) / scale
    losses = similar * softplus(excess) + other * softplus(-excess)
    return losses.sum(0), (similar * excess.sigmoid() - other * (-excess).sigmoid()) / scale
