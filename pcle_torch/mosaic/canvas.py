"""Blend placed frames into one growing image."""

import cmath
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.image import Mosaic, cut_out
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.registration import Pose, pose_grid

FEATHER = 8.0  # the difference in priority over which detail passes from one frame to the next
GROWTH = 256  # pixels


class Box(NamedTuple):
    """Pixels of the first frame's grid; `right` and `bottom` are one past the last."""

    left: int
    top: int
    right: int
    bottom: int

    def union(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    @property
    def side(self) -> int:
        return max(self.right - self.left, self.bottom - self.top)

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
    points = probe.outline * cmath.rect(1, pose.angle) + centre_of(probe, pose)
    x, y = points.real, points.imag
    return Box(
        math.floor(x.min()), math.floor(y.min()), math.ceil(x.max()) + 1, math.ceil(y.max()) + 1
    )


def to_pixels(image: Tensor, dtype: torch.dtype) -> Tensor:
    return image.round().clamp_(0, torch.iinfo(dtype).max).to(dtype)


class Canvas:
    """Each pixel takes its detail from the frame that saw it most centrally.

    Brightness is blended over the whole overlap and detail over a narrow seam (Burt and Adelson,
    with two bands), so that seams vanish and the texture stays that of single frames.
    """

    def __init__(self, box: Box, device: torch.device, dtype: torch.dtype) -> None:
        self.box = self._held = box
        self._dtype = dtype
        self._planes = torch.zeros(2, box.bottom - box.top, box.right - box.left, device=device)
        self.latest = box
        """Where the last frame was painted."""

    def paint(self, probe: Probe, pixels: Tensor, pose: Pose) -> None:
        box = self.latest = footprint(probe, pose)
        self._cover(box)
        new, priority = _warp(probe, pixels, pose, box)
        old, best = self._planes[:, *box.within(self._held)]
        total = (priority + best).clamp_min_(1e-6)
        lead = priority - best
        detail = (lead / total.clamp_max(FEATHER)).add_(0.5).clamp_(0, 1).mul_(priority.sign())
        shared = torch.minimum(priority, best).sign_()
        difference = new - old
        if shared.any():
            sums = F.avg_pool2d(torch.stack([difference * shared, shared])[None], 8, ceil_mode=True)
            sums = F.avg_pool2d(F.pad(sums, (2, 2, 2, 2)), 5, 1)
            offset = sums[:, :1] / sums[:, 1:].clamp_min(1e-6)
            offset = F.interpolate(offset, old.shape, mode="bilinear")[0, 0]
            old.addcmul_((priority / total).sub_(detail), offset)
        old.addcmul_(detail, difference)
        best.clamp_min_(priority)

    def picture(self) -> tuple[Mosaic, complex]:
        """The cropped mosaic on the CPU, and its corner in the first frame's pixels."""
        image, best = self._planes[:, *self.box.within(self._held)]
        mask = (best > 0).cpu()
        left, top = (int(mask.view(torch.uint8).amax(dim).argmax()) for dim in (0, 1))
        mosaic = cut_out(to_pixels(image, self._dtype).cpu(), mask)
        return mosaic, complex(self.box.left + left, self.box.top + top)

    def part(self, box: Box, every: int = 1) -> Mosaic:
        """Every so many pixels of a part of `self.box`, on the CPU."""
        image, best = self._planes[:, *box.within(self._held)][:, ::every, ::every]
        return Mosaic(to_pixels(image, self._dtype).cpu(), best.bool().cpu())

    def _cover(self, box: Box) -> None:
        self.box, held = self.box.union(box), self._held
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


def _warp(probe: Probe, pixels: Tensor, pose: Pose, box: Box) -> tuple[Tensor, Tensor]:
    """A frame and its priority, which is 0 outside the field of view, on the pixels of `box`."""
    image = probe.clean(pixels)
    if pose == Pose():
        own = slice(box.top, box.bottom), slice(box.left, box.right)
        return image[own], probe.priority[own]
    centre = centre_of(probe, pose)
    x = torch.arange(box.left, box.right, device=image.device) - centre.real
    y = torch.arange(box.top, box.bottom, device=image.device)[:, None] - centre.imag
    grid = pose_grid(image.new_tensor([[0, 0, -pose.angle]]), x, y, image.shape)
    rows = grid.transpose(0, 1)  # the CPU's threads share out a batch, but not one image

    def resampled(plane: Tensor, mode: str, padding: str) -> Tensor:
        planes = plane.expand(len(rows), 1, -1, -1)
        return F.grid_sample(planes, rows, mode, padding, align_corners=False)[:, 0, 0]

    # Bilinear interpolation would blur the texture.
    return resampled(image, "bicubic", "border"), resampled(probe.priority, "nearest", "zeros")
