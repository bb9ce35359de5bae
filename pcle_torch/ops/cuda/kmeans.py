"""The steps of k-means in Triton. Sums are of whole numbers, so atomics add them in any order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops.cuda.launching import launch
from pcle_torch.ops.kmeans import DRAW_BITS, check_seeding, check_step

ROWS, WORDS, DEPTH, SCAN = (tl.constexpr(size) for size in (64, 64, 32, 1024))
FARTHEST, DRAW_RANGE = tl.constexpr(2**31 - 1), tl.constexpr(2**DRAW_BITS)


def reassign(points: Tensor, centres: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
    check_step(points, centres, previous)
    (size, length), count = points.shape, len(centres)
    labels = previous.new_empty(size)
    change = points.new_zeros(count, length + 1, dtype=torch.int64)
    given = points.contiguous(), centres.contiguous(), previous.contiguous()
    grid = (triton.cdiv(size, ROWS.value),)
    launch(_reassign, grid, *given, labels, change, size, count, length, num_warps=8, num_stages=2)
    return labels, change


def seed_rows(pool: Tensor, draws: Tensor) -> Tensor:
    """One launch a centre: each program weighs its own rows against one trial."""
    check_seeding(pool, draws)
    (size, length), (steps, trials) = pool.shape, draws.shape
    pool, draws, blocks = pool.contiguous(), draws.contiguous(), triton.cdiv(size, ROWS.value)
    outcomes = pool.new_empty(2, trials, size, dtype=torch.int32)  # steps take the two in turn
    sums = draws.new_empty(2, trials, blocks)
    tried, left = draws.new_zeros(2, steps + 1, trials)
    for step in range(steps + 1):
        state = outcomes, sums, tried, left
        launch(_try, (blocks, trials), pool, draws, *state, step, size, length, trials, blocks)
    return torch.gather(tried, 1, left.argmin(1, keepdim=True))[:, 0]


@triton.jit
def _bytes(values: tl.tensor) -> tuple[tl.tensor, ...]:
    """The int8 parts of 256·high + low, which tensor cores multiply exactly."""
    high = (values + 128) >> 8
    return high.to(tl.int8), (values - (high << 8)).to(tl.int8)


@triton.jit(do_not_specialize=["size", "count"])
def _reassign(
    points: tl.tensor,
    centres: tl.tensor,
    previous: tl.tensor,
    labels: tl.tensor,
    change: tl.tensor,
    size: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    real = rows < size
    least, nearest = tl.full((ROWS,), FARTHEST, tl.int32), tl.zeros((ROWS,), tl.int32)
    for first in range(0, count, WORDS):
        words = first + tl.arange(0, WORDS)
        highs = tl.zeros((ROWS, WORDS), tl.int32)
        mixed = tl.zeros((ROWS, WORDS), tl.int32)
        lows = tl.zeros((ROWS, WORDS), tl.int32)
        squares = tl.zeros((DEPTH, WORDS), tl.int32)
        for start in range(0, length, DEPTH):
            d = start + tl.arange(0, DEPTH)
            inside = real[:, None] & (d < length)[None, :]
            x = tl.load(points + rows[:, None] * length + d[None, :], inside, 0).to(tl.int32)
            known = (d < length)[:, None] & (words < count)[None, :]
            c = tl.load(centres + words[None, :] * length + d[:, None], known, 0).to(tl.int32)
            squares += c * c
            x_high, x_low = _bytes(x)
            c_high, c_low = _bytes(c)
            highs = tl.dot(x_high, c_high, highs, out_dtype=tl.int32)
            mixed = tl.dot(x_high, c_low, mixed, out_dtype=tl.int32)
            mixed = tl.dot(x_low, c_high, mixed, out_dtype=tl.int32)
            lows = tl.dot(x_low, c_low, lows, out_dtype=tl.int32)
        scores = tl.sum(squares, 0)[None, :] - 2 * ((highs << 16) + (mixed << 8) + lows)
        scores = tl.where((words < count)[None, :], scores, FARTHEST)
        best, where = tl.min(scores, 1, return_indices=True)
        nearest = tl.where(best < least, first + where, nearest)
        least = tl.minimum(best, least)
    tl.store(labels + rows, nearest, real)
    old = tl.load(previous + rows, real, -1)
    joins = real & (old != nearest)
    leaves = joins & (old >= 0) & (old < count)
    for start in range(0, length + 1, DEPTH):  # the last column counts
        d = start + tl.arange(0, DEPTH)
        inside = joins[:, None] & (d < length)[None, :]
        moved = tl.load(points + rows[:, None] * length + d[None, :], inside, 1).to(tl.int64)
        columns, within = change + d[None, :], (d <= length)[None, :]
        new_row, old_row = nearest[:, None] * (length + 1), old[:, None] * (length + 1)
        tl.atomic_add(columns + new_row, moved, joins[:, None] & within, sem="relaxed")
        tl.atomic_add(columns + old_row, -moved, leaves[:, None] & within, sem="relaxed")


@triton.jit
def _draw(
    closest: tl.tensor, sums: tl.tensor, mark: tl.tensor, size: tl.tensor, blocks: tl.tensor
) -> tl.tensor:
    """The first row at which the running sum of `closest` passes `mark`, or else the last."""
    block, below, total = 0, tl.zeros((), tl.int64), tl.zeros((), tl.int64)
    for start in range(0, blocks, SCAN):
        places = start + tl.arange(0, SCAN)
        values = tl.load(sums + places, places < blocks, 0)
        passed = (total + tl.cumsum(values, 0) <= mark) & (places < blocks)
        block += tl.sum(passed.to(tl.int32))
        below += tl.sum(tl.where(passed, values, 0))
        total += tl.sum(values)
    rows = block * ROWS + tl.arange(0, ROWS)
    mass = below + tl.cumsum(tl.load(closest + rows, rows < size, 0).to(tl.int64), 0)
    return tl.minimum(block * ROWS + tl.sum((mass <= mark).to(tl.int32)), size - 1)


@triton.jit(do_not_specialize=["step", "size", "trials", "blocks"])
def _try(
    pool: tl.tensor,
    draws: tl.tensor,
    outcomes: tl.tensor,
    sums: tl.tensor,
    tried: tl.tensor,
    left: tl.tensor,
    step: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    trials: tl.tensor,
    blocks: tl.tensor,
) -> None:
    block, trial = tl.program_id(0), tl.program_id(1)
    rows = block * ROWS + tl.arange(0, ROWS)
    row, closest = tl.zeros((), tl.int32), tl.full((ROWS,), FARTHEST, tl.int32)
    if step > 0:
        winner, least = 0, tl.load(left + (step - 1) * trials)
        for other in range(1, trials):
            value = tl.load(left + (step - 1) * trials + other)
            winner = tl.where(value < least, other, winner)
            least = tl.minimum(value, least)
        last = (step - 1) % 2 * trials + winner
        share = tl.load(draws + (step - 1) * trials + trial).to(tl.float64) / DRAW_RANGE
        mark = (share * least.to(tl.float64)).to(tl.int64)
        row = _draw(outcomes + last * size, sums + last * blocks, mark, size, blocks)
        closest = tl.load(outcomes + last * size + rows, rows < size, 0)
    squares = tl.zeros((ROWS, DEPTH), tl.int32)
    for start in range(0, length, DEPTH):
        d = start + tl.arange(0, DEPTH)
        inside = (rows < size)[:, None] & (d < length)[None, :]
        x = tl.load(pool + rows.to(tl.int64)[:, None] * length + d[None, :], inside, 0)
        y = tl.load(pool + row.to(tl.int64) * length + d, d < length, 0)
        gaps = x.to(tl.int32) - y.to(tl.int32)[None, :]
        squares += gaps * gaps
    outcome = tl.where(rows < size, tl.minimum(tl.sum(squares, 1), closest), 0)
    own, total = step % 2 * trials + trial, tl.sum(outcome.to(tl.int64))
    tl.store(outcomes + own * size + rows, outcome, rows < size)
    tl.store(sums + own * blocks + block, total)
    tl.atomic_add(left + step * trials + trial, total, sem="relaxed")
    tl.store(tried + step * trials + trial, row.to(tl.int64), block == 0)
