"""An aggregation of one's own: `pcle train --config-dir THIS_FOLDER aggregation=moments`."""

import torch
from torch import Tensor

from pcle_torch import nn


class Moments(torch.nn.Module):
    """VLAD, followed by the square roots of the word counts times `weight`."""

    distance = "euclidean"

    def __init__(self, centres: Tensor, temperature: Tensor, weight: float = 1.0) -> None:
        super().__init__()
        self.vlad, self.words = nn.VLAD(centres, temperature), nn.SoftWords(centres, temperature)
        self.weight = weight

    def forward(self, descriptors: Tensor, valid: Tensor) -> Tensor:
        """(B, N, D) descriptors and (B, N) valid → (B, K·D + K)."""
        roots = (self.words(descriptors, valid) + 1e-8).sqrt()
        return torch.cat([self.vlad(descriptors, valid), self.weight * roots], 1)
