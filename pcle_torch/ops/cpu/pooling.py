"""`gaussian_pool`, a row of the result at a time: down the columns, then along that one line."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu import lanes
from pcle_torch.ops.cpu.lanes import WIDTH, load, store
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined


def gaussian_pool(maps: Tensor, ys: range, xs: range, block: int, sigma: float, reach: int) -> Any:
    batch, _, columns, channels = maps.shape
    if channels not in (WIDTH // 2, WIDTH) or columns * channels < WIDTH or xs.step < 0:
        return NotImplemented
    out = torch.empty(batch, len(ys), len(xs), channels, dtype=torch.float32)
    distance = np.arange(-reach, reach + 1) * block - np.arange(block)[:, None] + (block - 1) / 2
    weights = np.exp(-0.5 * (distance / (block * sigma)) ** 2).astype(np.float32)
    grid = np.array(ys, np.int64), np.array(xs, np.int64)
    least = math.ceil(2**16 / (columns * (2 * reach + 1)))
    in_parts(_pool_rows, batch * len(ys), array(maps), *grid, weights, out.numpy(), least=least)
    return out


@compiled
def _pool_rows(
    maps: Array, ys: Array, xs: Array, weights: Array, out: Array, start: int, stop: int
) -> None:
    """`weights` (block, taps) has a row for each place of a centre in its block."""
    _, rows, columns, channels = maps.shape
    (block, taps), length = weights.shape, columns * channels
    line, sums = np.zeros(length + WIDTH, np.float32), np.empty(len(xs) * WIDTH, np.float32)
    lefts, phases = xs // block - taps // 2, xs % block
    # Centres that are whole blocks apart share their weights.
    pace = lefts[1] - lefts[0] if len(xs) > 1 and phases[0] == phases[1] else 0
    for item in range(start, stop):
        image, y = item // len(ys), ys[item % len(ys)]
        top, phase = y // block - taps // 2, y % block
        first, last = max(0, -top), max(0, min(taps, rows - top))
        source, own = (image * rows + top) * length, weights[phase]
        for at in range(0, length - 4 * WIDTH + 1, 4 * WIDTH):
            _store_four(line, at, maps, source + at, WIDTH, length, own[first:last], first)
        for place in range(length - length % (4 * WIDTH), length, WIDTH):
            at = min(place, length - WIDTH)
            store(line, at, _weighted(maps, source + at, length, own, first, last))
        column = 0
        while column < len(xs):
            left, own, at = lefts[column], weights[phases[column]], column * WIDTH
            if pace and column + 4 <= len(xs) and 0 <= left <= columns - taps - 3 * pace:
                _store_four(sums, at, line, left * channels, pace * channels, channels, own, 0)
                column += 4
            else:
                first, last = max(0, -left), min(taps, columns - left)
                store(sums, at, _weighted(line, left * channels, channels, own, first, last))
                column += 1
        lanes.store_narrowed(out, item * len(xs) * channels, sums, len(xs), channels)


@inlined
def _weighted(values: Array, at: int, stride: int, weights: Array, first: int, last: int) -> Any:
    total = lanes.splat(0)
    for tap in range(first, last):
        total += load(values, at + tap * stride) * weights[np.uint64(tap)]
    return total


@inlined
def _store_four(
    out: Array, to: int, values: Array, at: int, gap: int, stride: int, weights: Array, first: int
) -> None:
    """`_weighted` at four places that are `gap` apart, so that no sum waits for its last term."""
    a = b = c = d = lanes.splat(0)
    for tap in range(len(weights)):
        place, weight = at + (first + tap) * stride, weights[tap]
        a += load(values, place) * weight
        b += load(values, place + gap) * weight
        c += load(values, place + 2 * gap) * weight
        d += load(values, place + 3 * gap) * weight
    store(out, to, a)
    store(out, to + WIDTH, b)
    store(out, to + 2 * WIDTH, c)
    store(out, to + 3 * WIDTH, d)
