"""See `ops/painting.py`. The last lanes of a row overlap those before, so none passes its end."""

import math
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.cpu.lanes import (
    WIDTH,
    absolute,
    floor,
    gather,
    if_less,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
)
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined
from pcle_torch.ops.painting import BLOCK, FEATHER, brightening

COLUMNS = np.arange(WIDTH, dtype=np.float32)


def warp(
    image: Tensor, priority: Tensor, shape: tuple[int, int], left: float, top: float, angle: float
) -> Any:
    if shape[1] < WIDTH or image.shape != priority.shape or not 0 < image.numel() <= 2**24:
        return NotImplemented
    layer = image.new_empty(2, *shape)
    place = float(left), float(top), math.cos(angle), math.sin(angle)
    arrays = array(image), array(priority), COLUMNS, layer.numpy()
    in_parts(_warp, shape[0], *arrays, *place, least=64)
    return layer


@inlined
def _cubic(distance: Any) -> Any:
    """Keys's weight, with torch's a = −0.75."""
    d = minimum(absolute(distance), 2)
    return if_less(d, 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) * (d - 2))


@inlined
def _inside(place: Any, size: int) -> Any:
    return minimum(maximum(place, 0), size - 1)


@inlined
def _bicubic(image: Array, u: Any, v: Any, lanes: Any) -> Any:
    """Points that lie almost along a row read whole runs of pixels, as gathering is slow."""
    height, width = image.shape
    value, origin = splat(0), u - lanes
    left, right = math.floor(smallest(origin)) - 1, math.floor(largest(origin)) + 3
    top, bottom = math.floor(smallest(v)) - 1, math.floor(largest(v)) + 3
    if right - left <= 5 and 0 <= left <= width - WIDTH - 4:
        t = origin - left
        a, b, c, d, e = _cubic(t), _cubic(t - 1), _cubic(t - 2), _cubic(t - 3), _cubic(t - 4)
        for row in range(top, bottom):
            at = min(max(row, 0), height - 1) * width + left
            line = a * load(image, at) + b * load(image, at + 1) + c * load(image, at + 2)
            value += _cubic(v - row) * (line + d * load(image, at + 3) + e * load(image, at + 4))
        return value
    x, y = floor(u) - 1, floor(v) - 1
    across = _cubic(u - x), _cubic(u - x - 1), _cubic(u - x - 2), _cubic(u - x - 3)
    for down in range(4):
        line, first = splat(0), _inside(y + down, height) * width
        for tap in range(4):
            line += across[tap] * gather(image, first + _inside(x + tap, width))
        value += _cubic(v - y - down) * line
    return value


@compiled
def _warp(
    image: Array,
    priority: Array,
    columns: Array,
    layer: Array,
    left: float,
    top: float,
    cos: float,
    sin: float,
    start: int,
    stop: int,
) -> None:
    (height, width), length = image.shape, layer.shape[2]
    for row in range(start, stop):
        for at in range(0, length, WIDTH):
            column = min(at, length - WIDTH)
            x, y = left + column, top + row
            u = load(columns, 0) * cos + (x * cos + y * sin + (width - 1) / 2)
            v = load(columns, 0) * -sin + (y * cos - x * sin + (height - 1) / 2)
            _sample(image, priority, u, v, load(columns, 0), layer, row * length + column)


@inlined
def _sample(
    image: Array, priority: Array, u: Any, v: Any, lanes: Any, layer: Array, at: int
) -> None:
    height, width = image.shape
    near_u, near_v = _inside(floor(u + 0.5), width), _inside(floor(v + 0.5), height)
    away = maximum(absolute(u - near_u), absolute(v - near_v))
    rank = if_less(away, 0.501, gather(priority, near_v * width + near_u), 0)
    value = _bicubic(image, u, v, lanes) if largest(rank) > 0 else rank
    store(layer, at, if_less(0, rank, value, 0))
    store(layer, layer.shape[1] * layer.shape[2] + at, rank)


def bend(image: Tensor, priority: Tensor, shape: tuple[int, int], knots: Tensor) -> Any:
    if shape[1] < WIDTH or image.shape != priority.shape or not 0 < image.numel() <= 2**24:
        return NotImplemented
    if len(knots) != 2 or min(shape[0], *knots.shape[1:]) < 2:
        return NotImplemented
    layer = image.new_empty(2, *shape)
    arrays = array(image), array(priority), COLUMNS, layer.numpy(), knot_rows(knots, shape[1])
    in_parts(_bend, shape[0], *arrays, least=64)
    return layer


def knot_rows(knots: Tensor, width: int) -> Array:
    """(…,m,n) knots, interpolated along their rows to (…,m,width)."""
    rows = F.interpolate(knots.flatten(0, -2)[None], width, mode="linear", align_corners=True)
    return array(rows.view(*knots.shape[:-1], width))


@inlined
def between_rows(rows: Array, row: int, height: int, column: int) -> tuple[Any, Any]:
    """The x and y that sixteen pixels show, from (2,m,width) `knot_rows` that span `height`."""
    _, count, width = rows.shape
    place = row * (count - 1) / (height - 1)
    above = min(int(place), count - 2)
    at, part = above * width + column, place - above
    x, y = load(rows, at), load(rows, at + count * width)
    x += part * (load(rows, at + width) - x)
    return x, y + part * (load(rows, at + (count + 1) * width) - y)


@compiled
def _bend(
    image: Array, priority: Array, columns: Array, layer: Array, rows: Array, start: int, stop: int
) -> None:
    (height, width), length = image.shape, layer.shape[2]
    for row in range(start, stop):
        for at in range(0, length, WIDTH):
            column = min(at, length - WIDTH)
            x, y = between_rows(rows, row, layer.shape[1], column)
            u, v = x + (width - 1) / 2, y + (height - 1) / 2
            _sample(image, priority, u, v, load(columns, 0), layer, row * length + column)


def blend(old: Tensor, new: Tensor) -> Any:
    if old.shape != new.shape or len(old) != 2 or old.shape[2] < WIDTH:
        return NotImplemented
    _, height, width = old.shape
    means = old.new_empty(2, -(-height // BLOCK), -(-width // BLOCK))
    layer = old.new_empty(old.shape).copy_(old)
    in_parts(_block_means, means.shape[1], array(layer), array(new), means.numpy(), least=16)
    offsets = array(brightening(means, (means.shape[1], width)))
    in_parts(_blend, height, array(layer), array(new), offsets, least=64)
    return layer


@compiled
def _block_means(old: Array, new: Array, means: Array, start: int, stop: int) -> None:
    _, height, width = old.shape
    sums = np.empty((2, width), np.float32)
    for block in range(start, stop):
        rows = range(block * BLOCK, min(block * BLOCK + BLOCK, height))
        for at in range(0, width, WIDTH):
            column, difference, count = min(at, width - WIDTH), splat(0), splat(0)
            for row in rows:
                pixel, rank = row * width + column, (height + row) * width + column
                shared = if_less(0, minimum(load(old, rank), load(new, rank)), 1, 0)
                difference += shared * (load(new, pixel) - load(old, pixel))
                count += shared
            store(sums, column, difference)
            store(sums, width + column, count)
        for plane in range(2):
            for across in range(means.shape[2]):
                columns, value = range(across * BLOCK, min(across * BLOCK + BLOCK, width)), 0.0
                for column in columns:
                    value += sums[plane, column]
                means[plane, block, across] = value / (len(rows) * len(columns))


@compiled
def _blend(layer: Array, new: Array, offsets: Array, start: int, stop: int) -> None:
    _, height, width = layer.shape
    line = np.empty((2, width), np.float32)
    for row in range(start, stop):
        place = max((row + 0.5) * len(offsets) / height - 0.5, 0.0)
        above, below = int(place), min(int(place) + 1, len(offsets) - 1)
        for at in range(0, width, WIDTH):
            column = min(at, width - WIDTH)
            pixel, rank = row * width + column, (height + row) * width + column
            image, best, priority = load(layer, pixel), load(layer, rank), load(new, rank)
            offset = load(offsets, above * width + column)
            offset += (place - above) * (load(offsets, below * width + column) - offset)
            both = maximum(priority + best, 1e-6)
            detail = minimum(maximum((priority - best) / minimum(both, FEATHER) + 0.5, 0), 1)
            detail = if_less(0, priority, detail, 0)
            change = (priority / both - detail) * offset + detail * (load(new, pixel) - image)
            store(line, column, image + change)
            store(line, width + column, maximum(best, priority))
        for at in range(0, width, WIDTH):
            column = min(at, width - WIDTH)
            store(layer, row * width + column, load(line, column))
            store(layer, (height + row) * width + column, load(line, width + column))
