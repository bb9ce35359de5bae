"""Rigid poses, and the grids that resample an image by them.

Points are complex numbers x + iy, measured from the image centre with y down. A pose carries a
point z of the moving image to `shift + exp(i·angle)·z` in the fixed one. In a tensor it is a row
(x, y, angle).
"""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Pose(NamedTuple):
    """A turn in radians, clockwise on screen, and then a shift."""

    shift: complex = 0j
    angle: float = 0.0

    @classmethod
    def of(cls, row: Sequence[float]) -> "Pose":
        return cls(complex(row[0], row[1]), row[2])

    @property
    def row(self) -> list[float]:
        return [self.shift.real, self.shift.imag, self.angle]

    def after(self, inner: "Pose") -> "Pose":
        return Pose(self.shift + cmath.rect(1, self.angle) * inner.shift, self.angle + inner.angle)

    def inverse(self) -> "Pose":
        return Pose(-cmath.rect(1, -self.angle) * self.shift, -self.angle)


def centred_axes(shape: tuple[int, ...], like: Tensor) -> tuple[Tensor, Tensor]:
    """The x (W,) and y (H,1) of pixels from the centre of an image."""
    y, x = (torch.arange(n, device=like.device, dtype=like.dtype) - (n - 1) / 2 for n in shape)
    return x, y[:, None]


def pose_grid(poses: Tensor, x: Tensor, y: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The (B,H,W,2) sampling grid, into an image of `shape`, of points moved by (B,3) poses."""
    across, down, angle = poses[:, :, None].unbind(1)
    cos, sin = angle.cos(), angle.sin()
    u, v = 2 / shape[1], 2 / shape[0]
    first = torch.stack([(cos * x + across) * u, (sin * x + down) * v], -1).flatten(1)
    slope = torch.cat([-sin * u, cos * v], 1).repeat(1, len(x))
    return torch.unflatten(torch.addcmul(first[:, None], y, slope[:, None]), 2, (-1, 2))


def sample(images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images, grid, align_corners=False)
