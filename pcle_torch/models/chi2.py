"""The χ² distance between histograms (Eq. 1 of André et al. 2012).

χ²(p, q) = ½ Σ (p − q)² / (p + q), over the bins where p + q > 0. The paper prints the condition
p·q > 0, which would drop every word seen in only one of the two videos.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.chi2_products import shared_by_products, suits_products
from pcle_torch.ops.batching import tile_size
from pcle_torch.ops.precision import floating

# Denominators are clamped before dividing: masking afterwards gives NaN gradients.
FLOOR = 1e-12
LANES = 4  # the fewest partial sums of a distance; one long sum would round more


def chi2_distance(p: Tensor, q: Tensor) -> Tensor:
    """All χ² distances between non-negative rows: (…, n, K), (…, m, K) → (…, n, m).

    Batch dimensions broadcast. Rows need not sum to 1; where they do, the result is in [0, 1].
    Working memory is one tile, also in the backward pass. The error is a few roundings of the
    rows' sums, so equal rows may be 1e-7 apart in float32; `chi2_paired` gives exactly 0.
    """
    if p.ndim < 2 or q.ndim < 2 or p.shape[-1] != q.shape[-1]:
        raise InputError(
            f"χ² needs shapes (…, n, K) and (…, m, K), not {tuple(p.shape)} and "
            f"{tuple(q.shape)}. Pass rows of histograms over the same words."
        )
    dtype = floating(p, q)
    check_histograms(p, q)
    batch = np.broadcast_shapes(p.shape[:-2], q.shape[:-2])  # torch's imports SymPy: a second
    p, q = (
        rows.to(dtype).expand(*batch, -1, -1).reshape(math.prod(batch), *rows.shape[-2:])
        for rows in (p, q)
    )
    distances: Tensor = _AllPairs.apply(p, q)
    return distances.reshape(*batch, *distances.shape[1:])


def chi2_paired(p: Tensor, q: Tensor) -> Tensor:
    """The χ² distance of each row to its partner: (…, K), (…, K) → (…), broadcasting."""
    difference = p - q
    return (difference * (difference / (p + q).clamp_min(FLOOR))).sum(-1) / 2


def check_histograms(*tensors: Tensor) -> None:
    """Refuse negative and non-finite bins. Only on the CPU: looking would stall a GPU."""
    for rows in tensors:
        if rows.device.type == "cpu" and rows.numel():
            low, high = torch.aminmax(rows.detach())
            if not (low >= 0 and high < math.inf):
                raise InputError(
                    "χ² compares histograms, but the input has negative or non-finite values. "
                    "Compare signed features by the euclidean or cosine distance."
                )


def _tiles(p: Tensor, q: Tensor, pairs: int) -> Iterator[tuple[slice, ...]]:
    """The (batch, q row, p row) slices of tiles with at most so many pairs of rows."""
    batch, n, m = len(p), p.shape[1], q.shape[1]
    columns = max(1, min(m, pairs, max(1024, math.isqrt(pairs), pairs // max(1, n))))
    rows = max(1, min(n, pairs // columns))
    batches = max(1, pairs // (rows * columns))
    slices = (
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in ((batch, batches), (m, columns), (n, rows))
    )
    return itertools.product(*slices)


def _harmonic_sums(left: Tensor, right: Tensor, space: Tensor) -> Tensor:
    """Σ 1/(left + right) over bins: (B, n, K, 1), (B, 1, K, m) → (B, n, m), in `space` (2, size).

    Bins go a few at a time, so that one pass both divides and accumulates.
    """
    (batch, n, bins, _), m = left.shape, right.shape[3]
    lanes = max(1, min(bins, space.shape[1] // (batch * n * m)))
    total, both = space[:, : batch * n * lanes * m].view(2, batch, n, lanes, m)
    total.zero_()
    one = left.new_ones(())
    for some_left, some_right in zip(left.split(lanes, 2), right.split(lanes, 2), strict=True):
        if some_left.shape[2] == lanes:
            total.addcdiv_(one, torch.add(some_left, some_right, out=both))
        else:
            total.narrow(2, 0, some_left.shape[2]).addcdiv_(one, some_left + some_right)
    sums: Tensor = total.sum(2)
    return sums


def _shared_by_tiles(p: Tensor, q: Tensor, out: Tensor) -> None:
    """Σ pq/(p + q) over bins: (B, n, K), (B, m, K) → `out` (B, n, m)."""
    least = 16 * torch.finfo(p.dtype).tiny  # keeps quotients clear of slow denormals
    size = tile_size(p) // 2
    space = p.new_empty(2, min(size, out.numel() * max(1, p.shape[2])))
    inverse_p = p.clamp_min(least).reciprocal_().unsqueeze(3)
    tiles = _tiles(p, q, size // LANES)
    for (batch, columns), group in itertools.groupby(tiles, lambda tile: tile[:2]):
        inverse_q = q[batch, columns].clamp_min(least).reciprocal_().mT.contiguous()[:, None]
        for *_, rows in group:
            out[batch, rows, columns] = _harmonic_sums(inverse_p[batch, rows], inverse_q, space)


class _AllPairs(torch.autograd.Function):
    """(B, n, K), (B, m, K) → (B, n, m)."""

    @staticmethod
    def forward(ctx: Any, p: Tensor, q: Tensor) -> Tensor:
        # χ² = ½ Σ (p + q) − 2 Σ 1/(1/p + 1/q) takes two passes over a tile instead of five.
        ctx.save_for_backward(p, q)
        shared = p.new_empty(len(p), p.shape[1], q.shape[1])
        if suits_products(p, q):
            for left, right, out in zip(p, q, shared, strict=True):
                shared_by_products(left, right, out)
        else:
            _shared_by_tiles(p, q, shared)
        torch.add(p.sum(2)[:, :, None] / 2, shared, alpha=-2, out=shared)
        return shared.add_(q.sum(2)[:, None] / 2).clamp_min_(0)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        # With r = (p − q)/(p + q), a bin's slope is r − r²/2 in p and −r − r²/2 in q.
        # Bins far below the floor are emptied, as their squares would be slow denormals.
        p, q = (torch.threshold(rows, FLOOR * 1e-6, 0) for rows in ctx.saved_tensors)
        grad_p, grad_q = torch.zeros_like(p), torch.zeros_like(q)
        for batch, columns, rows in _tiles(p, q, tile_size(p) // max(1, 2 * p.shape[2])):
            left, right = p[batch, rows, None], q[batch, None, columns]
            ratio = (left - right).div_((left + right).clamp_min_(FLOOR))
            linear = ratio * upstream[batch, rows, columns, None]
            square = ratio.mul_(linear)
            grad_p[batch, rows] += linear.sum(2).sub_(square.sum(2), alpha=0.5)
            grad_q[batch, columns] -= linear.sum(1).add_(square.sum(1), alpha=0.5)
        return grad_p, grad_q
