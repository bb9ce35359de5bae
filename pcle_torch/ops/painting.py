"""Resample a placed frame, and blend it into a mosaic.

All work on layers (2,H,W): an image, and each pixel's priority, which is 0 where there is none.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op
from pcle_torch.ops.poses import example_knots, knot_grid, pose_grid

FEATHER = 8.0  # the difference in priority over which detail passes from one frame to the next
BLOCK = 8  # pixels; brightness is compared over 5×5 such blocks


def _layer(height: int, width: int, seed: int) -> Tensor:
    layer = torch.rand(2, height, width, generator=torch.Generator().manual_seed(seed))
    return torch.stack([255 * layer[0], (30 * layer[1] - 10).clamp_min(0)])


def _frames() -> Iterator[tuple[Any, ...]]:
    yield *_layer(13, 18, 0), (17, 21), -10.3, -8.1, 0.3
    yield *_layer(33, 32, 1), (19, 70), -40.25, -3.75, 0.0
    yield *_layer(9, 60, 2), (16, 64), -31.4, -8.2, -0.2


@op(_frames, tolerance=1e-4)
def warp(
    image: Tensor, priority: Tensor, shape: tuple[int, int], left: float, top: float, angle: float
) -> Tensor:
    """The layer (2,*shape) of an (H,W) frame that is turned by `angle` about its centre.

    Its first pixel is at (`left`, `top`) from that centre. It is 0 wherever the priority is.
    """
    y, x = (torch.arange(n, device=image.device, dtype=image.dtype) for n in shape)
    grid = pose_grid(image.new_tensor([[0, 0, -angle]]), x + left, y[:, None] + top, image.shape)
    return _sampled(image, priority, grid)


def _bent_frames() -> Iterator[tuple[Any, ...]]:
    yield *_layer(13, 18, 0), (17, 21), example_knots(1, (17, 21), 2.0)[0]
    yield *_layer(19, 64, 1), (11, 70), example_knots(2, (11, 70), 0.3)[0]


@op(_bent_frames, tolerance=1e-4)
def bend(image: Tensor, priority: Tensor, shape: tuple[int, int], knots: Tensor) -> Tensor:
    """The layer (2,*shape) of an (H,W) frame that is deformed by (2,m,n) knots: see `knot_grid`."""
    return _sampled(image, priority, knot_grid(knots[None], shape, image.shape))


def _sampled(image: Tensor, priority: Tensor, grid: Tensor) -> Tensor:
    # Bilinear interpolation would blur the texture.
    values = F.grid_sample(image[None, None], grid, "bicubic", "border", align_corners=False)
    ranks = F.grid_sample(priority[None, None], grid, "nearest", "zeros", align_corners=False)
    return torch.cat([values * (ranks > 0), ranks], 1)[0]


def _layers() -> Iterator[tuple[Any, ...]]:
    yield _layer(30, 80, 0)[:, 3:24, 5:72], _layer(21, 67, 1)
    yield torch.zeros(2, 8, 16), _layer(8, 16, 2)


@op(_layers)
def blend(old: Tensor, new: Tensor) -> Tensor:
    """Two layers as one, with the detail of that of higher priority at each pixel.

    Brightness is blended over the whole overlap and detail over a narrow seam (Burt and Adelson,
    with two bands), so that seams vanish and the texture stays that of single frames.
    """
    (image, best), priority, difference = old, new[1], new[0] - old[0]
    total = (priority + best).clamp_min(1e-6)
    detail = ((priority - best) / total.clamp_max(FEATHER) + 0.5).clamp(0, 1) * priority.sign()
    shared = torch.minimum(priority, best).sign()
    means = F.avg_pool2d(torch.stack([difference * shared, shared]), BLOCK, ceil_mode=True)
    image = image + (priority / total - detail) * brightening(means, image.shape)
    return torch.stack([image + detail * difference, torch.maximum(best, priority)])


def brightening(means: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The smooth difference of two layers, from (2,h,w) block means of it and of the overlap."""
    difference, shared = F.avg_pool2d(means, 5, 1, 2)
    offset = difference / shared.clamp_min(1e-6)
    return F.interpolate(offset[None, None], shape, mode="bilinear")[0, 0]
