"""`sift_descriptors` in one launch: each of a descriptor's 128 numbers gathers its own bins."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops.cuda.angles import cos_sin
from pcle_torch.ops.cuda.launching import kernel, launch
from pcle_torch.ops.sift import CLIP, LENGTH, WINDOW_SIGMA, can_index

_CLIP, _FALLOFF = tl.constexpr(CLIP), tl.constexpr(-0.5 / WINDOW_SIGMA**2)
_TAU, _HUGE = tl.constexpr(math.tau), tl.constexpr(torch.finfo(torch.float32).max)


def sift_descriptors(
    maps: Tensor, positions: Tensor, valid: Tensor, around: Tensor | None, block: int, cell: float
) -> Any:
    if not can_index(maps, positions, valid, around):
        return NotImplemented
    _, rows, columns, bins = maps.shape
    out, at_once = maps.new_empty(*valid.shape, LENGTH), 4
    launch(
        _describe,
        (triton.cdiv(valid.numel(), at_once),),
        *(maps.contiguous(), positions.contiguous(), valid.contiguous()),
        None if around is None else around.contiguous(),
        *(out, valid.numel(), len(positions), rows, columns, block, float(cell)),
        BINS=bins,
        ITEMS=at_once,
    )
    return out


@kernel
def _describe(
    maps: tl.tensor,
    positions: tl.tensor,
    valid: tl.tensor,
    around: tl.tensor,
    out: tl.tensor,
    count: int,
    points: int,
    rows: int,
    columns: int,
    block: int,
    cell: float,
    BINS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[:, None]
    keep = tl.load(valid + item, mask=item < count, other=0) != 0
    number = tl.arange(0, 128)[None, :]
    u, v = (number // 8 % 4).to(tl.float32) - 1.5, (number // 32).to(tl.float32) - 1.5
    if around is None:
        across, down = u, v
    else:
        turn = _peak(around + item * BINS, keep)
        cos, sin = cos_sin(turn * (_TAU / BINS))
        across, down = u * cos - v * sin, u * sin + v * cos
    left, right = _split(positions + item % points * 2, block, across * cell, columns)
    top, low = _split(positions + item % points * 2 + 1, block, down * cell, rows)
    corner = maps + ((item // points * rows + top) * columns + left) * BINS
    if around is None:
        raw = _look_up(corner + number % 8, columns * BINS, BINS, right, low, keep)
    else:
        below = tl.floor(turn)
        first = below.to(tl.int32) + 2 * (number % 8)
        raw = _look_up(corner + (first & 15), columns * BINS, BINS, right, low, keep)
        after = _look_up(corner + ((first + 1) & 15), columns * BINS, BINS, right, low, keep)
        raw += (after - raw) * (turn - below)
    clipped = tl.minimum(_unit(raw * tl.exp((u * u + v * v) * _FALLOFF)), _CLIP)
    tl.store(out + item * 128 + number, _unit(clipped), mask=item < count)


@triton.jit
def _peak(histogram: tl.tensor, keep: tl.tensor) -> tl.tensor:
    values = tl.load(histogram + tl.arange(0, 16)[None, :], mask=keep, other=0.0)
    peak, index = tl.max(values, 1, keep_dims=True), tl.argmax(values, 1, keep_dims=True)
    before = tl.load(histogram + ((index - 1) & 15), mask=keep, other=0.0)
    after = tl.load(histogram + ((index + 1) & 15), mask=keep, other=0.0)
    curvature = (peak - before) + (peak - after)
    shift = (after - before) / (2 * tl.where(curvature > 0, curvature, 1.0))
    return tl.where(tl.abs(shift) <= 1, index + shift, 0.0)


@triton.jit
def _split(
    position: tl.tensor, block: tl.tensor, offsets: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """The block before each cell's centre along one axis, and how far past it the centre is."""
    pixel = tl.load(position).to(tl.int32)
    places = offsets + (pixel % block - (block - 1) * 0.5) / block
    below = tl.floor(places)
    whole = tl.minimum(tl.maximum(pixel // block + below.to(tl.int32), 0), length - 2)
    return whole, places - below


@triton.jit
def _look_up(
    at: tl.tensor,
    line: tl.tensor,
    bins: tl.tensor,
    right: tl.tensor,
    low: tl.tensor,
    keep: tl.tensor,
) -> tl.tensor:
    upper = tl.load(at, mask=keep, other=0.0)
    upper += (tl.load(at + bins, mask=keep, other=0.0) - upper) * right
    lower = tl.load(at + line, mask=keep, other=0.0)
    lower += (tl.load(at + line + bins, mask=keep, other=0.0) - lower) * right
    return upper + (lower - upper) * low


@triton.jit
def _unit(rows: tl.tensor) -> tl.tensor:
    square = tl.sum(rows * rows, 1, keep_dims=True)
    usable = (square > 0) & (square <= _HUGE)
    return tl.where(usable, rows / tl.sqrt_rn(tl.where(usable, square, 1.0)), 0.0)
