"""Reduced copies of a picture, whose pixels are called cells, and regions of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Cells = NDArray[Any]


def reduce(pixels: Cells, cell: int) -> Cells:
    """Sum blocks of `cell` × `cell` pixels, leaving out the last partial ones."""
    height, width = (size // cell for size in pixels.shape)
    rows = np.zeros((height, width * cell), np.float32)
    for offset in range(cell):
        rows += pixels[offset : height * cell : cell, : width * cell]
    values = rows[:, ::cell].copy()
    for offset in range(1, cell):
        values += rows[:, offset::cell]
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)


def enlarge(cells: Cells, cell: int, shape: tuple[int, ...]) -> Cells:
    for axis in (1, 0):
        counts = np.full(cells.shape[axis], cell)
        counts[-1] += shape[axis] % cell
        cells = cells.repeat(counts, axis)
    return cells


def border(cells: Cells) -> Cells:
    return np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])


def reaching_border(region: Cells) -> Cells:
    labels, count = ndimage.label(region)
    reaches = np.zeros(count + 1, bool)
    reaches[border(labels)] = True
    reaches[0] = False
    reaching: Cells = reaches.take(labels)
    return reaching


def grow(cells: Cells, reach: int) -> Cells:
    """The maximum within `reach` cells. On small arrays, shifts are far quicker than SciPy."""
    cells = cells.copy()
    for view in (cells, cells.T):
        for _ in range(reach):
            np.maximum(view[1:], view[:-1], out=view[1:])
            np.maximum(view[:-1], view[1:], out=view[:-1])
    return cells


def shrink(region: Cells, reach: int) -> Cells:
    """Erode a region, except from the edges of the image."""
    return ~grow(~region, reach)


def pieces(region: Cells, most: int) -> list[Cells]:
    """The largest connected pieces of a region, largest first."""
    labels, _ = ndimage.label(region)
    areas = np.bincount(labels.ravel())[1:]
    return [labels == label + 1 for label in np.argsort(-areas, kind="stable")[:most]]


def box_around(region: Cells) -> Cells:
    """The smallest upright rectangle that holds a region."""
    lines: list[Cells] = [np.asarray(region.any(axis)) for axis in (1, 0)]
    rows, columns = (
        np.maximum.accumulate(line) & np.maximum.accumulate(line[::-1])[::-1] for line in lines
    )
    box: Cells = rows[:, None] & columns
    return box
