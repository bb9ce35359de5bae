"""Distances between rows, and exact nearest neighbours in bounded memory."""

import math
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.chi2 import chi2_distance
from pcle_torch.nn.metrics import require_histograms
from pcle_torch.ops.batching import in_batches, tile_size
from pcle_torch.ops.chi2 import Best, chi2_nearest, merged, unfilled
from pcle_torch.ops.precision import floating

Distance = Literal["chi2", "euclidean", "cosine"]

QUERY_BLOCK = 1024
# Bounds are lowered by this share of the rows' squared lengths, far above float64's rounding.
MARGIN = 1e-10


def pairwise(a: Tensor, b: Tensor, distance: Distance) -> Tensor:
    """All distances: (n, D), (m, D) → (n, m). Cosine is 1 − cos, and 1 from a row of zeros."""
    _check(a, b, distance)
    if distance == "chi2":
        return chi2_distance(a, b)
    _require_finite(a.sum() + b.sum())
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
    if query_groups is not None or gallery_groups is not None:
        if (
            query_groups is None
            or gallery_groups is None
            or (query_groups.shape, gallery_groups.shape) != (queries.shape[:1], gallery.shape[:1])
        ):
            raise InputError("Give one group for every query and every gallery row, or none.")
        query_groups, gallery_groups = (
            groups.to(queries.device) for groups in (query_groups, gallery_groups)
        )
    queries, k = queries.to(floating(queries, gallery)), min(k, len(gallery))
    if not len(queries) or not k:
        pairwise(queries, gallery, distance)  # for its checks
        return unfilled(queries, k)
    # The gallery is checked as it is searched: a pass of its own would cost as much again.
    checks: list[Tensor] = []

    def search(block: slice) -> Best:
        own = None if query_groups is None else query_groups[block]
        if distance != "chi2":
            return _search_pruned(queries[block], gallery, k, distance, own, gallery_groups)
        distances, indices, sound = chi2_nearest(queries[block], gallery, k, own, gallery_groups)
        checks.append(sound)
        return distances, indices

    distances, indices = unfilled(queries, k)
    done = 0
    for found, places in in_batches(search, len(queries), QUERY_BLOCK, "search"):
        distances[done : done + len(found)], indices[done : done + len(found)] = found, places
        done += len(found)
    if distance == "chi2":
        require_histograms(torch.stack(checks).all())
    return distances, indices


def _search_pruned(
    queries: Tensor,
    gallery: Tensor,
    k: int,
    distance: Distance,
    own: Tensor | None,
    groups: Tensor | None,
) -> Best:
    """Score directly only the pairs whose lower bound beats the k-th distance found so far."""
    _require_finite(queries.sum())
    n, best = len(queries), unfilled(queries, k)
    step = max(k, 256, tile_size(queries) // max(n, queries.shape[1]))
    points = _unit(queries) if distance == "cosine" else queries.double()
    for start in range(0, len(gallery), step):
        tile = gallery[start : start + step].to(queries.dtype)
        bounds, limit = _bounds(points, tile, distance), _reach(best[0][:, -1], distance)
        if own is not None and groups is not None:
            bounds.masked_fill_(own[:, None] == groups[start : start + step], math.inf)
        active = (bounds.amin(1) < limit).nonzero()[:, 0]
        if not len(active):
            continue
        bounds, limit = bounds[active], limit[active]
        if len(tile) > k and (bounds < limit[:, None]).count_nonzero() > 16 * k * len(active):
            # The limit is still loose: the tile's k most promising rows give a better one.
            low, columns = bounds.topk(k, largest=False, sorted=False)
            exact = _paired(queries, tile, active.repeat_interleave(k), columns.flatten(), distance)
            limit = limit.minimum(_reach(exact, distance).view(-1, k).maximum(low).amax(1))
        rows, columns = (bounds < limit[:, None]).nonzero().unbind(1)
        if not len(rows):
            continue
        slots = torch.arange(len(rows), device=rows.device) - torch.searchsorted(
            rows.contiguous(), rows.contiguous()
        )
        scores, indices = unfilled(queries[active], int(slots.max()) + 1)
        scores[rows, slots] = _paired(queries, tile, active[rows], columns, distance)
        indices[rows, slots] = columns + start
        best[0][active], best[1][active] = merged(
            (best[0][active], best[1][active]), scores, indices
        )
    return best


def _bounds(points: Tensor, tile: Tensor, distance: Distance) -> Tensor:
    """(n, m) just under the squared Euclidean distances, or the cosine ones of unit `points`."""
    tile = tile.double()
    lengths = torch.linalg.vector_norm(tile, dim=1)
    _require_finite(lengths.sum())
    products = points @ tile.T
    if distance == "cosine":
        return products.div_(-lengths.clamp_min(1e-150)).add_(1 - MARGIN)
    products.mul_(-2).add_(lengths.square(), alpha=1 - MARGIN)
    return products.add_(points.square().sum(1, keepdim=True), alpha=1 - MARGIN)


def _reach(distances: Tensor, distance: Distance) -> Tensor:
    """Above the `_bounds` of every pair whose distance rounds to these, or to less."""
    reach = distances.double() * (1 + 1e-6)
    return (reach if distance == "cosine" else reach.square()) + 1e-300


def _paired(a: Tensor, b: Tensor, rows: Tensor, columns: Tensor, distance: Distance) -> Tensor:
    """The distance from each a[row] to b[column]: (p,), (p,) → (p,)."""
    step = max(1, tile_size(a) // (2 * a.shape[1]))
    chunks = zip(rows.split(step), columns.split(step), strict=True)
    return torch.cat(
        [_direct(a.index_select(0, i), b.index_select(0, j), distance) for i, j in chunks]
    )


def _direct(a: Tensor, b: Tensor, distance: Distance) -> Tensor:
    """(…, D), (…, D) → (…), term by term, so that equal rows tie exactly wherever they stand."""
    if distance == "cosine":
        return (1 - (_unit(a) * _unit(b)).sum(-1)).clamp_min(0).to(a.dtype)
    return (a.double() - b).square().sum(-1).sqrt().to(a.dtype)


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


def _require_finite(total: Tensor) -> None:
    if not total.isfinite():
        raise InputError("The features hold NaN or infinity. Remove or recompute those rows.")
