"""See `ops/painting.py`. Each program takes a tile of 8 × 64 pixels, which is a row of blocks."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops import painting as plain
from pcle_torch.ops.cuda.launching import launch

BLOCK, FEATHER, ACROSS = tl.constexpr(plain.BLOCK), tl.constexpr(plain.FEATHER), tl.constexpr(64)


def _tiles(height: int, width: int) -> tuple[int, int]:
    return triton.cdiv(height, BLOCK.value), triton.cdiv(width, ACROSS.value)


def warp(
    image: Tensor, priority: Tensor, shape: tuple[int, int], left: float, top: float, angle: float
) -> Any:
    if image.shape != priority.shape or max(image.numel(), math.prod(shape)) >= 2**30:
        return NotImplemented
    layer = image.new_empty(2, *shape)
    place = float(left), float(top), math.cos(angle), math.sin(angle)
    given = image.contiguous(), priority.contiguous()
    launch(_warp, _tiles(*shape), *given, layer, *image.shape, *shape, *place)
    return layer


def bend(image: Tensor, priority: Tensor, shape: tuple[int, int], knots: Tensor) -> Any:
    if image.shape != priority.shape or max(image.numel(), math.prod(shape)) >= 2**30:
        return NotImplemented
    if len(knots) != 2 or min(*shape, *knots.shape[1:]) < 2:
        return NotImplemented
    layer = image.new_empty(2, *shape)
    given = image.contiguous(), priority.contiguous(), layer, *image.shape, *shape
    launch(_bend, _tiles(*shape), *given, knots.contiguous(), *knots.shape[1:])
    return layer


def blend(old: Tensor, new: Tensor) -> Any:
    if old.shape != new.shape or len(old) != 2 or old.stride(2) != 1 or new.numel() >= 2**31:
        return NotImplemented
    _, height, width = old.shape
    grid, layer = _tiles(height, width), old.new_empty(old.shape)
    means = old.new_empty(2, grid[0], triton.cdiv(width, plain.BLOCK))
    given = old[0], old[1], new.contiguous(), old.stride(1), height, width
    launch(_block_means, grid, *given, means)
    launch(_blend, grid, *given, plain.brightening(means, (height, width)), layer)
    return layer


@triton.jit
def _tile(height: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, ...]:
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(1) * ACROSS + tl.arange(0, ACROSS)[None, :]
    return row, column, (row < height) & (column < width)


@triton.jit
def _cubic(distance: tl.tensor) -> tl.tensor:
    """Keys's weight, with torch's a = −0.75."""
    d = tl.abs(distance)
    return tl.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) * (d - 2))


@triton.jit
def _inside(place: tl.tensor, size: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(place.to(tl.int32), 0), size - 1)


@triton.jit(do_not_specialize=["height", "width", "rows", "columns"])
def _warp(
    image: tl.tensor,
    priority: tl.tensor,
    layer: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    left: tl.tensor,
    top: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
) -> None:
    row, column, _ = _tile(rows, columns)
    x, y = column.to(tl.float32) + left, row.to(tl.float32) + top
    u, v = x * cos + y * sin + (width - 1) * 0.5, y * cos - x * sin + (height - 1) * 0.5
    _sample(image, priority, layer, height, width, rows, columns, u, v)


@triton.jit(do_not_specialize=["height", "width", "rows", "columns", "tall", "wide"])
def _bend(
    image: tl.tensor,
    priority: tl.tensor,
    layer: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    knots: tl.tensor,
    tall: tl.tensor,
    wide: tl.tensor,
) -> None:
    row, column, _ = _tile(rows, columns)
    down = (row * (tall - 1)).to(tl.float32) / (rows - 1)
    across = (column * (wide - 1)).to(tl.float32) / (columns - 1)
    above, left = _inside(down, tall - 1), _inside(across, wide - 1)
    at, down, across = knots + above * wide + left, down - above, across - left
    u = _between(at, wide, down, across) + (width - 1) * 0.5
    v = _between(at + tall * wide, wide, down, across) + (height - 1) * 0.5
    _sample(image, priority, layer, height, width, rows, columns, u, v)


@triton.jit
def _between(at: tl.tensor, stride: tl.tensor, down: tl.tensor, across: tl.tensor) -> tl.tensor:
    upper = tl.load(at) * (1 - across) + tl.load(at + 1) * across
    lower = tl.load(at + stride) * (1 - across) + tl.load(at + stride + 1) * across
    return upper * (1 - down) + lower * down


@triton.jit
def _sample(
    image: tl.tensor,
    priority: tl.tensor,
    layer: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
) -> None:
    row, column, live = _tile(rows, columns)
    near_u, near_v = tl.floor(u + 0.5).to(tl.int32), tl.floor(v + 0.5).to(tl.int32)
    seen = live & (near_u >= 0) & (near_u < width) & (near_v >= 0) & (near_v < height)
    rank = tl.load(priority + near_v * width + near_u, seen, 0.0)
    value = tl.zeros_like(rank)
    for i in tl.static_range(4):
        down, line = tl.floor(v) + (i - 1), tl.zeros_like(rank)
        for j in tl.static_range(4):
            across = tl.floor(u) + (j - 1)
            at = _inside(down, height) * width + _inside(across, width)
            line += _cubic(u - across) * tl.load(image + at, rank > 0, 0.0)
        value += _cubic(v - down) * line
    tl.store(layer + row * columns + column, value, live)
    tl.store(layer + (rows + row) * columns + column, rank, live)


@triton.jit
def _layers(
    images: tl.tensor,
    ranks: tl.tensor,
    new: tl.tensor,
    stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> tuple[tl.tensor, ...]:
    row, column, live = _tile(height, width)
    there, here = row.to(tl.int64) * stride + column, row * width + column
    image, best = tl.load(images + there, live, 0.0), tl.load(ranks + there, live, 0.0)
    difference = tl.load(new + here, live, 0.0) - image
    return image, best, difference, tl.load(new + height * width + here, live, 0.0)


@triton.jit
def _block_sums(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tl.reshape(tl.sum(tile, 0), (ACROSS // BLOCK, BLOCK)), 1)


@triton.jit(do_not_specialize=["stride", "height", "width"])
def _block_means(
    images: tl.tensor,
    ranks: tl.tensor,
    new: tl.tensor,
    stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    means: tl.tensor,
) -> None:
    _, best, difference, priority = _layers(images, ranks, new, stride, height, width)
    shared = (tl.minimum(best, priority) > 0).to(tl.float32)
    down, blocks = tl.program_id(0), tl.cdiv(width, BLOCK)
    across = tl.program_id(1) * (ACROSS // BLOCK) + tl.arange(0, ACROSS // BLOCK)
    area = tl.minimum(height - down * BLOCK, BLOCK) * tl.minimum(width - across * BLOCK, BLOCK)
    area, at = tl.maximum(area, 1), means + down * blocks + across
    tl.store(at, _block_sums(difference * shared) / area, across < blocks)
    tl.store(at + tl.num_programs(0) * blocks, _block_sums(shared) / area, across < blocks)


@triton.jit(do_not_specialize=["stride", "height", "width"])
def _blend(
    images: tl.tensor,
    ranks: tl.tensor,
    new: tl.tensor,
    stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    offsets: tl.tensor,
    layer: tl.tensor,
) -> None:
    image, best, difference, priority = _layers(images, ranks, new, stride, height, width)
    row, column, live = _tile(height, width)
    here, total = row * width + column, tl.maximum(priority + best, 1e-6)
    detail = (priority - best) / tl.minimum(total, FEATHER) + 0.5
    detail = tl.where(priority > 0, tl.minimum(tl.maximum(detail, 0.0), 1.0), 0.0)
    image += (priority / total - detail) * tl.load(offsets + here, live, 0.0)
    tl.store(layer + here, image + detail * difference, live)
    tl.store(layer + height * width + here, tl.maximum(best, priority), live)
