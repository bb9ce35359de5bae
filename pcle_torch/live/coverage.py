"""Cutting a growing mosaic by the tissue that it gains, a field of view at a time."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from pcle_torch.mosaic.canvas import Box, download
from pcle_torch.mosaic.image import Mosaic, cut_out
from pcle_torch.mosaic.stretch import Stretch

CELLS = 12  # across a field of view
MARGIN = 2  # cells of earlier tissue about an excerpt, for the descriptors that straddle its edge
LEAD_IN = 1.0  # seconds by which an excerpt may begin before its first tissue was painted


class Excerpt(NamedTuple):
    """New tissue, and the seconds in which it came into view."""

    mosaic: Mosaic
    start: float
    end: float
    area: int
    """Its pixels, without the margin."""


class Coverage:
    """Which square cells of one mosaic have been given out. `field` is a view's area in pixels."""

    def __init__(self, stretch: Stretch, field: int, time: float) -> None:
        self.stretch, self._field = stretch, field
        self._cell = max(1, round(math.sqrt(field) / CELLS))
        self._grid = Box(0, 0, 0, 0)
        """In cells: those whose first pixel is on the canvas."""
        self._painted = self._given = np.zeros((0, 0), bool)
        self._paintings = 0
        self._start = self._end = time
        self._is_waiting = False

    def advance(self, time: float) -> list[Excerpt]:
        """The new tissue, once it fills a field of view."""
        if self._survey():
            if not self._is_waiting:
                self._start, self._is_waiting = max(self._start, time - LEAD_IN), True
            self._end = time
            # One place alone may be the dark before contact, which the stitcher takes back.
            if self._paintings > 1:
                return self._give(self._field)
        elif self._paintings == 1:
            self._end = time
        return []

    def rest(self) -> list[Excerpt]:
        """The new tissue that is left when the probe goes, unless it is too little to judge."""
        self._survey()
        return self._give(self._field / 2)

    def skip(self) -> None:
        """Take the tissue so far as given out."""
        self._survey()
        self._given = self._painted

    def _survey(self) -> bool:
        """Whether the canvas has changed."""
        if self._paintings == self.stretch.paintings:
            return False
        self._paintings, canvas, cell = self.stretch.paintings, self.stretch.canvas, self._cell
        grid = Box(*(-(-edge // cell) for edge in canvas.box))
        box = canvas.box._replace(left=grid.left * cell, top=grid.top * cell)
        self._painted = canvas.part(box, cell).mask.cpu().numpy()
        given = np.zeros_like(self._painted)
        if self._given.any():
            given[self._grid.within(grid)] = self._given
        self._grid, self._given = grid, given
        return True

    def _give(self, least: float) -> list[Excerpt]:
        new, cell, whole = self._painted & ~self._given, self._cell, self.stretch.canvas.box
        if (area := int(new.sum()) * cell**2) < least:
            return []
        near = ndimage.binary_dilation(new, iterations=MARGIN)
        ((rows, columns),) = ndimage.find_objects(near.astype(np.uint8))
        near = near[rows, columns].repeat(cell, 0).repeat(cell, 1)
        left, top = (self._grid.left + columns.start) * cell, (self._grid.top + rows.start) * cell
        right, bottom = left + near.shape[1], top + near.shape[0]
        box = Box(left, top, min(right, whole.right), min(bottom, whole.bottom))
        ((image, mask),) = download([self.stretch.canvas.part(box)])
        mask = mask & torch.from_numpy(near[: mask.shape[0], : mask.shape[1]])
        excerpt = Excerpt(cut_out(image, mask), self._start, self._end, area)
        self._given, self._start, self._is_waiting = self._painted, self._end, False
        return [excerpt]
