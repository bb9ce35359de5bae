"""`discs_inside`, by striking out the discs that each run of holes touches."""

import math

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu import lanes
from pcle_torch.ops.cpu.lanes import WIDTH, load
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined
from pcle_torch.ops.masks import disc_centres


def discs_inside(masks: Tensor, radius: int, step: int) -> Tensor:
    ys, xs = (disc_centres(length, radius, step) for length in masks.shape[1:])
    out = torch.ones(len(masks), len(ys), len(xs), dtype=torch.bool)
    halves = np.array([math.isqrt(radius**2 - dy**2) for dy in range(-radius, radius + 1)])
    least = math.ceil(2**20 / math.prod(masks.shape[1:]))
    in_parts(_strike_out, len(masks), array(masks), halves, step, out.numpy(), least=least)
    return out.flatten(1)


@compiled
def _strike_out(masks: Array, halves: Array, step: int, out: Array, start: int, stop: int) -> None:
    """`halves` are the half widths of a disc's rows."""
    (_, height, width), (_, rows, columns) = masks.shape, out.shape
    radius = len(halves) // 2
    for image in range(start, stop):
        for y in range(height):
            line = masks[image, y]
            begin = _next(line, 0, False)
            while begin < width:
                end = _next(line, begin, True)
                for row in range(max(0, -((2 * radius - y) // step)), min(rows, y // step + 1)):
                    half = halves[y - row * step]
                    first = max(0, -((radius + half - begin) // step))
                    for column in range(first, min(columns, (end - 1 + half - radius) // step + 1)):
                        out[image, row, column] = False
                begin = _next(line, end, False)


@inlined
def _next(line: Array, x: int, value: bool) -> int:
    """The first place from x on that holds `value`, or the line's length."""
    if value:
        while x + WIDTH <= len(line) and lanes.largest(load(line, x)) == 0:
            x += WIDTH
    else:
        while x + WIDTH <= len(line) and lanes.smallest(load(line, x)) > 0:
            x += WIDTH
    while x < len(line) and line[x] != value:
        x += 1
    return x
