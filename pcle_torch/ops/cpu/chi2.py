"""χ² as compiled loops.

Division is the slow step, so all pairs and search put three bins over one denominator. Their
lanes are sixteen rows of the gallery, and every pair is summed in one order wherever it stands.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.chi2 import EMPTY_KEY, FLOOR, TINY, are_histograms, from_keys, unfilled
from pcle_torch.ops.cpu.lanes import (
    WIDTH,
    if_less,
    load,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    store,
    total,
    transpose,
)
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined

# Products of four bins must stay normal float32 numbers. So a power of two brings the queries'
# largest bin to about TOP, and every bin is raised to LEAST. The plain form serves bins above MOST,
# and queries that are wholly under SMALL, for which LEAST would be more than a rounding.
LEAST, SMALL, TOP, MOST = 2.0**-24, 2.0**6, 2.0**18, 2.0**30
RUN = 192  # terms that are added before they join the sum; one long sum would round more
WORK = 2**20  # bins that repay a thread


def chi2_all(p: Tensor, q: Tensor) -> Any:
    (batch, n, bins), m = p.shape, q.shape[1]
    out, strides = p.new_empty(batch, n, m), (m, 1)
    if not out.numel() or not bins:
        return out.zero_()
    if n > 4 * m:  # the long side fills the lanes, and is not copied
        p, q, strides = q, p, (1, m)
    if (scaled := _scaled(p)) is None:
        return NotImplemented
    tiles, unfit = batch * -(-q.shape[1] // WIDTH), np.zeros(1, np.bool_)
    args = *scaled, array(q), array(out).reshape(-1), *strides, unfit
    in_parts(_all, tiles, *args, least=1 + WORK // (WIDTH * p.shape[1] * bins))
    return NotImplemented if unfit[0] else out


def chi2_nearest(
    queries: Tensor, gallery: Tensor, k: int, own: Tensor | None, groups: Tensor | None
) -> Any:
    if not are_histograms(queries):
        return *unfilled(queries, k), torch.tensor(False)
    usable = gallery.dtype == torch.float32 and len(gallery) < 2**32
    if not usable or (scaled := _scaled(queries[None])) is None:
        return NotImplemented
    codes = [np.empty(0, np.int64) if x is None else array(x.long()) for x in (own, groups)]
    rows, heaps, unfit = array(gallery), [], np.zeros(1, np.bool_)

    def search(start: int, stop: int) -> None:
        heap = np.full((len(queries), k), EMPTY_KEY)
        heaps.append(torch.from_numpy(heap))
        _nearest(scaled[0][0], scaled[1], rows, codes[0], codes[1], heap, unfit, start, stop)

    in_parts(search, -(-len(rows) // WIDTH), least=1 + WORK // (WIDTH * queries.numel()))
    if unfit[0] and are_histograms(gallery):
        return NotImplemented
    return *from_keys(torch.cat(heaps, 1), k), torch.tensor(not unfit[0])


def chi2_all_slopes(p: Tensor, q: Tensor, upstream: Tensor) -> Tensor:
    left, right = _padded(p), _padded(q)
    out = np.zeros_like(left)
    # It is read in place, as it may be a transposed or expanded view of all pairs.
    size = upstream.untyped_storage().nbytes() // 4 - int(upstream.storage_offset())
    weights = array(upstream.as_strided((max(0, size),), (1,)))
    least = 1 + WORK // max(1, q[:1].numel())
    args = left, right, weights, upstream.stride(), out
    in_parts(_all_slopes, len(p) * p.shape[1], *args, least=least)
    return torch.from_numpy(out[..., : p.shape[2]])


def chi2_listed(rows: Tensor, ends: Tensor) -> Tensor:
    out, least = np.empty((len(ends), rows.shape[1]), np.float32), 1 + WORK // _width(rows)
    in_parts(_listed, len(ends), _padded(rows), _below(ends, len(rows)), out, least=least)
    return torch.from_numpy(out)


def chi2_listed_slopes(
    rows: Tensor, ends: Tensor, incident: Tensor, offsets: Tensor, upstream: Tensor
) -> Tensor:
    if len(offsets) != len(rows) or upstream.shape != (len(ends), rows.shape[1]):
        raise IndexError("The pairs are not those of these rows.")
    padded, starts = _padded(rows), _below(offsets, len(incident) + 1)
    out, least = np.empty_like(padded), 1 + WORK * len(rows) // (1 + _width(rows) * len(incident))
    lists = _below(ends, len(rows)), _below(incident, len(ends)), starts
    in_parts(_listed_slopes, len(rows), padded, *lists, array(upstream), out, least=least)
    return torch.from_numpy(out[..., : rows.shape[2]])


def _width(rows: Tensor) -> int:
    return max(1, rows.shape[1] * rows.shape[2])


def _below(indices: Tensor, limit: int) -> Array:
    values = array(indices).astype(np.int64, copy=False)
    if values.size and values.view(np.uint64).max() >= limit:
        raise IndexError(f"An index is not below {limit}.")
    return values


def _padded(rows: Tensor, multiple: int = WIDTH) -> Array:
    """A copy with empty bins added, up to a multiple."""
    bins = rows.shape[-1]
    out = np.zeros((*rows.shape[:-1], bins + -bins % multiple), np.float32)
    out[..., :bins] = rows.detach().numpy()
    return out


def _scaled(queries: Tensor) -> tuple[Array, np.float32] | None:
    """(B, n, K) queries in the working range and the factor that took them there, if they fit."""
    rows = _padded(queries, 3)
    peaks = rows.max(2)
    top = float(peaks.max()) or 1.0
    if not 1e-20 < top < 1e30:
        return None
    scale = np.float32(math.ldexp(TOP, -math.frexp(top)[1]))
    if ((peaks > 0) & (peaks * scale < SMALL)).any():
        return None
    rows *= scale
    return np.maximum(rows, LEAST, out=rows), scale


@compiled
def _take(gallery: Array, first: int, scale: Any, space: Array) -> bool:
    """Put sixteen rows, scaled, in `space[1]` bin by bin. False if a value is out of range."""
    count, bins = min(WIDTH, len(gallery) - first), gallery.shape[1]
    flat, tile = space[0], space[1]
    source, start = gallery.reshape(-1), first * bins
    if count < WIDTH:
        for place in range(WIDTH * bins):
            flat[place] = source[start + place] if place < count * bins else 0
        source, start = flat, 0
    low, fit = splat(0), splat(0)
    for place in range(0, WIDTH * bins, WIDTH):
        value = load(source, start + place)
        low, fit = minimum(value, low), if_less(value * scale, MOST, fit, -1)
        store(flat, place, maximum(value * scale, LEAST))
    for place in range(0, bins, WIDTH):
        transpose(flat, place, bins, tile, place * WIDTH)
    store(tile, bins * WIDTH, splat(LEAST))
    store(tile, (bins + 1) * WIDTH, splat(LEAST))
    return bool(smallest(minimum(low, fit)) >= 0)


@inlined
def _space(bins: int) -> Array:
    return np.zeros((2, (bins + 2 * WIDTH) * WIDTH), np.float32)


@inlined
def _sums(query: Array, tile: Array, coming: Array, ahead: int) -> Any:
    """Σ (p − q)²/(p + q) for a tile's rows. Meanwhile the next tile is fetched, from `ahead`."""
    sums = splat(0)
    for first in range(0, len(query), RUN):
        run = splat(0)
        for k in range(first, min(first + RUN, len(query)), 3):
            at, place = np.uint64(k), k * WIDTH
            for line in range(3):
                prefetch(coming, ahead + place + line * WIDTH)
            p, q = query[at], load(tile, place)
            top, bottom = (p - q) * (p - q), p + q
            for step in range(1, 3):
                p, q = query[at + np.uint64(step)], load(tile, place + step * WIDTH)
                top, bottom = top * (p + q) + (p - q) * (p - q) * bottom, bottom * (p + q)
            run += top / bottom
        sums += run
    return sums


@compiled
def _all(
    p: Array, scale: Any, q: Array, out: Array, down: int, across: int, unfit: Array, *part: int
) -> None:
    n, (_, m, bins) = p.shape[1], q.shape
    space, tiles, half = _space(bins), -(-m // WIDTH), np.float32(0.5) / scale
    tile = space[1]
    for number in range(part[0], part[1]):
        batch, first = number // tiles, number % tiles * WIDTH
        if not _take(q[batch], first, scale, space):
            unfit[0] = True
            return
        for i in range(n):
            found = _sums(p[batch, i], tile, q, (batch * m + first + WIDTH) * bins) * half
            place = batch * n * m + i * down + first * across
            if across == 1 and first + WIDTH <= m:
                store(out, place, found)
            else:
                for lane in range(min(WIDTH, m - first)):
                    out[place + lane * across] = found[lane]


@compiled
def _nearest(
    p: Array,
    scale: Any,
    q: Array,
    own: Array,
    groups: Array,
    heaps: Array,
    unfit: Array,
    *part: int,
) -> None:
    (m, bins), half = q.shape, np.float32(0.5) / scale
    space, limits = _space(bins), np.full(len(p), np.inf, np.float32)
    tile, values = space[1], np.empty(WIDTH, np.float32)
    bits, limit_bits = values.view(np.int32), limits.view(np.int32)
    for first in range(part[0] * WIDTH, part[1] * WIDTH, WIDTH):
        if not _take(q, first, scale, space):
            unfit[0] = True
            return
        for i in range(len(p)):
            found = _sums(p[i], tile, q, (first + WIDTH) * bins) * half
            if smallest(found) < limits[i]:
                store(values, 0, found)
                for lane in range(min(WIDTH, m - first)):
                    j = first + lane
                    if values[lane] < limits[i] and not (len(own) and own[i] == groups[j]):
                        _replace_largest(heaps[i], np.int64(bits[lane]) << 32 | j)
                        limit_bits[i] = heaps[i, 0] >> 32


@inlined
def _replace_largest(heap: Array, key: Any) -> None:
    place, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= key:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = key


@inlined
def _slope(p: Any, q: Any) -> Any:
    ratio = (p - q) / maximum(p + q, FLOOR)
    return ratio - 0.5 * ratio * ratio


@compiled
def _all_slopes(p: Array, q: Array, upstream: Array, strides: Any, out: Array, *part: int) -> None:
    n, (_, m, bins) = p.shape[1], q.shape
    for first in range(0, m, RUN):
        for row in range(part[0], part[1]):
            batch = row // n
            weights = batch * strides[0] + row % n * strides[1]
            for k in range(0, bins, WIDTH):
                own, run = load(p, row * bins + k), splat(0)
                for j in range(first, min(first + RUN, m)):
                    other = load(q, (batch * m + j) * bins + k)
                    run += _slope(own, other) * upstream[weights + j * strides[2]]
                store(out, row * bins + k, load(out, row * bins + k) + run)


@compiled
def _listed(rows: Array, ends: Array, out: Array, start: int, stop: int) -> None:
    _, candidates, bins = rows.shape
    for pair in range(start, stop):
        for c in range(candidates):
            a, b = (ends[pair, 0] * candidates + c) * bins, (ends[pair, 1] * candidates + c) * bins
            sums = splat(0)
            for k in range(0, bins, WIDTH):
                p, q = load(rows, a + k), load(rows, b + k)
                sums += (p - q) * ((p - q) / maximum(p + q, TINY))
            out[pair, c] = total(sums) / 2


@compiled
def _listed_slopes(
    rows: Array,
    ends: Array,
    incident: Array,
    starts: Array,
    upstream: Array,
    out: Array,
    *part: int,
) -> None:
    n, candidates, bins = rows.shape
    for row in range(part[0], part[1]):
        pairs = incident[starts[row] : starts[row + 1] if row + 1 < n else len(incident)]
        for c in range(candidates):
            own = (row * candidates + c) * bins
            for k in range(0, bins, WIDTH):
                store(out, own + k, splat(0))
            for pair in pairs:
                partner = ends[pair, 1] if ends[pair, 0] == row else ends[pair, 0]
                other, weight = (partner * candidates + c) * bins, upstream[pair, c]
                for k in range(0, bins, WIDTH):
                    slopes = _slope(load(rows, own + k), load(rows, other + k))
                    store(out, own + k, load(out, own + k) + slopes * weight)
