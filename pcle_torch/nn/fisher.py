"""From a visual signature to a semantic one (Eq. 4 of André et al. 2012)."""

from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.ops.precision import floating, full_precision


class FisherProjection(nn.Module):
    """A score for each concept: (…, K) signatures times the trainable (C, K) `weights`.

    `FisherSemantics().fit(…).module()` starts it from Fisher's criterion.
    """

    def __init__(self, weights: Any) -> None:
        super().__init__()
        weights = torch.as_tensor(weights).detach()
        if weights.ndim != 2:
            raise InputError(f"Weights of shape {tuple(weights.shape)}: pass (C, K).")
        self.weights = nn.Parameter(weights.to(floating(weights), copy=True))

    def extra_repr(self) -> str:
        return f"concepts={len(self.weights)}, words={self.weights.shape[1]}"

    @full_precision()
    def forward(self, signatures: Tensor) -> Tensor:
        """(…, K) → (…, C), float64 for float64 signatures and float32 for all others."""
        signatures = torch.as_tensor(signatures)
        if signatures.shape[-1:] != self.weights.shape[1:]:
            raise InputError(
                f"Signatures of shape {tuple(signatures.shape)} do not match the "
                f"{self.weights.shape[1]} words that were fitted."
            )
        dtype = floating(signatures, self.weights)
        return (signatures.to(dtype) @ self.weights.to(dtype).T).to(floating(signatures))
