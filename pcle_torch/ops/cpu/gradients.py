"""`block_histograms`, a row of pixels at a time."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu import lanes
from pcle_torch.ops.cpu.lanes import WIDTH, if_less, load, store
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined
from pcle_torch.ops.gradients import ARCTANGENT

_TINY, _EIGHTHS = float(np.finfo(np.float32).tiny), 8 / math.tau


def block_histograms(images: Tensor, masks: Tensor | None, block: int, bins: int) -> Any:
    batch, height, width = images.shape
    if bins not in (8, 16) or (masks is not None and masks.shape != images.shape):
        return NotImplemented
    rows, columns = -(-height // block), -(-width // block)
    out = torch.empty(batch, rows, columns, bins, dtype=torch.float32)
    pixels = array(images if images.dtype == torch.uint8 else images.float())
    inside = np.ones((1, 1, width), bool) if masks is None else array(masks)
    least = max(1, 2**16 // max(1, block * width))
    in_parts(
        _sum_rows, batch * rows, pixels, inside, block, _shares(bins), out.numpy(), least=least
    )
    return out


@cache
def _shares(bins: int) -> Array:
    """Row k is the histogram of a gradient that points at bin k. Two more rows wrap round."""
    distance = (np.arange(WIDTH) - np.arange(bins + 2)[:, None] + bins / 2) % bins - bins / 2
    return np.asarray(np.maximum(0, 1 - np.abs(distance) * 8 / bins), np.float32)


@compiled
def _sum_rows(
    images: Array, masks: Array, block: int, shares: Array, out: Array, start: int, stop: int
) -> None:
    _, rows, columns, bins = out.shape
    length = columns * block + WIDTH + 2
    lines = np.full((3, length), np.nan, np.float32)
    lower, upper = np.empty(length, np.float32), np.empty(length, np.float32)
    offsets, sums = np.empty(length, np.int32), np.empty(columns * WIDTH, np.float32)
    for item in range(start, stop):
        image, top = item // rows, item % rows * block
        if item == start or top == 0:
            _read_line(images, masks, image, top - 1, lines)
            _read_line(images, masks, image, top, lines)
        sums[:] = 0
        for y in range(top, min(top + block, images.shape[1])):
            _read_line(images, masks, image, y + 1, lines)
            above, here, below = (y - 1) % 3 * length, y % 3 * length, (y + 1) % 3 * length
            for x in range(0, columns * block, WIDTH):
                dx = load(lines, here + x + 2) - load(lines, here + x)
                dy = load(lines, below + x + 1) - load(lines, above + x + 1)
                magnitude, eighths = _polar(dx, dy)
                place = eighths * (bins / 8)
                whole = lanes.floor(place)
                store(offsets, x, whole * WIDTH)
                store(upper, x, magnitude * (place - whole))
                store(lower, x, magnitude * (1 - (place - whole)))
            for column in range(columns):
                first, second = load(sums, column * WIDTH), lanes.splat(0)
                for step in range(block):
                    pixel = np.uint64(column * block + step)  # spares the test for a negative index
                    first += load(shares, offsets[pixel]) * lower[pixel]
                    second += load(shares, offsets[pixel] + WIDTH) * upper[pixel]
                store(sums, column * WIDTH, first + second)
        lanes.store_narrowed(out, item * columns * bins, sums, columns, bins)


@inlined
def _read_line(images: Array, masks: Array, image: int, y: int, lines: Array) -> None:
    """Put row y in its place among three, one column in, with NaN outside the mask."""
    line = lines[y % 3, 1:]
    if not 0 <= y < images.shape[1]:
        line[:] = np.nan
        return
    pixels, inside = images[image, y], masks[image % len(masks), y % masks.shape[1]]
    for x in range(len(pixels)):
        value = np.float32(pixels[x])
        line[x] = value if inside[x] else np.float32(np.nan)


@inlined
def _polar(dx: Any, dy: Any) -> tuple[Any, Any]:
    """The length, and the direction in eighths of a turn from 0 to 8. Both are 0 if unusable."""
    square = dx * dx + dy * dy
    square = if_less(square, math.inf, square, 0)
    across, down = lanes.absolute(dx), lanes.absolute(dy)
    ratio = lanes.minimum(across, down) / lanes.maximum(across, down)
    series = lanes.splat(0)
    for term in ARCTANGENT:
        series = series * (ratio * ratio) + term * _EIGHTHS
    angle = series * ratio
    angle = if_less(across, down, 2 - angle, angle)
    angle = if_less(dx, 0, 4 - angle, angle)
    angle = if_less(dy, 0, 8 - angle, angle)
    return if_less(square, _TINY, 0, lanes.sqrt(square)), if_less(square, _TINY, 0, angle)
