"""Blend placed frames into one growing image."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.image import Mosaic
from pcle_torch.mosaic.probe import Probe
from pcle_torch.ops.painting import bend, blend, warp
from pcle_torch.ops.poses import Pose

GROWTH = 128  # pixels
WAITING = 16  # frames that are painted in one go, so that the canvas grows once for all


class Box(NamedTuple):
    """Pixels of the first frame's grid; `right` and `bottom` are one past the last."""

    left: int
    top: int
    right: int
    bottom: int

    def union(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def side(self) -> int:
        return max(self.shape)

    def around(self, centre: complex, side: int) -> "Box":
        """The part of this box, at most `side` a side, that is most nearly centred on a point."""
        left = max(self.left, min(round(centre.real - side / 2), self.right - side))
        top = max(self.top, min(round(centre.imag - side / 2), self.bottom - side))
        return Box(left, top, min(left + side, self.right), min(top + side, self.bottom))

    def within(self, outer: "Box") -> tuple[slice, slice]:
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)


def centre_of(probe: Probe, pose: Pose) -> complex:
    """Where a frame's centre lies in the pixels of the first frame. Poses are in cells."""
    height, width = probe.mask.shape
    return pose.shift * probe.cell + complex(width - 1, height - 1) / 2


def footprint(probe: Probe, pose: Pose) -> Box:
    return box_of(probe.outline * cmath.rect(1, pose.angle) + centre_of(probe, pose))


def box_of(points: np.ndarray) -> Box:
    """The pixels around complex points."""
    x, y = points.real, points.imag
    return Box(
        math.floor(x.min()), math.floor(y.min()), math.ceil(x.max()) + 1, math.ceil(y.max()) + 1
    )


def to_pixels(image: Tensor, dtype: torch.dtype) -> Tensor:
    return image.round().clamp_(0, torch.iinfo(dtype).max).to(dtype)


def download(pictures: Sequence[Mosaic]) -> list[Mosaic]:
    """The pictures on the CPU, for one wait on their device."""
    if not pictures:
        return []
    parts = [plane.flatten().view(torch.uint8) for picture in pictures for plane in picture]
    fetched = iter(torch.cat(parts).cpu().split([len(part) for part in parts]))
    return [
        Mosaic(*(next(fetched).clone().view(plane.dtype).view(plane.shape) for plane in picture))
        for picture in pictures
    ]


class Canvas:
    """Each pixel takes its detail from the frame that saw it most centrally."""

    def __init__(self, box: Box, device: torch.device, dtype: torch.dtype) -> None:
        self.box = self._held = box
        self._dtype = dtype
        self._waiting: list[tuple[Probe, Tensor, Pose, Box]] = []
        self._planes = torch.zeros(2, *box.shape, device=device)
        self.latest = box
        """Where the last frame was painted."""

    def paint(self, probe: Probe, pixels: Tensor, pose: Pose) -> None:
        self.note(probe, pixels, pose)
        if len(self._waiting) == WAITING:
            self._catch_up()

    def note(self, probe: Probe, pixels: Tensor, pose: Pose) -> None:
        """Keep a frame, to be painted only if the canvas is looked at."""
        box = self.latest = footprint(probe, pose)
        self.box = self.box.union(box)
        self._waiting.append((probe, pixels, pose, box))

    def paint_bent(
        self, probe: Probe, frames: list[Tensor], knots: Tensor, boxes: list[Box]
    ) -> None:
        """Paint K frames through (K,2,m,n) knots that span their `boxes`, within `self.box`."""
        for first in range(0, len(frames), WAITING):
            images = probe.clean(torch.stack(frames[first : first + WAITING]))
            for row, image in enumerate(images, first):
                self._blend(bend(image, probe.priority, boxes[row].shape, knots[row]), boxes[row])

    def part(self, box: Box, every: int = 1) -> Mosaic:
        """Every so many pixels of a part of `self.box`, on the device."""
        self._catch_up()
        image, best = self._planes[:, *box.within(self._held)][:, ::every, ::every]
        return Mosaic(to_pixels(image, self._dtype), best.bool())

    def _catch_up(self) -> None:
        self._cover(self.box)
        waiting, self._waiting = self._waiting, []
        for probe, pixels, pose, box in waiting:
            self._blend(_layer(probe, pixels, pose, box), box)

    def _blend(self, layer: Tensor, box: Box) -> None:
        old = self._planes[:, *box.within(self._held)]
        old.copy_(blend(old, layer))

    def _cover(self, box: Box) -> None:
        held = self._held
        lacking = (
            held.left - box.left,
            box.right - held.right,
            held.top - box.top,
            box.bottom - held.bottom,
        )
        left, right, top, bottom = (gap + GROWTH if gap > 0 else 0 for gap in lacking)
        if left or right or top or bottom:
            self._planes = F.pad(self._planes, (left, right, top, bottom))
            self._held = Box(
                held.left - left, held.top - top, held.right + right, held.bottom + bottom
            )


def _layer(probe: Probe, pixels: Tensor, pose: Pose, box: Box) -> Tensor:
    """A frame and its priority, which is 0 outside the field of view, on the pixels of `box`."""
    image = probe.clean(pixels)
    if pose == Pose():
        own = slice(box.top, box.bottom), slice(box.left, box.right)
        return torch.stack([image[own], probe.priority[own]])
    corner = complex(box.left, box.top) - centre_of(probe, pose)
    return warp(image, probe.priority, box.shape, corner.real, corner.imag, pose.angle)
