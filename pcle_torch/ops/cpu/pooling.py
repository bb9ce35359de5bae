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
    if channels not in (WIDTH // 2, WIDTH) or columns * channels < WIDTH:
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
    for item in range(start, stop):
        image, y = item // len(ys), ys[item % len(ys)]
        top, phase = y // block - taps // 2, y % block
        first, last = max(0, -top), min(taps, rows - top)
        for place in range(0, length, WIDTH):
            at = min(place, length - WIDTH)
            source = (image * rows + top) * length + at
            store(line, at, _weighted(maps, source, length, weights, phase, first, last))
        for column in range(len(xs)):
            left, phase = lefts[column], phases[column]
            first, last = max(0, -left), min(taps, columns - left)
            total = _weighted(line, left * channels, channels, weights, phase, first, last)
            store(sums, column * WIDTH, total)
        lanes.store_narrowed(out, item * len(xs) * channels, sums, len(xs), channels)


@inlined
def _weighted(
    values: Array, offset: int, stride: int, weights: Array, phase: int, first: int, last: int
) -> Any:
    total = lanes.splat(0)
    for tap in range(first, last):
        total += load(values, offset + tap * stride) * weights[np.uint64(phase), np.uint64(tap)]
    return total
