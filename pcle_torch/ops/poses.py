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


def knot_grid(knots: Tensor, shape: tuple[int, ...], source: tuple[int, ...]) -> Tensor:
    """The (B,*shape,2) sampling grid, into an image of shape `source`, of (B,2,m,n) knots.

    Knots are spread evenly from the first pixel of `shape` to the last. Each is the (x, y) that it
    shows, from the centre of the source, and what lies between them is interpolated bilinearly.
    """
    scaled = torch.stack([knots[:, 0] * (2 / source[1]), knots[:, 1] * (2 / source[0])], 1)
    return F.interpolate(scaled, shape, mode="bilinear", align_corners=True).permute(0, 2, 3, 1)


def example_knots(count: int, shape: tuple[int, int], spread: float) -> Tensor:
    """(count,2,4,5) knots that move the pixels of an image by up to `spread`."""
    y, x = (torch.linspace(1 - n, n - 1, m) / 2 for n, m in zip(shape, (4, 5), strict=True))
    noise = torch.rand(count, 2, 4, 5, generator=torch.Generator().manual_seed(count))
    return torch.stack(torch.meshgrid(x, y, indexing="xy")) + spread * (2 * noise - 1)
