"""Distances with parameters. Each `theta` starts at 0, which is no learning, and has no unit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.nn.pairs import Pairs
from pcle_torch.ops.chi2 import (
    TINY,
    are_histograms,
    chi2_all,
    chi2_all_slopes,
    chi2_listed,
    chi2_listed_slopes,
)
from pcle_torch.ops.precision import floating, full_precision


class Metric(nn.Module, ABC):
    """A distance between rows of K features, after a learned map.

    Results are float64 if the rows or the module are, and else float32.
    """

    def __init__(self, *shape: int) -> None:
        super().__init__()
        if min(shape) < 1:
            raise InputError(f"{type(self).__name__} needs at least one feature, not {min(shape)}.")
        self.shape = shape
        self.theta = nn.Parameter(torch.zeros(shape))

    def extra_repr(self) -> str:
        return str(self.shape[-1])

    def forward(self, p: Tensor, q: Tensor) -> Tensor:
        """All distances: (n, K), (m, K) → (n, m)."""
        p, q = self.embed(p), self.embed(q)
        dtype = floating(p, q)
        return self._all(p.to(dtype), q.to(dtype))

    def listed(self, rows: Tensor, pairs: Any) -> Tensor:
        """The distances of (P, 2) places among (n, K) rows, (P,), with no (n, n) matrix."""
        points, ends = self.embed(rows), torch.as_tensor(pairs).cpu().numpy()
        whole = ends.dtype.kind in "iu" and ends.shape[1:] == (2,)
        if not whole or not ((ends >= 0) & (ends < len(rows))).all():
            raise InputError(f"Pass the pairs as (P, 2) row numbers from 0 to {len(rows) - 1}.")
        listed = Pairs.of(ends.astype(np.int64), np.zeros((len(ends), 3))).to(points.device)
        return self.compare(points[listed.rows, None], listed)[:, 0]

    @full_precision()
    def embed(self, rows: Tensor) -> Tensor:
        """(n, K) rows as this distance sees them: their plain distance is the learned one."""
        rows = torch.as_tensor(rows)
        self._check(rows)
        return self.signatures(rows.to(floating(rows, self.theta)))[:, 0]

    def penalty(self) -> Tensor:
        """mean θ², which pulls towards no learning when it is added to a loss."""
        return self.theta.square().mean()

    def side_by_side(self, count: int) -> Self:
        """Start again as C candidates, which `signatures` and `compare` serve at once."""
        self.theta = nn.Parameter(self.theta.new_zeros(count, *self.shape))
        return self

    @abstractmethod
    def signatures(self, rows: Tensor) -> Tensor:
        """`embed` under each candidate, unchecked: (n, K) → (n, C, K)."""

    def compare(self, signatures: Tensor, pairs: Pairs) -> Tensor:
        """(n, C, K) → (P, C). The gradient at distance 0 is 0."""
        first, second = (signatures.index_select(0, end) for end in pairs.ends.unbind(1))
        distances: Tensor = torch.linalg.vector_norm(first - second, dim=2)
        return distances

    def _all(self, p: Tensor, q: Tensor) -> Tensor:
        return torch.cdist(p, q, compute_mode="donot_use_mm_for_euclid_dist")

    def _check(self, rows: Tensor) -> None:
        if rows.shape[1:] != self.shape[-1:]:
            raise InputError(f"Rows of shape {tuple(rows.shape)}: pass (n, {self.shape[-1]}).")

    def _thetas(self, like: Tensor) -> Tensor:
        return self.theta.to(like.dtype).view(-1, *self.shape)


class WeightedChi2(Metric):
    """χ² after weighting the words by exp θ and renormalising (André et al. 2012, Eq. 5).

    `count` is the number of words or, for several histograms side by side, a list of their
    numbers; the distance is then the mean of theirs. Checking the input waits for a GPU.
    """

    def __init__(self, count: int | Sequence[int]) -> None:
        self.sizes = np.atleast_1d(count).tolist()
        super().__init__(sum(self.sizes))

    @property
    def weights(self) -> Tensor:
        """(K,) the words' weights."""
        return self.theta.exp()

    def signatures(self, rows: Tensor) -> Tensor:
        return reweighted(rows[:, None], self._thetas(rows).exp(), self.sizes)

    def of_soft_counts(self, counts: Sequence[Tensor]) -> Tensor:
        """`signatures` of histograms with no empty bin, for which a softmax saves launches."""
        thetas = self._thetas(counts[0])
        own = thetas.split(self.sizes, 1) if counts[1:] else [thetas]
        parts = [(x.log() + theta).softmax(1) for x, theta in zip(counts, own, strict=True)]
        return (torch.cat(parts, 1) / len(parts) if parts[1:] else parts[0])[:, None]

    def compare(self, signatures: Tensor, pairs: Pairs) -> Tensor:
        distances: Tensor = _ListedChi2.apply(signatures, pairs)
        return distances

    def _all(self, p: Tensor, q: Tensor) -> Tensor:
        distances: Tensor = AllChi2.apply(p[None], q[None])
        return distances[0]

    def _check(self, rows: Tensor) -> None:
        super()._check(rows)
        require_histograms(are_histograms(rows))


class WeightedEuclidean(Metric):
    """The Euclidean distance after weighting each of `size` features by exp θ, as for VLAD."""

    def __init__(self, size: int) -> None:
        super().__init__(size)

    @property
    def weights(self) -> Tensor:
        """(K,) the features' weights."""
        return self.theta.exp()

    def signatures(self, rows: Tensor) -> Tensor:
        return rows[:, None] * self._thetas(rows).exp()

    @full_precision()
    def compare(self, signatures: Tensor, pairs: Pairs) -> Tensor:
        if len(pairs.ends) * signatures.shape[2] <= len(signatures) ** 2:
            return super().compare(signatures, pairs)
        # The rows' products take less memory than the pairs' differences.
        centred = (signatures - signatures.detach().mean(0)).transpose(0, 1)
        return torch.cdist(centred, centred)[:, pairs.ends[:, 0], pairs.ends[:, 1]].T


class SemanticMatrix(Metric):
    """The Euclidean distance after multiplying `size` concept scores by W = I + θ."""

    def __init__(self, size: int) -> None:
        super().__init__(size, size)

    @property
    def matrix(self) -> Tensor:
        """(K, K) W."""
        return self.theta + torch.eye(self.shape[0], device=self.theta.device)

    def signatures(self, rows: Tensor) -> Tensor:
        thetas = self._thetas(rows)
        return rows[:, None] + (rows @ thetas.flatten(0, 1).T).view(len(rows), *thetas.shape[:2])


def reweighted(histograms: Tensor, weights: Tensor, sizes: Sequence[int]) -> Tensor:
    """Histograms of `sizes` words, side by side, times weights: (…,K), (…,K) → (…,K).

    Each is scaled to an equal share of a sum of 1, unless it is empty.
    """
    weighted = histograms * weights
    if len(sizes) == 1:
        return _unit_sum(weighted)
    return torch.cat([_unit_sum(x) for x in weighted.split(list(sizes), -1)], -1) / len(sizes)


def _unit_sum(rows: Tensor) -> Tensor:
    sums = rows.sum(-1, keepdim=True)
    return rows / (sums + (sums < TINY))


def require_histograms(sound: Tensor) -> None:
    """Refuse input for which `are_histograms` is false. This waits for the device."""
    if not sound:
        raise InputError(
            "χ² compares histograms, but the input has negative or non-finite values. "
            "Compare signed features by the euclidean or cosine distance."
        )


class AllChi2(torch.autograd.Function):
    """(B, n, K), (B, m, K) → (B, n, m), unchecked."""

    @staticmethod
    def forward(ctx: Any, p: Tensor, q: Tensor) -> Tensor:
        ctx.save_for_backward(p, q)
        return chi2_all(p, q)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (p, q), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            chi2_all_slopes(p, q, upstream) if wanted[0] else None,
            chi2_all_slopes(q, p, upstream.mT) if wanted[1] else None,
        )


class _ListedChi2(torch.autograd.Function):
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
