"""The tissue under a probe, and the tissue that it has just covered."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcle_torch.live.coverage import Coverage, Excerpt
from pcle_torch.mosaic.canvas import download
from pcle_torch.mosaic.image import Mosaic, bounding_box, cut_out
from pcle_torch.mosaic.stitch import Stitched, Stitcher
from pcle_torch.mosaic.stretch import Stretch
from pcle_torch.settings.groups import MosaicSettings

UNUSABLE = 3  # frames in a row, after which no tissue is in view
LONGEST = 5000  # frames in one mosaic, whose poses would otherwise pile up under a resting probe
OVERVIEW = 800  # pixels across, at most
NUDGE = 0.1  # of the window's side: the probe may move so far before the window follows


class Overview(NamedTuple):
    """A reduced picture of what an answer is about, with its surroundings."""

    mosaic: Mosaic
    window: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
    """The part that counts: left, top, right and bottom, as shares of the sides."""
    reduction: float = 1.0
    """How many of the mosaic's pixels one of the picture's is across."""


class Tissue(NamedTuple):
    mosaic: Mosaic
    """The pixels of the overview's window, in full."""
    overview: Overview


class RecentTissue:
    """Stitches frames as they come, with no look ahead.

    The tissue in view is a square of the growing mosaic about the probe. It is as wide as the
    field of view, but within `sides(across)`, the least and the most pixels.
    """

    def __init__(
        self,
        settings: MosaicSettings,
        device: torch.device,
        sides: Callable[[int], tuple[int, int]],
        mask: Tensor | None = None,
    ) -> None:
        self._stitcher, self._sides = Stitcher(settings, device, mask, hurried=True), sides
        self._pushed, self._placed = 0, -math.inf
        self._last: Tensor | None = None
        self._time = 0.0
        self._coverage: Coverage | None = None
        self._drawn: tuple[Stretch, int, complex] | None = None
        self._tissue: Tissue | None = None
        self._rolled_over = -math.inf
        self._field: Tensor | None = None
        self.across = 0
        """The longer side of the field of view in pixels, once it is known."""

    def add(self, frames: Sequence[Tensor], time: float) -> tuple[Tissue | None, list[Excerpt]]:
        """Take (H,W) frames, the last of which is from `time` seconds.

        Returns the tissue in view, which is the same object until it changes and None while there
        is none, and the new tissue that is ready to be judged.
        """
        finished = []
        for pixels in frames:
            if not self._is_repeat(pixels):
                finished += self._stitcher.push(pixels)
                self._pushed += 1
            self._last = pixels
        finished += self._stitcher.flush()
        if (field := self._stitcher.field) is not None and field is not self._field:
            self._field, self.across = field, max(field[bounding_box(field)].shape)
        stretch = self._stitcher.stretch
        excerpts = self._ended(finished, stretch, time)
        if stretch is not None:
            self._placed = stretch.last.number
            self._draw(stretch)
            excerpts += self._covered(stretch, time)
        self._time = time
        return self._tissue if self._is_in_view() else None, excerpts

    def cut(self, time: float) -> list[Excerpt]:
        """Video is missing until `time`, so the probe may be anywhere. Returns what is left."""
        self._stitcher.finish()
        left = self._coverage.rest() if self._coverage else []
        self._coverage, self._placed, self._time = None, -math.inf, time
        return left

    @property
    def doubt(self) -> str | None:
        """Why the field of view may be wrong."""
        return self._stitcher.found.doubt if self._stitcher.found else None

    def _is_in_view(self) -> bool:
        return self._pushed - self._placed <= UNUSABLE

    def _is_repeat(self, pixels: Tensor) -> bool:
        """A blank frame is no repeat: it must count towards `UNUSABLE`."""
        last, was_placed = self._last, self._placed == self._pushed - 1
        return was_placed and last is not None and np.array_equal(pixels.numpy(), last.numpy())

    def _ended(
        self, finished: list[Stitched], growing: Stretch | None, time: float
    ) -> list[Excerpt]:
        """What is left of the mosaics that have ended."""
        coverage, found = self._coverage, []
        for each in finished:
            if coverage and each.frames[0] == coverage.stretch.frames[0]:
                found += coverage.rest()
            else:  # it began and ended among these few frames
                found.append(Excerpt(each.mosaic, self._time, time, int(each.mosaic.mask.sum())))
        if coverage and coverage.stretch is not growing:
            self._coverage = None
        return found

    def _covered(self, stretch: Stretch, time: float) -> list[Excerpt]:
        if (coverage := self._coverage) is None:
            assert self._stitcher.field is not None
            field = int(self._stitcher.field.count_nonzero())
            coverage = self._coverage = Coverage(stretch, field, self._time)
            if stretch.frames[0] == self._rolled_over:  # the probe is where it was
                coverage.skip()
        if not self._is_in_view():
            return coverage.rest()
        found = coverage.advance(time)
        if len(stretch.frames) >= LONGEST:
            self._stitcher.finish()
            self._coverage, self._rolled_over = None, self._pushed
            found += coverage.rest()
        return found

    def _draw(self, stretch: Stretch) -> None:
        canvas, view = stretch.canvas, stretch.view
        least, most = self._sides(self.across)
        side = min(max(view.side, least), most)
        centre = complex(view.left + view.right, view.top + view.bottom) / 2
        drawn, state = self._drawn, (stretch, stretch.paintings)
        if drawn and drawn[:2] == state and abs(centre - drawn[2]) < NUDGE * side:
            return
        self._drawn, whole = (*state, centre), canvas.box
        box, every = whole.around(centre, side), math.ceil(whole.side / OVERVIEW)
        near, reduced = download([canvas.part(box), canvas.part(whole, every)])
        rows, columns = box.within(whole)
        height, width = whole.bottom - whole.top, whole.right - whole.left
        window = (
            columns.start / width,
            rows.start / height,
            columns.stop / width,
            rows.stop / height,
        )
        self._tissue = Tissue(cut_out(*near), Overview(reduced, window, every))
