"""The χ² distance (Eq. 1 of André et al. 2012), for all pairs, listed pairs and nearest rows.

χ²(p, q) = ½ Σ (p − q)² / (p + q), over the bins where p + q > 0. The paper prints the condition
p·q > 0, which would drop every word seen in only one of the two videos.

`paired` is the definition and `slope` its derivative. Every op is one of them, over some pairs.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from pcle_torch.ops.batching import tile_size
from pcle_torch.ops.dispatch import op

TINY = 1e-30
"""The least denominator of a distance. Masking after the division would give NaN gradients."""
FLOOR = 1e-12
"""The least denominator of a slope, so that a bin that is empty but for rounding has none."""

Best = tuple[Tensor, Tensor]
"""(n, k) ascending distances and their indices, with inf and −1 in unfilled slots."""
Examples = Iterator[tuple[Any, ...]]


def paired(p: Tensor, q: Tensor) -> Tensor:
    """The distance of each row to its partner: (…, K), (…, K) → (…), broadcasting."""
    difference = p - q
    return (difference * (difference / (p + q).clamp_min(TINY))).sum(-1) / 2


def slope(p: Tensor, q: Tensor) -> Tensor:
    """The derivative of `paired` in each bin of p."""
    ratio = (p - q) / (p + q).clamp_min(FLOOR)
    return torch.addcmul(ratio, ratio, ratio, value=-0.5)


def are_histograms(*tensors: Tensor) -> Tensor:
    """A 0-d bool: whether every value is finite and not negative."""
    sound = tensors[0].new_ones((), dtype=torch.bool)
    for rows in tensors:
        if rows.numel():
            low, high = torch.aminmax(rows.detach())
            sound = sound & (low >= 0) & (high < math.inf)
    return sound


def _histograms(*shape: int) -> Tensor:
    """A third of the bins are empty, and the others span many powers of ten."""
    values = torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values ** torch.tensor([1, 1, 40]).repeat(shape[-1])[: shape[-1]] * (values > 1 / 3)


def _pair_examples() -> Examples:
    yield _histograms(2, 19, 21), _histograms(2, 37, 21)
    yield _histograms(1, 1, 100) * 1e9, _histograms(1, 100, 131).mT * 1e9
    yield _histograms(1, 21, 200) * 1e-12, _histograms(1, 3, 200) * 1e-12
    yield _histograms(1, 5, 32), _histograms(1, 16, 32)
    yield _histograms(1, 0, 4), _histograms(1, 3, 4)


def _slope_examples() -> Examples:
    yield _histograms(2, 7, 37), _histograms(2, 300, 37), _histograms(2, 300, 7).mT - 0.3
    yield _histograms(1, 3, 4), _histograms(1, 0, 4), _histograms(1, 3, 0)


def _listed_slope_examples() -> Examples:
    for cases, candidates, bins in ((9, 2, 37), (3, 1, 130)):
        ends = torch.combinations(torch.arange(cases))[1:]
        counts, incident = ends.flatten().bincount(), ends.flatten().argsort(stable=True) // 2
        rows, upstream = _histograms(cases, candidates, bins), _histograms(len(ends), candidates)
        yield rows, ends, incident, counts.cumsum(0) - counts, upstream - 0.3


def _listed_examples() -> Examples:
    return (example[:2] for example in _listed_slope_examples())


def _nearest_examples() -> Examples:
    rows, groups = _histograms(140, 21).repeat(2, 1), torch.arange(280) % 3
    yield rows[:11], rows, 5, groups[:11], groups
    yield _histograms(1, 100), _histograms(150, 100), 10, None, None
    yield _histograms(6, 32), _histograms(40, 32), 3, None, None
    yield _histograms(2, 32), _histograms(5, 32), 5, groups[:2], groups[:5]
    yield rows[:5], rows[:50], 40, groups[:5], groups[:50]


@op(_pair_examples)
def chi2_all(p: Tensor, q: Tensor) -> Tensor:
    """(B, n, K), (B, m, K) → (B, n, m)."""
    out = p.new_empty(len(p), p.shape[1], q.shape[1])
    for batch, rows, columns in _tiles(p, q):
        out[batch, rows, columns] = paired(p[batch, rows, None], q[batch, None, columns])
    return out


@op(_slope_examples)
def chi2_all_slopes(p: Tensor, q: Tensor, upstream: Tensor) -> Tensor:
    """The gradient of `chi2_all` in p, from (B, n, m) `upstream`. For q's, swap the two."""
    out = p.new_zeros(p.shape)
    for batch, rows, columns in _tiles(p, q):
        slopes = slope(p[batch, rows, None], q[batch, None, columns])
        out[batch, rows] += (slopes * upstream[batch, rows, columns, None]).sum(2)
    return out


@op(_listed_examples)
def chi2_listed(rows: Tensor, ends: Tensor) -> Tensor:
    """(n, C, K) rows and (P, 2) places among them → (P, C)."""
    parts = ends.split(max(1, tile_size(rows) // max(1, 4 * math.prod(rows.shape[1:]))))
    return torch.cat([paired(rows[some[:, 0]], rows[some[:, 1]]) for some in parts])


@op(_listed_slope_examples)
def chi2_listed_slopes(
    rows: Tensor, ends: Tensor, incident: Tensor, offsets: Tensor, upstream: Tensor
) -> Tensor:
    """The gradient of `chi2_listed`, from (P, C) `upstream`.

    `incident` (2P,) lists the pairs of each row in turn, and `offsets` (n,) says where each row's
    start. Gathering by them adds in one order, which scattering on a GPU would not.
    """
    places = torch.arange(len(incident), device=rows.device)
    own = torch.searchsorted(offsets, places, right=True) - 1
    other = ends.sum(1)[incident] - own
    out, step = torch.zeros_like(rows), max(1, tile_size(rows) // max(1, 4 * rows[:1].numel()))
    for start in range(0, len(incident), step):
        some = slice(start, start + step)
        slopes = slope(rows[own[some]], rows[other[some]]) * upstream[incident[some], :, None]
        bags = (offsets - start).clamp(0, len(slopes))
        sums = torch.embedding_bag(slopes.flatten(1), places[: len(slopes)], bags)[0]
        out += sums.view(out.shape)
    return out


@op(_nearest_examples)
def chi2_nearest(
    queries: Tensor, gallery: Tensor, k: int, own: Tensor | None, groups: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The `Best` of (m, K) rows for (n, K) queries, and whether both `are_histograms`.

    n, m and k are at least 1. A row is left out where its entry
    of `groups` (m,) is the query's of `own` (n,). Ties go to the lowest index.
    """
    return scan(chi2_all.plain, queries, gallery, k, own, groups)


def scan(
    measure: Callable[[Tensor, Tensor], Tensor],
    queries: Tensor,
    gallery: Tensor,
    k: int,
    own: Tensor | None,
    groups: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`chi2_nearest` by sorting, a tile of the gallery at a time, what a `chi2_all` measures."""
    best, sound = unfilled(queries, k), are_histograms(queries)
    step = max(k, tile_size(queries) // max(4 * len(queries), queries.shape[1]))
    for start in range(0, len(gallery), step):
        tile = gallery[start : start + step].to(queries.dtype)
        scores, sound = measure(queries[None], tile[None])[0], sound & are_histograms(tile)
        if own is not None and groups is not None:
            scores.masked_fill_(own[:, None] == groups[start : start + step], math.inf)
        columns = torch.arange(start, start + len(tile), device=tile.device)
        best = merged(best, scores, columns.expand_as(scores))
    return *best, sound


def unfilled(queries: Tensor, k: int) -> Best:
    """k empty slots for each query."""
    shape = len(queries), k
    return queries.new_full(shape, math.inf), queries.new_full(shape, -1, dtype=torch.int64)


def merged(best: Best, scores: Tensor, indices: Tensor) -> Best:
    """The k best of both. Earlier columns win ties, so no inf displaces an empty slot."""
    k = best[0].shape[1]
    values, order = torch.cat([best[0], scores], 1).sort(dim=1, stable=True)
    return values[:, :k], torch.cat([best[1], indices], 1).gather(1, order[:, :k])


EMPTY_KEY = 0x7F800000 << 32
"""Kernels rank by one int64: a float32 distance's bits, and below them the index. This is inf."""


def from_keys(keys: Tensor, k: int) -> Best:
    """The best k of (n, at least k) keys."""
    keys = keys.topk(k, largest=False).values
    distances = (keys >> 32).int().view(torch.float32)
    return distances, (keys & 0xFFFFFFFF).masked_fill_(keys >= EMPTY_KEY, -1)


def _tiles(p: Tensor, q: Tensor) -> Iterator[tuple[slice, ...]]:
    """The (batch, p row, q row) slices of tiles whose bins fit the working memory."""
    room, slices = max(1, tile_size(p) // max(1, 4 * p.shape[2])), []
    for length in (q.shape[1], p.shape[1], len(p)):
        step = max(1, min(length, room))
        slices.append([slice(start, start + step) for start in range(0, length, step)])
        room //= step
    return itertools.product(*reversed(slices))
