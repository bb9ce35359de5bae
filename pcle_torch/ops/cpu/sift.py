"""`sift_descriptors`, a descriptor at a time, with one of its sixteen cells in each lane."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu import lanes
from pcle_torch.ops.cpu.lanes import WIDTH, load, store
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined
from pcle_torch.ops.sift import BINS, CELLS, CLIP, FINE_BINS, LENGTH, WINDOW_SIGMA, can_index

_V, _U = np.indices((CELLS, CELLS), np.float32).reshape(2, -1) - (CELLS - 1) / 2
_WINDOW = np.exp((_U**2 + _V**2) / (-2 * WINDOW_SIGMA**2))


def sift_descriptors(
    maps: Tensor, positions: Tensor, valid: Tensor, around: Tensor | None, block: int, cell: float
) -> Any:
    if not can_index(maps, positions, valid, around):
        return NotImplemented
    wide = torch.empty(*valid.shape, 0, dtype=torch.float32) if around is None else around
    out = torch.empty(*valid.shape, LENGTH, dtype=torch.float32)
    given = map(array, (maps, positions, valid, wide))
    in_parts(_describe, valid.numel(), *given, block, np.float32(cell), out.numpy(), least=512)
    return out


@compiled
def _describe(
    maps: Array,
    positions: Array,
    valid: Array,
    around: Array,
    block: int,
    cell: float,
    out: Array,
    start: int,
    stop: int,
) -> None:
    _, rows, columns, bins = maps.shape
    lefts, tops = np.empty(WIDTH, np.int32), np.empty(WIDTH, np.int32)
    rights, lows = np.empty(WIDTH, np.float32), np.empty(WIDTH, np.float32)
    cells, raw = np.empty((WIDTH, WIDTH), np.float32), np.empty((WIDTH, BINS), np.float32)
    for item in range(start, stop):
        image, n = divmod(item, len(positions))
        if not valid[image, n]:
            _store_scaled(raw, 0, out, item * LENGTH)
            continue
        turn = _peak(around[image, n]) if bins == FINE_BINS else np.float32(0)
        angle = turn * np.float32(math.tau / FINE_BINS)
        cos, sin, u, v = cell * np.cos(angle), cell * np.sin(angle), load(_U, 0), load(_V, 0)
        _split(positions[n, 0], block, u * cos - v * sin, columns, lefts, rights)
        _split(positions[n, 1], block, u * sin + v * cos, rows, tops, lows)

        for c in range(WIDTH):
            at = ((image * rows + tops[c]) * columns + lefts[c]) * bins
            left = _blend(load(maps, at), load(maps, at + columns * bins), lows[c])
            if bins == FINE_BINS:
                right = _blend(
                    load(maps, at + bins), load(maps, at + (columns + 1) * bins), lows[c]
                )
                left = _blend(left, right, rights[c])
            store(cells, c * WIDTH, left * _WINDOW[c])
        if bins == FINE_BINS:
            below = np.floor(turn)
            for k in range(BINS):
                low, high = (int(below) + 2 * k) & 15, (int(below) + 2 * k + 1) & 15
                for c in range(WIDTH):
                    raw[c, k] = _blend(cells[c, low], cells[c, high], turn - below)
        else:  # the lanes hold two blocks of 8 bins, side by side
            for c in range(WIDTH):
                for k in range(BINS):
                    raw[c, k] = _blend(cells[c, k], cells[c, BINS + k], rights[c])

        scale = _inverse_length(raw)
        for part in range(0, LENGTH, WIDTH):
            store(raw, part, lanes.minimum(load(raw, part) * scale, CLIP))
        _store_scaled(raw, _inverse_length(raw) if scale else 0, out, item * LENGTH)


@inlined
def _peak(histogram: Array) -> Any:
    index = 0
    for k in range(1, FINE_BINS):
        index = k if histogram[k] > histogram[index] else index
    peak, before, after = histogram[index], histogram[(index - 1) & 15], histogram[(index + 1) & 15]
    curvature = (peak - before) + (peak - after)
    shift = (after - before) / (curvature + curvature) if curvature > 0 else np.float32(0)
    return np.float32(index) + shift if np.isfinite(shift) else np.float32(0)


@inlined
def _split(pixel: int, block: int, offsets: Any, length: int, whole: Array, part: Array) -> None:
    """The block before each cell's centre along one axis, and how far past it the centre is."""
    places = offsets + (pixel % block - (block - 1) / 2) / block
    below = lanes.floor(places)
    store(whole, 0, lanes.minimum(lanes.maximum(below + pixel // block, 0), length - 2))
    store(part, 0, places - below)


@inlined
def _blend(first: Any, second: Any, share: Any) -> Any:
    return first + (second - first) * share


@inlined
def _inverse_length(raw: Array) -> Any:
    squares = lanes.splat(0)
    for part in range(0, LENGTH, WIDTH):
        squares += load(raw, part) * load(raw, part)
    length = np.sqrt(lanes.total(squares))
    return np.float32(1) / length if 0 < length < np.inf else np.float32(0)


@inlined
def _store_scaled(raw: Array, scale: Any, out: Array, offset: int) -> None:
    for part in range(0, LENGTH, WIDTH):
        store(out, offset + part, load(raw, part) * scale if scale else lanes.splat(0))
