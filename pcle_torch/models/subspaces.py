"""What MVMME, CCA and PCA share: scaled views, their principal axes, and the eigensolver.

All of it is float64. With about as many rows as features, float32 moves an embedding visibly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.errors import InputError

RANK_TOLERANCE = 1e-10  # of the largest eigenvalue


class Projection(NamedTuple):
    """A linear map of joined, unscaled views: (n, d) → (n, c)."""

    mean: Tensor
    weights: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows.double() - self.mean.to(rows.device)) @ self.weights.to(rows.device)


@dataclass(frozen=True)
class Side:
    """Views, each centred and scaled to a total variance of 1, with their joint principal axes."""

    rows: Tensor
    """(n, d), scaled."""
    widths: list[int]
    mean: Tensor
    scale: Tensor
    """(d,); 0 for a constant feature."""
    variances: Tensor
    """(r,) along the axes, descending."""
    axes: Tensor
    """(d, r)."""

    @classmethod
    def of(cls, views: Sequence[Tensor], name: str) -> "Side":
        rows = torch.cat([view.detach().double() for view in views], 1)
        widths, (low, high), mean = [v.shape[1] for v in views], rows.aminmax(dim=0), rows.mean(0)
        varies = (high > low).double()  # centring a constant leaves rounding, which must not count
        rows.sub_(mean).mul_(varies)
        totals = [
            torch.linalg.vector_norm(part) / len(rows) ** 0.5 for part in rows.split(widths, 1)
        ]
        scale = torch.cat(
            [
                own / total.clamp_min(1e-300)
                for own, total in zip(varies.split(widths), totals, strict=True)
            ]
        )
        if not varies.any():
            raise InputError(f"All rows of {name} are the same, so nothing can be learned from it.")
        return cls(rows.mul_(scale), widths, mean, scale, *principal_axes(rows))

    def ridge(self, alpha: float) -> Tensor:
        return alpha * self.variances.mean()

    def whitening(self, alpha: float) -> Tensor:
        """(r,) the factors that make the ridged covariance the identity."""
        return (self.variances + self.ridge(alpha)).rsqrt()

    def projection(self, alpha: float, vectors: Tensor) -> Projection:
        """The map for (r, c) vectors in the whitened axes."""
        weights = self.axes @ (self.whitening(alpha)[:, None] * vectors)
        return Projection(self.mean, self.scale[:, None] * weights)


def principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The non-zero variances (r,) and axes (d, r) of centred rows, from the smaller Gram matrix."""
    count, width = rows.shape
    variances, vectors = torch.linalg.eigh(
        (rows.T @ rows if width <= count else rows @ rows.T) / count
    )
    rank = int((variances > RANK_TOLERANCE * variances[-1]).sum())
    variances, vectors = variances.flip(0)[:rank], vectors.flip(1)[:, :rank]
    return variances, vectors if width <= count else rows.T @ (vectors / (count * variances).sqrt())


def smallest_eigenpairs(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The algebraically smallest eigenvalues (≤ count,) and vectors of a symmetric matrix.

    The host solves it for every device, so that all choose alike among equal eigenvalues.
    """
    from scipy.linalg import eigh  # unlike torch, it can stop at the wanted vectors

    found = eigh(matrix.cpu().numpy(), subset_by_index=(0, min(count, len(matrix)) - 1))
    values, vectors = (torch.from_numpy(part).to(matrix.device) for part in found)
    return values, vectors


class Embedding(NamedTuple):
    """The maps of both modalities into one space."""

    mosaics: Projection
    histology: Projection
    eigenvalues: Tensor

    def with_fixed_signs(self, scale: Tensor) -> "Embedding":
        """Make each column's largest entry, on the scaled mosaic features, positive."""
        weights = self.mosaics.weights / torch.where(scale > 0, scale, 1)[:, None]
        # The bias settles ties in size for the first feature, whatever the rounding.
        bias = 1 - 1e-9 * torch.linspace(0, 1, len(weights), dtype=scale.dtype, device=scale.device)
        largest = weights.gather(0, (weights.abs() * bias[:, None]).argmax(0, keepdim=True))
        signs = torch.where(largest < 0, -1, 1)
        maps = (Projection(own.mean, own.weights * signs) for own in self[:2])
        return Embedding(next(maps), next(maps), self.eigenvalues)
