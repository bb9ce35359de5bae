"""The tissue that a probe has just seen, within a bound on its size."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcle_torch.mosaic.canvas import Box, Canvas, download
from pcle_torch.mosaic.image import Mosaic, cut_out
from pcle_torch.mosaic.stitch import Stitched, Stitcher
from pcle_torch.settings.groups import MosaicSettings

UNUSABLE = 3  # frames in a row, after which no tissue is in view
LINGER = 5.0  # seconds for which a finished mosaic still counts
LIFTED = 1.0  # seconds with no tissue, after which the probe may be anywhere
LONGEST = 5000  # frames in one mosaic, whose poses would otherwise pile up under a resting probe
OVERVIEW = 800  # pixels across, at most


class Overview(NamedTuple):
    """The whole growing mosaic, reduced."""

    mosaic: Mosaic
    window: tuple[float, float, float, float]
    """The part that counts: left, top, right and bottom, as shares of the sides."""


class Tissue(NamedTuple):
    mosaics: tuple[Mosaic, ...]
    """Newest first."""
    overview: Overview | None


class RecentTissue:
    """Stitches frames as they come, with no look ahead.

    Recent tissue is the square of `side` pixels of the growing mosaic about the probe, and that of
    each mosaic that has just ended, for as long as all of them fit the area of one square.
    """

    def __init__(
        self, settings: MosaicSettings, device: torch.device, side: int, mask: Tensor | None = None
    ) -> None:
        self._stitcher, self._side = Stitcher(settings, device, mask, hurried=True), side
        self._earlier: deque[tuple[float, Mosaic]] = deque()
        self._pushed, self._placed = 0, -math.inf
        self._seen = -math.inf
        self._last: Tensor | None = None
        self._drawn: tuple[Canvas, int] | None = None
        self._growing: tuple[Mosaic, ...] = ()
        self._tissue = Tissue((), None)
        self._overview: Overview | None = None

    def add(self, frames: Sequence[Tensor], time: float) -> Tissue | None:
        """Take (H,W) frames, at `time` seconds.

        Returns the same object until the tissue changes, and None while there is none in view.
        """
        finished = []
        for pixels in frames:
            if not self._is_repeat(pixels):
                finished += self._stitcher.push(pixels)
                self._pushed += 1
            self._last = pixels
        finished += self._stitcher.flush()
        if (stretch := self._stitcher.stretch) is not None:
            self._placed = stretch.last.number
            self._draw(stretch.canvas, stretch.paintings)
            if len(stretch.frames) >= LONGEST:
                finished += self._close()
        if time - self._seen > LIFTED:
            self._earlier.clear()
            # A mosaic from before the gap is closed only when the next one begins.
            finished = [each for each in finished if each.frames[-1] >= self._pushed - len(frames)]
        return self._gather(finished, time)

    def finish(self, time: float) -> Tissue | None:
        """Close the growing mosaic, which takes in its last frames."""
        return self._gather(self._close(), time)

    def _is_repeat(self, pixels: Tensor) -> bool:
        """A blank frame is no repeat: it must count towards `UNUSABLE`."""
        last, was_placed = self._last, self._placed == self._pushed - 1
        return was_placed and last is not None and np.array_equal(pixels.numpy(), last.numpy())

    def _close(self) -> list[Stitched]:
        self._growing, self._drawn = (), None
        return self._stitcher.finish()

    def _draw(self, canvas: Canvas, paintings: int) -> None:
        if self._drawn == (canvas, paintings):
            return
        self._drawn, whole, at = (canvas, paintings), canvas.box, canvas.latest
        box = whole.around(complex(at.left + at.right, at.top + at.bottom) / 2, self._side)
        every = math.ceil(whole.side / OVERVIEW)
        near, reduced = download([canvas.part(box), canvas.part(whole, every)])
        self._growing = (cut_out(*near),)
        rows, columns = box.within(whole)
        height, width = whole.bottom - whole.top, whole.right - whole.left
        self._overview = Overview(
            reduced,
            (columns.start / width, rows.start / height, columns.stop / width, rows.stop / height),
        )

    def _gather(self, finished: list[Stitched], time: float) -> Tissue | None:
        for each in finished:
            height, width = each.mosaic.mask.shape
            whole = Box(0, 0, width, height)
            part = whole.around(complex(*each.centres[-1]), self._side).within(whole)
            self._earlier.appendleft((time, cut_out(*(plane[part] for plane in each.mosaic))))
        room = self._side**2 - sum(mosaic.mask.numel() for mosaic in self._growing)
        while self._earlier and (
            time - self._earlier[-1][0] > LINGER
            or sum(mosaic.mask.numel() for _, mosaic in self._earlier) > room
        ):
            self._earlier.pop()
        mosaics = (*self._growing, *(mosaic for _, mosaic in self._earlier))
        if not mosaics or self._pushed - self._placed > UNUSABLE:
            return None
        self._seen = time
        if list(map(id, mosaics)) != list(map(id, self._tissue.mosaics)):
            self._tissue = Tissue(mosaics, self._overview)
        return self._tissue
