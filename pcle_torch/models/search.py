"""Distances between rows, and exact nearest neighbours in bounded memory."""

import math
from typing import Literal, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.chi2 import check_histograms, chi2_distance, chi2_paired
from pcle_torch.models.chi2_bound import Chi2Bound
from pcle_torch.ops.batching import tile_size
from pcle_torch.ops.precision import floating

Distance = Literal["chi2", "euclidean", "cosine"]

QUERY_BLOCK = 1024
# As bounds, distances are lowered by this share of the rows' lengths, far above their rounding.
MARGIN = 1e-5


def pairwise(a: Tensor, b: Tensor, distance: Distance) -> Tensor:
    """All distances: (n, D), (m, D) → (n, m). Cosine is 1 − cos, and 1 from a row of zeros."""
    _check(a, b, distance)
    if distance == "chi2":
        return chi2_distance(a, b)
    # Both are differences of large products, so they are taken in float64, a block at a time.
    out = a.new_empty(len(a), len(b), dtype=floating(a, b))
    right = _unit(b) if distance == "cosine" else b.double()
    step = max(256, tile_size(right) // max(1, len(b)))
    for start in range(0, len(a), step):
        left = a[start : start + step]
        if distance == "cosine":
            out[start : start + step] = (1 - _unit(left) @ right.T).clamp_min(0)
        else:
            out[start : start + step] = torch.cdist(left.double(), right)
    return out


@torch.no_grad()
def nearest(
    queries: Tensor,
    gallery: Tensor,
    k: int,
    distance: Distance = "chi2",
    query_groups: Tensor | None = None,
    gallery_groups: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The exact k nearest gallery rows: (n, D), (m, D) → distances and indices, (n, min(k, m)).

    Distances ascend, and ties go to the lowest index. With groups, (n,) and (m,) integers such
    as patient codes, a row of the query's own group is never returned; a slot that cannot be
    filled holds inf and −1.
    """
    _check(queries, gallery, distance)
    if k < 1:
        raise InputError(f"Cannot search for {k} neighbours. Ask for at least 1.")
    groups = None
    if query_groups is not None or gallery_groups is not None:
        if (
            query_groups is None
            or gallery_groups is None
            or (query_groups.shape, gallery_groups.shape) != (queries.shape[:1], gallery.shape[:1])
        ):
            raise InputError("Give one group for every query and every gallery row, or none.")
        groups = query_groups.to(queries.device), gallery_groups.to(queries.device)
    queries = queries.to(floating(queries, gallery))
    distances = queries.new_full((len(queries), min(k, len(gallery))), math.inf)
    indices = torch.full_like(distances, -1, dtype=torch.int64)
    search = _search_pruned if queries.device.type == "cpu" else _search_dense
    for start in range(0, len(queries) if len(gallery) else 0, QUERY_BLOCK):
        block = slice(start, start + QUERY_BLOCK)
        own = None if groups is None else (groups[0][block], groups[1])
        best = distances[block], indices[block]
        distances[block], indices[block] = search(queries[block], gallery, distance, own, best)
    return distances, indices


Pair = tuple[Tensor, Tensor]


def _search_dense(
    queries: Tensor, gallery: Tensor, distance: Distance, groups: Pair | None, best: Pair
) -> Pair:
    """Score every pair. No shape depends on the data, so a GPU never waits for the host."""
    step = max(1, tile_size(queries) // queries.numel())
    for start in range(0, len(gallery), step):
        scores = _direct(queries[:, None], gallery[start : start + step], distance)
        if groups is not None:
            scores.masked_fill_(groups[0][:, None] == groups[1][start : start + step], math.inf)
        columns = torch.arange(start, start + scores.shape[1], device=scores.device)
        best = _merge(best, scores, columns.expand_as(scores))
    return best


def _search_pruned(
    queries: Tensor, gallery: Tensor, distance: Distance, groups: Pair | None, best: Pair
) -> Pair:
    """Score directly only the pairs whose lower bound beats the k-th distance found so far."""
    n, k = best[0].shape
    chi2_bound = Chi2Bound(queries) if distance == "chi2" else None
    step = max(k, 256, 2 * tile_size(queries) // max(n, queries.shape[1]))
    for start in range(0, len(gallery), step):
        tile = gallery[start : start + step].to(queries.dtype)
        limit = best[0][:, -1].contiguous()
        bounds = chi2_bound(tile, limit) if chi2_bound else _lowered(tile, queries, distance)
        if groups is not None:
            bounds.masked_fill_(groups[1][start : start + step, None] == groups[0], math.inf)
        hits = bounds.numpy() < limit.numpy()
        if len(tile) > k and np.count_nonzero(hits) > 16 * k * n:
            # The limit is still loose: the tile's k most promising rows give a better one.
            low, columns = bounds.topk(k, dim=0, largest=False, sorted=False)
            exact = _paired(queries, tile, torch.arange(n).repeat(k), columns.flatten(), distance)
            worst = torch.maximum(exact.view(k, n), low).amax(0)
            hits &= bounds.numpy() <= worst.numpy()
        columns, rows = torch.from_numpy(np.stack(np.divmod(np.flatnonzero(hits), n)))
        exact = _paired(queries, tile, rows, columns, distance)
        closer = (exact < best[0][rows, -1]).nonzero()[:, 0]
        if not len(closer):
            continue
        closer = closer[rows[closer].argsort(stable=True)]
        rows, columns, exact = rows[closer], columns[closer], exact[closer]
        counts = torch.bincount(rows, minlength=n)
        slots = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]
        scores = queries.new_full((n, int(counts.max())), math.inf)
        indices = torch.full(scores.shape, -1)
        scores[rows, slots] = exact
        indices[rows, slots] = columns + start
        best = _merge(best, scores, indices)
    return best


def _lowered(a: Tensor, b: Tensor, distance: Distance) -> Tensor:
    """Euclidean or cosine distances, (n, m), less a margin that covers their rounding."""
    bounds = pairwise(a, b, distance)
    if distance == "cosine":
        return bounds.sub_(MARGIN)
    return bounds.sub_(a.double().norm(dim=1)[:, None] + b.double().norm(dim=1), alpha=MARGIN)


def _paired(a: Tensor, b: Tensor, rows: Tensor, columns: Tensor, distance: Distance) -> Tensor:
    """The distance from each a[row] to b[column]: (p,), (p,) → (p,)."""
    step = max(1, tile_size(a) // (2 * a.shape[1]))
    chunks = zip(rows.split(step), columns.split(step), strict=True)
    return torch.cat(
        [_direct(a.index_select(0, i), b.index_select(0, j), distance) for i, j in chunks]
    )


def _direct(a: Tensor, b: Tensor, distance: Distance) -> Tensor:
    """(…, D), (…, D) → (…), term by term, so that equal rows tie exactly wherever they stand."""
    if distance == "chi2":
        return chi2_paired(a, b)
    if distance == "cosine":
        return (1 - (_unit(a) * _unit(b)).sum(-1)).clamp_min(0).to(a.dtype)
    return (a.double() - b).square().sum(-1).sqrt().to(a.dtype)


def _merge(best: Pair, scores: Tensor, indices: Tensor) -> Pair:
    """Keep the k best of both. Earlier columns win ties, so no inf displaces an empty slot."""
    k = best[0].shape[1]
    merged, order = torch.cat([best[0], scores], 1).sort(dim=1, stable=True)
    return merged[:, :k], torch.cat([best[1], indices], 1).gather(1, order[:, :k])


def _unit(rows: Tensor) -> Tensor:
    return F.normalize(rows.double(), dim=-1, eps=1e-150)


def _check(a: Tensor, b: Tensor, distance: Distance) -> None:
    if distance not in get_args(Distance):
        raise InputError(f"Unknown distance {distance!r}. Use {', '.join(get_args(Distance))}.")
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1] or not a.shape[1]:
        raise InputError(
            f"Cannot compare features of shapes {tuple(a.shape)} and {tuple(b.shape)}. "
            "Pass (n, D) and (m, D), described with the same settings."
        )
    if distance == "chi2":
        check_histograms(a, b)
        return
    for rows in (a, b):
        if rows.device.type == "cpu" and not rows.sum().isfinite():
            raise InputError("The features hold NaN or infinity. Remove or recompute those rows.")
