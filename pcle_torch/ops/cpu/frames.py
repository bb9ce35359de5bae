"""See `ops/frames.py`. The loops serve 8-bit and 16-bit frames, which they never copy."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts

WHOLE = (torch.uint8, torch.uint16)


def reduce_frames(frames: Tensor, cell: int) -> Any:
    if frames.dtype not in WHOLE or frames.ndim != 3 or not 0 < cell <= min(frames.shape[1:]):
        return NotImplemented
    count, height, width = frames.shape
    cells = torch.empty(count, height // cell, width // cell, dtype=torch.float32)
    taps = _triangles(height // cell, cell), _triangles(width // cell, cell)
    in_parts(_reduce, count, array(frames), *taps, cells.numpy())
    return cells


def _triangles(count: int, cell: int) -> Array:
    """(2·cell, count): the weights of each cell's pixels, from `cell // 2` before its own."""
    offsets = np.arange(2 * cell)[:, None] - cell // 2
    pixels = offsets + cell * np.arange(count)
    taps = (1 - abs(offsets + 0.5 - cell / 2) / cell) * (pixels >= 0) * (pixels < count * cell)
    return np.asarray(taps / taps.sum(0), np.float32)


@compiled
def _reduce(frames: Array, down: Array, across: Array, cells: Array, start: int, stop: int) -> None:
    cell, height, width = len(down) // 2, cells.shape[1], cells.shape[2]
    top, left = frames.shape[1] % cell // 2, frames.shape[2] % cell // 2
    padded = np.zeros((width + 2) * cell, np.float32)
    line = padded[cell // 2 : cell // 2 + width * cell]
    for frame in range(start, stop):
        for y in range(height):
            line[:] = 0
            for tap in range(2 * cell):
                weight = down[tap, y]
                if weight > 0:
                    row = frames[frame, top + y * cell + tap - cell // 2][left:]
                    for x in range(len(line)):
                        line[x] += weight * np.float32(row[x])
            out = cells[frame, y]
            out[:] = 0
            for tap in range(2 * cell):
                taps, pixels = across[tap], padded[tap::cell]
                for x in range(width):
                    out[x] += taps[x] * pixels[x]


def add_frames(frames: Tensor, weights: Tensor) -> Any:
    if frames.dtype not in WHOLE or frames.ndim != 3 or weights.shape != frames.shape[:1]:
        return NotImplemented
    total = weights.new_zeros(frames.shape[1:])
    in_parts(_add, len(total), array(frames), array(weights), total.numpy(), least=64)
    return total


@compiled
def _add(frames: Array, weights: Array, total: Array, start: int, stop: int) -> None:
    for y in range(start, stop):
        line = total[y]
        for frame in range(len(frames)):
            row, weight = frames[frame, y], weights[frame]
            for x in range(len(line)):
                line[x] += weight * np.float32(row[x])
