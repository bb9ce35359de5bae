"""χ² as Triton kernels. Every pair of one launch is summed in one order, so equal rows tie."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops import chi2
from pcle_torch.ops.cuda.launching import launch

TINY, FLOOR = tl.constexpr(chi2.TINY), tl.constexpr(chi2.FLOOR)
EMPTY_KEY, INFINITY = tl.constexpr(chi2.EMPTY_KEY), tl.constexpr(float("inf"))
PROGRAMS = 2048  # enough to fill a large GPU several times
SLOTS = 32  # the most neighbours that a program keeps in its registers


def chi2_all(p: Tensor, q: Tensor) -> Tensor:
    (batch, n, bins), m = p.shape, q.shape[1]
    out, tile = p.new_empty(batch, n, m), _tile(n)
    grid = (batch * triton.cdiv(n, tile["ROWS"]) * triton.cdiv(m, tile["COLUMNS"]),)
    launch(_all, grid, p.contiguous(), q.contiguous(), out, n, m, bins, **tile)
    return out


def chi2_all_slopes(p: Tensor, q: Tensor, upstream: Tensor) -> Tensor:
    (batch, n, bins), m = p.shape, q.shape[1]
    blocks = batch * triton.cdiv(n, 4) * triton.cdiv(bins, 32)
    parts = max(1, min(PROGRAMS // max(1, blocks), m // 128))
    out = p.new_empty(parts, *p.shape)
    args = p.contiguous(), q.contiguous(), upstream, out, batch, n, m, bins, *upstream.stride()
    launch(_all_slopes, (blocks, parts), *args, ROWS=4, COLUMNS=16, BINS=32)
    return out.sum(0) if parts > 1 else out[0]


def chi2_listed(rows: Tensor, ends: Tensor) -> Tensor:
    out = rows.new_empty(len(ends), rows.shape[1])
    args = rows.contiguous(), ends.contiguous(), out, out.numel(), *rows.shape[1:]
    launch(_listed, (triton.cdiv(out.numel(), 16),), *args, PAIRS=16, BINS=64)
    return out


def chi2_listed_slopes(
    rows: Tensor, ends: Tensor, incident: Tensor, offsets: Tensor, upstream: Tensor
) -> Tensor:
    out, (n, candidates, bins) = rows.new_empty(rows.shape), rows.shape
    inputs = (x.contiguous() for x in (rows, ends, incident, offsets, upstream))
    grid = n * candidates, triton.cdiv(bins, 32)
    launch(_listed_slopes, grid, *inputs, out, len(incident), *rows.shape, PAIRS=32, BINS=32)
    return out


def chi2_nearest(
    queries: Tensor, gallery: Tensor, k: int, own: Tensor | None, groups: Tensor | None
) -> Any:
    (n, bins), m, tile = queries.shape, len(gallery), _tile(len(queries))
    if k > SLOTS or m >= 2**30 or gallery.dtype != torch.float32:
        return chi2.scan(chi2_all, queries, gallery, k, own, groups)
    blocks = triton.cdiv(n, tile["ROWS"])
    span = tile["COLUMNS"] * max(2, triton.cdiv(m * blocks, PROGRAMS * tile["COLUMNS"]))
    parts = triton.cdiv(m, span)
    keys = queries.new_empty(n, parts * k, dtype=torch.int64)
    sound = queries.new_empty(blocks * parts, dtype=torch.int32)
    codes = [keys if x is None else x.long().contiguous() for x in (own, groups)]
    args = queries.contiguous(), gallery.contiguous(), *codes, keys, sound, int(own is not None)
    launch(_nearest, (blocks, parts), *args, n, m, bins, k, span, SLOTS=SLOTS, **tile)
    return *chi2.from_keys(keys, k), sound.all() & chi2.are_histograms(queries)


def _tile(n: int) -> dict[str, int]:
    """A few queries are bound by reading the gallery, and many by dividing."""
    if n < 4:
        return {"ROWS": 1, "COLUMNS": 64, "BINS": 32, "num_warps": 8}
    return {"ROWS": 8, "COLUMNS": 128, "BINS": 4, "num_warps": 4}


@triton.jit
def _terms(p: tl.tensor, q: tl.tensor) -> tl.tensor:
    return (p - q) * ((p - q) / tl.maximum(p + q, TINY))


@triton.jit
def _slope(p: tl.tensor, q: tl.tensor) -> tl.tensor:
    ratio = (p - q) / tl.maximum(p + q, FLOOR)
    return ratio - 0.5 * ratio * ratio


@triton.jit
def _distances(
    p: tl.tensor,
    q: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    bins: tl.tensor,
    BINS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The distances of rows i to rows j, and 1 in the lanes where a row j is no histogram."""
    i, j = i[:, None, None], j[None, :, None]
    lanes = tl.arange(0, BINS)[None, None, :]
    left, right = p + i.to(tl.int64) * bins + lanes, q + j.to(tl.int64) * bins + lanes
    sums = tl.zeros((i.shape[0], j.shape[1], BINS), tl.float32)
    bad = tl.zeros((1, j.shape[1], BINS), tl.int32)
    for first in range(0, bins, BINS):
        inside = first + lanes < bins
        a = tl.load(left + first, inside & (i < n), other=0.0)
        b = tl.load(right + first, inside & (j < m), other=0.0)
        sums += _terms(a, b)
        bad = tl.where((b >= 0) & (b < INFINITY), bad, 1)
    return tl.sum(sums, 2) * 0.5, bad


@triton.jit(do_not_specialize=["n", "m"])
def _all(
    p: tl.tensor,
    q: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    bins: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    down, across = tl.cdiv(n, ROWS), tl.cdiv(m, COLUMNS)
    number = tl.program_id(0)
    batch = (number // down // across).to(tl.int64)
    i = number % down * ROWS + tl.arange(0, ROWS)
    j = number // down % across * COLUMNS + tl.arange(0, COLUMNS)
    found, _ = _distances(p + batch * n * bins, q + batch * m * bins, i, j, n, m, bins, BINS)
    inside = (i < n)[:, None] & (j < m)[None, :]
    tl.store(out + (batch * n + i[:, None]) * m + j[None, :], found, inside)


@triton.jit(do_not_specialize=["grouped", "n", "m", "k", "span"])
def _nearest(
    p: tl.tensor,
    q: tl.tensor,
    own: tl.tensor,
    groups: tl.tensor,
    out: tl.tensor,
    sound: tl.tensor,
    grouped: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    bins: tl.tensor,
    k: tl.tensor,
    span: tl.tensor,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    """Each program keeps the k least keys of its queries over one span of the gallery."""
    i, part = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    slots = tl.arange(0, SLOTS)[None, :]
    used = (slots < k) & (i < n)[:, None]
    # Empty slots differ, so that one is replaced at a time. Unused ones are never the worst.
    best = tl.where(used, slots.to(tl.int64) + EMPTY_KEY, -1)
    mine = tl.load(own + i, (i < n) & (grouped != 0), other=0)
    faults = tl.zeros((1, COLUMNS, BINS), tl.int32)
    for first in range(part * span, tl.minimum(part * span + span, m), COLUMNS):
        j = first + tl.arange(0, COLUMNS)
        found, bad = _distances(p, q, i, j, n, m, bins, BINS)
        faults |= bad
        theirs = tl.load(groups + j, (j < m) & (grouped != 0), other=1)
        allowed = (mine[:, None] != theirs[None, :]) & (j < m)[None, :] & (found < INFINITY)
        keys = (found.to(tl.int32, bitcast=True).to(tl.int64) << 32) | j[None, :].to(tl.int64)
        keys = tl.where(allowed & (found >= 0), keys, EMPTY_KEY + SLOTS)
        least, worst = tl.min(keys, 1), tl.max(best, 1)
        while tl.max((least < worst).to(tl.int32), 0) > 0:
            best = tl.where(best == worst[:, None], tl.minimum(least, worst)[:, None], best)
            keys = tl.where(keys == least[:, None], EMPTY_KEY + SLOTS, keys)
            least, worst = tl.min(keys, 1), tl.max(best, 1)
    tl.store(out + (i.to(tl.int64)[:, None] * tl.num_programs(1) + part) * k + slots, best, used)
    tl.store(sound + tl.program_id(0) * tl.num_programs(1) + part, 1 - tl.max(faults))


@triton.jit(do_not_specialize=["batches", "n", "m"])
def _all_slopes(
    p: tl.tensor,
    q: tl.tensor,
    upstream: tl.tensor,
    out: tl.tensor,
    batches: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    bins: tl.tensor,
    by_batch: tl.tensor,
    by_row: tl.tensor,
    by_column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    down, across = tl.cdiv(n, ROWS), tl.cdiv(bins, BINS)
    number, part = tl.program_id(0).to(tl.int64), tl.program_id(1)
    batch = number // down // across
    i = (number // across % down * ROWS + tl.arange(0, ROWS))[None, :, None]
    k = (number % across * BINS + tl.arange(0, BINS))[None, None, :]
    place, inside = (batch * n + i) * bins + k, (i < n) & (k < bins)
    own = tl.load(p + place, inside, other=0.0)
    sums = tl.zeros((COLUMNS, ROWS, BINS), tl.float32)
    for first in range(part * COLUMNS, m, tl.num_programs(1) * COLUMNS):
        j = (first + tl.arange(0, COLUMNS)).to(tl.int64)[:, None, None]
        other = tl.load(q + (batch * m + j) * bins + k, (j < m) & (k < bins), other=0.0)
        at = batch * by_batch + i * by_row + j * by_column
        sums += _slope(own, other) * tl.load(upstream + at, (i < n) & (j < m), other=0.0)
    start = part.to(tl.int64) * batches * n * bins
    tl.store(out + start + place, tl.sum(sums, 0, keep_dims=True), inside)


@triton.jit(do_not_specialize=["count", "candidates"])
def _listed(
    rows: tl.tensor,
    ends: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    candidates: tl.tensor,
    bins: tl.tensor,
    PAIRS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    item = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    pair, c, real = item // candidates, item % candidates, item < count
    a = (tl.load(ends + 2 * pair, real, other=0) * candidates + c) * bins
    b = (tl.load(ends + 2 * pair + 1, real, other=0) * candidates + c) * bins
    sums = tl.zeros((PAIRS, BINS), tl.float32)
    for first in range(0, bins, BINS):
        k = first + tl.arange(0, BINS)[None, :]
        inside = real[:, None] & (k < bins)
        p = tl.load(rows + a[:, None] + k, inside, other=0.0)
        sums += _terms(p, tl.load(rows + b[:, None] + k, inside, other=0.0))
    tl.store(out + item, tl.sum(sums, 1) * 0.5, real)


@triton.jit(do_not_specialize=["count", "n", "candidates"])
def _listed_slopes(
    rows: tl.tensor,
    ends: tl.tensor,
    incident: tl.tensor,
    offsets: tl.tensor,
    upstream: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    n: tl.tensor,
    candidates: tl.tensor,
    bins: tl.tensor,
    PAIRS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    item = tl.program_id(0).to(tl.int64)
    row, c = item // candidates, item % candidates
    k = tl.program_id(1) * BINS + tl.arange(0, BINS)
    own = tl.load(rows + item * bins + k, k < bins, other=0.0)
    stop = tl.load(offsets + row + 1, row + 1 < n, other=count)
    sums = tl.zeros((PAIRS, BINS), tl.float32)
    for first in range(tl.load(offsets + row), stop, PAIRS):
        places = first + tl.arange(0, PAIRS)
        real = places < stop
        pair = tl.load(incident + places, real, other=0)
        partner = tl.load(ends + 2 * pair) + tl.load(ends + 2 * pair + 1) - row
        at = ((partner * candidates + c) * bins)[:, None] + k[None, :]
        other = tl.load(rows + at, real[:, None] & (k < bins)[None, :], other=0.0)
        weight = tl.load(upstream + pair * candidates + c, real, other=0.0)
        sums += _slope(own[None, :], other) * weight[:, None]
    tl.store(out + item * bins + k, tl.sum(sums, 0), k < bins)
