"""What fits inside a mask: the discs of a grid, and the largest upright rectangle."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op

EXACT_PIXELS = 1 << 21
"""Larger masks are searched in blocks, which gives up less than a block on each side."""


def disc_centres(length: int, radius: int, step: int) -> range:
    """The centres, along one axis, of the discs that fit into `length` pixels."""
    return range(radius, length - radius, step)


def _examples() -> Iterator[tuple[Any, ...]]:
    masks = torch.rand(2, 21, 299, generator=torch.Generator().manual_seed(0)) > 0.01
    yield masks, 5, 3
    yield masks[:1].mT, 2, 1
    yield masks[:, :, :21], 10, 4


@op(_examples)
def discs_inside(masks: Tensor, radius: int, step: int) -> Tensor:
    """Whether each grid point's disc, dx² + dy² ≤ radius², is inside: (B, H, W) → (B, N) bool.

    This is an exact erosion, made only at the grid points: no row of a disc may hold a hole.
    """
    ys, xs = (disc_centres(length, radius, step) for length in masks.shape[1:])
    holes_before = F.pad((~masks).cumsum(2, dtype=torch.int32), (1, 0))
    inside = masks.new_ones(len(masks), len(ys), len(xs))
    for dy in range(-radius, radius + 1):
        half = math.isqrt(radius**2 - dy**2)
        rows = holes_before[:, ys.start + dy : ys.stop + dy : step]
        left = rows[:, :, xs.start - half : xs.stop - half : step]
        right = rows[:, :, xs.start + half + 1 : xs.stop + half + 1 : step]
        inside &= left == right
    return inside.flatten(1)


def largest_rectangles(masks: Tensor) -> Tensor:
    """(B, H, W) bool → (B, 4): top, bottom, left and right, as the bounds of slices.

    It works on the CPU, where finished mosaics are kept and where slices are needed.
    """
    masks = masks.cpu()
    _, height, width = masks.shape
    rows = torch.arange(1, height + 1, dtype=torch.int32)[:, None]
    columns = torch.arange(1, width + 1, dtype=torch.int32)
    # Each pixel is the foot of a column of tissue, which is widened as far as all its rows allow.
    top = _running_maximum(rows * ~masks, 1)
    base = top * (width + 1)  # restarts the running maximum below every hole

    def inset(inside: Tensor, base: Tensor) -> Tensor:
        per_row = _running_maximum(columns * ~inside, 2) * inside
        return _running_maximum(per_row + base, 1) - base

    left, right = inset(masks, base), width - inset(masks.flip(2), base.flip(2)).flip(2)
    best = ((rows - top) * (right - left)).flatten(1).argmax(1, keepdim=True)
    top, left, right = (bound.flatten(1).gather(1, best) for bound in (top, left, right))
    return torch.cat([top, best // width + 1, left, right], 1)


def _running_maximum(values: Tensor, dim: int) -> Tensor:
    """NumPy's is many times faster than torch's, which also finds indices."""
    return torch.from_numpy(np.maximum.accumulate(values.numpy(), dim))


def rectangle_inside(mask: Tensor) -> tuple[slice, slice]:
    """The rows and columns of the largest rectangle in a mask (H, W); all, if it is empty."""
    block = min(math.ceil(math.sqrt(mask.numel() / EXACT_PIXELS)), *mask.shape)
    if block > 1:
        mask = mask.view(torch.uint8).unfold(0, block, block).amin(2)
        mask = mask.unfold(1, block, block).amin(2).bool()
    top, bottom, left, right = (largest_rectangles(mask[None])[0] * block).tolist()
    if top == bottom:
        return slice(0, None), slice(0, None)
    return slice(top, bottom), slice(left, right)
