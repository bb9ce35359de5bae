"""`block_histograms`. Each program gathers the pixels of its own blocks, so none is shared."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops.cuda.launching import kernel, launch
from pcle_torch.ops.gradients import ARCTANGENT

_SERIES = tl.constexpr(tuple(term * 8 / math.tau for term in ARCTANGENT))
_TERMS = tl.constexpr(len(ARCTANGENT))
_TINY = tl.constexpr(torch.finfo(torch.float32).tiny)
_HUGE = tl.constexpr(torch.finfo(torch.float32).max)


def block_histograms(images: Tensor, masks: Tensor | None, block: int, bins: int) -> Any:
    batch, height, width = images.shape
    if bins not in (8, 16) or (masks is not None and masks.shape != images.shape):
        return NotImplemented
    rows, columns = triton.cdiv(height, block), triton.cdiv(width, block)
    pixels = (images if images.dtype == torch.uint8 else images.float()).contiguous()
    inside = None if masks is None else masks.contiguous()
    out = pixels.new_empty(batch, rows, columns, bins, dtype=torch.float32)
    count, at_once = batch * rows * columns, 128
    sizes = count, height, width, rows, columns, block
    grid = (triton.cdiv(count, at_once),)
    launch(_histograms, grid, pixels, inside, out, *sizes, BINS=bins, BLOCKS=at_once)
    return out


@kernel
def _histograms(
    images: tl.tensor,
    masks: tl.tensor,
    out: tl.tensor,
    count: int,
    height: int,
    width: int,
    rows: int,
    columns: int,
    block: int,
    BINS: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    item = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)
    left = (item % columns).to(tl.int32) * block
    top = (item // columns % rows).to(tl.int32) * block
    corner = (item // columns // rows * height + top) * width + left
    bins = tl.arange(0, BINS)
    centres = bins.to(tl.float32) * (8.0 / BINS)
    sums = tl.zeros((BLOCKS, BINS), tl.float32)
    for down in range(block):
        for across in range(block):
            x, y, at = left + across, top + down, corner + down * width + across
            usable = (item < count) & (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)
            dx = _difference(images, masks, at, 1, usable)
            dy = _difference(images, masks, at, width, usable)
            magnitude, eighths = _polar(dx, dy)
            distance = tl.abs(eighths[:, None] - centres[None, :])
            share = tl.maximum(1 - tl.minimum(distance, 8 - distance), 0.0)
            sums += share * magnitude[:, None]
    tl.store(out + item[:, None] * BINS + bins[None, :], sums, mask=(item < count)[:, None])


@triton.jit
def _difference(
    images: tl.tensor, masks: tl.tensor, at: tl.tensor, stride: tl.tensor, usable: tl.tensor
) -> tl.tensor:
    """The pixel after less the one before, or NaN."""
    after = tl.load(images + at + stride, mask=usable, other=0).to(tl.float32)
    before = tl.load(images + at - stride, mask=usable, other=0).to(tl.float32)
    if masks is not None:
        ahead = tl.load(masks + at + stride, mask=usable, other=0)
        behind = tl.load(masks + at - stride, mask=usable, other=0)
        usable = (ahead != 0) & (behind != 0)
    return tl.where(usable, after - before, float("nan"))


@triton.jit
def _polar(dx: tl.tensor, dy: tl.tensor) -> tl.tensor:
    """The length, and the direction in eighths of a turn from 0 to 8. Both are 0 if unusable."""
    square = dx * dx + dy * dy
    usable = (square >= _TINY) & (square <= _HUGE)
    across, down = tl.where(usable, tl.abs(dx), 1.0), tl.where(usable, tl.abs(dy), 0.0)
    ratio = tl.minimum(across, down) / tl.maximum(across, down)
    series = tl.zeros_like(ratio)
    for term in tl.static_range(_TERMS):
        series = series * (ratio * ratio) + _SERIES[term]
    angle = series * ratio
    angle = tl.where(across < down, 2 - angle, angle)
    angle = tl.where(dx < 0, 4 - angle, angle)
    angle = tl.where(dy < 0, 8 - angle, angle)
    return tl.sqrt(tl.where(usable, square, 0.0)), angle
