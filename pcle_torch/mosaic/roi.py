"""The region of interest of Gu et al. 2016: the largest upright rectangle inside the mask."""

import math

import numpy as np
import torch
from torch import Tensor

from pcle_torch.mosaic.image import Mosaic

EXACT_PIXELS = 1 << 21
"""Larger masks are searched in blocks, which gives up less than a block on each side."""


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


def region_of_interest(mosaic: Mosaic) -> Mosaic:
    box = rectangle_inside(mosaic.mask)
    return Mosaic(mosaic.image[box].contiguous(), mosaic.mask[box].contiguous())
