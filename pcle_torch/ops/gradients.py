"""Histograms of gradient direction over small square blocks of pixels."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op
from pcle_torch.ops.precision import floating

ARCTANGENT = (
    *(0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393),
    *(-0.1420889944, 0.1999355085, -0.3333314528, 1.0),
)
"""The kernels' arctan(t)/t on [0, 1], in falling powers of t² (Abramowitz and Stegun, 4.4.49)."""


def _examples() -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    levels = torch.randint(256, (2, 23, 37), generator=generator).byte()
    masks = torch.rand(levels.shape, generator=generator) > 0.1
    spoiled = torch.randn(1, 19, 17, generator=generator)
    spoiled[0, 4, 4], spoiled[0, 9, 2], spoiled[0, 12:] = math.nan, math.inf, 0
    yield levels, masks, 3, 16
    yield levels // 100, None, 6, 8  # gradients that are zero, or lie on an axis
    yield levels.mT / 255, masks.mT, 2, 8
    yield spoiled, None, 1, 16


@op(_examples)
def block_histograms(images: Tensor, masks: Tensor | None, block: int, bins: int) -> Tensor:
    """Sum gradient magnitude by direction: (B, H, W) → (B, ⌈H/block⌉, ⌈W/block⌉, bins).

    Gradients are central differences; one that needs a pixel outside the bool `masks` or the
    image, or a pixel that is not finite, counts for nothing. Bin k of 8 or 16 points k / bins of a
    turn from +x towards +y. Its share of a gradient falls linearly to 0 at 45° from there.
    """
    batch, height, width = images.shape
    rows, columns = -(-height // block), -(-width // block)
    pixels = images.to(floating(images))
    if masks is not None:
        pixels = pixels.where(masks, math.nan)
    frame = 1, columns * block - width + 1, 1, rows * block - height + 1
    pixels = F.pad(pixels, frame, value=math.nan)
    dx, dy = pixels[:, 1:-1, 2:] - pixels[:, 1:-1, :-2], pixels[:, 2:, 1:-1] - pixels[:, :-2, 1:-1]
    square = (dx * dx + dy * dy).detach()
    usable = square.isfinite() & (square >= torch.finfo(square.dtype).tiny)
    dx, dy = dx.where(usable, 1), dy.where(usable, 0)  # where every slope is finite
    magnitude, place = torch.hypot(dx, dy) * usable, torch.atan2(dy, dx) * (bins / math.tau)

    below = place.detach().floor()
    first_bin = torch.arange(columns * block, device=images.device) // block * bins
    sums = magnitude.new_zeros(batch, rows, columns * bins)
    for nearby, share in (below, 1 + below - place), (below + 1, place - below):
        index, amount = first_bin + nearby.long() % bins, share * magnitude
        by_block_row = batch, rows, columns * block**2
        sums = sums.scatter_add(2, index.reshape(by_block_row), amount.reshape(by_block_row))
    sums = sums.view(batch, rows, columns, bins)
    if bins == 8:
        return sums
    return sums + (sums.roll(1, 3) + sums.roll(-1, 3)) / 2
