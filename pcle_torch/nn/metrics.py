"""Distances with parameters. All parameters start at 0, which is no learning, and have no unit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.nn.pair_loss import chi2_of_pairs, euclidean_of_pairs
from pcle_torch.nn.pairs import Pairs
from pcle_torch.ops.learning import soft_counts

Sample = tuple[Tensor, Tensor]
"""(n,N,D) descriptors of n cases in one view, and (n,N) 1 for each real one and 0 for padding."""


class Metric(nn.Module, ABC):
    """C candidate distances. `theta` (C,…) holds the parameters that the penalty pulls to 0."""

    theta: nn.Parameter

    @abstractmethod
    def embed(self, inputs: Any) -> Tensor:
        """The signatures of n cases under each candidate, (n,C,K)."""

    def compare(self, signatures: Tensor, pairs: Pairs) -> Tensor:
        """(n,C,K) → (P,C)."""
        return chi2_of_pairs(signatures, pairs)

    def forward(self, inputs: Any, pairs: Pairs) -> Tensor:
        return self.compare(self.embed(inputs), pairs)

    def penalty(self) -> Tensor:
        """(C,) mean θ²."""
        return self.theta.square().flatten(1).mean(1)


def reweighted(histograms: Tensor, weights: Tensor, sizes: Sequence[int]) -> Tensor:
    """Histograms of `sizes` words, side by side, times weights: (…,K), (…,K) → (…,K).

    Each is scaled to an equal share of a sum of 1.
    """
    weighted = histograms * weights
    if len(sizes) == 1:
        return weighted / weighted.sum(-1, keepdim=True)
    parts = weighted.split(list(sizes), -1)
    return torch.cat([part / (len(parts) * part.sum(-1, keepdim=True)) for part in parts], -1)


class WeightedWords(Metric):
    """χ² after weighting the words of (n,K) histograms by exp θ."""

    def __init__(self, sizes: Sequence[int], candidates: int = 1) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.theta = nn.Parameter(torch.zeros(candidates, sum(sizes)))

    def embed(self, inputs: Tensor) -> Tensor:
        return reweighted(inputs[:, None], self.theta.exp(), self.sizes)


class LinearMap(Metric):
    """The Euclidean distance after multiplying (n,K) features by W = I + θ."""

    def __init__(self, size: int, candidates: int = 1) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.zeros(candidates, size, size))

    def embed(self, inputs: Tensor) -> Tensor:
        return inputs[:, None] + (inputs @ self.theta.flatten(0, 1).T).view(
            len(inputs), *self.theta.shape[:2]
        )

    def compare(self, signatures: Tensor, pairs: Pairs) -> Tensor:
        return euclidean_of_pairs(signatures, pairs)


class MovingWords(nn.Module):
    """A view's soft vocabulary. Centres move in units of their spread, so any scale suits."""

    PACE = 0.1
    """The temperature's share of the rate. Its gradient keeps one sign, so at the full rate Adam
    cools the words until they are nearly hard, and the centres have little gradient left."""

    start: Tensor
    spread: Tensor
    temperature: Tensor

    def __init__(self, centres: Tensor, temperature: Tensor) -> None:
        super().__init__()
        spread = centres.var(0, correction=0).mean().sqrt()
        for name, value in (("start", centres), ("spread", spread), ("temperature", temperature)):
            self.register_buffer(name, value.detach().clone(), persistent=False)
        self.shift = nn.Parameter(torch.zeros_like(centres))
        self.warmth = nn.Parameter(centres.new_zeros(()))

    def words(self) -> tuple[Tensor, Tensor]:
        """The (K,D) centres and the temperature as they stand."""
        factor = (self.PACE * self.warmth).exp()
        return torch.addcmul(self.start, self.spread, self.shift), self.temperature * factor

    def forward(self, descriptors: Tensor, real: Tensor) -> Tensor:
        """(n,N,D), (n,N) → (n,K) counts."""
        centres, temperature = self.words()
        return soft_counts(descriptors, real, centres, temperature.to(centres.dtype))


class LearnedWords(Metric):
    """χ² on weighted counts of words that move: a `Sample` of each view in, one candidate out."""

    def __init__(self, vocabularies: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.sizes = [len(centres) for centres, _ in vocabularies]
        self.views = nn.ModuleList(MovingWords(*vocabulary) for vocabulary in vocabularies)
        self.theta = nn.Parameter(vocabularies[0][0].new_zeros(1, sum(self.sizes)))

    def embed(self, inputs: Sequence[Sample]) -> Tensor:
        # No soft count is 0, so a softmax does what `reweighted` does, in fewer launches.
        parts = [
            (view(*sample).log() + theta).softmax(1)
            for view, sample, theta in zip(
                self.views, inputs, self.theta.split(self.sizes, 1), strict=True
            )
        ]
        return (parts[0] if len(parts) == 1 else torch.cat(parts, 1) / len(parts))[:, None]
