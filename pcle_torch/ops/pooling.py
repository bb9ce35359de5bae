"""Gaussian sums of block maps, at the points of a grid."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op


def _examples() -> Iterator[tuple[Any, ...]]:
    maps = torch.rand(2, 9, 13, 16, generator=torch.Generator().manual_seed(0))
    yield maps, range(7, 25, 4), range(7, 36, 5), 3, 1.7, 5
    yield maps[..., ::2], range(-2, 11), range(-2, 15), 1, 0.9, 2
    yield maps[:1, :2, :3, :8], range(1, 2), range(-9, 12, 2), 2, 4.0, 3


@op(_examples)
def gaussian_pool(
    maps: Tensor, ys: range, xs: range, block: int, sigma: float, reach: int
) -> Tensor:
    """Weighted sums about each pixel (x, y): (B, h, w, C) → (B, len(ys), len(xs), C).

    An entry of the maps stands for a square of `block` pixels, and those beyond the edge are 0.
    `sigma` is in blocks, and the sum runs over `reach` of them each way from the pixel's own.
    """
    for axis, centres in (1, ys), (2, xs):
        pixels = torch.arange(centres.start, centres.stop, centres.step, device=maps.device)
        taps = pixels[:, None] // block + torch.arange(-reach, reach + 1, device=maps.device)
        # In whole numbers first, so that precision is the same all over an image.
        distance = ((taps * block - pixels[:, None]).to(maps.dtype) + (block - 1) / 2) / block
        inside = taps.clamp(0, maps.shape[axis] - 1)
        weights = torch.exp(distance.square() * (-0.5 / sigma**2)) * (inside == taps)
        lines = maps.movedim(axis, 0)
        sums = F.embedding_bag(inside, lines.flatten(1), per_sample_weights=weights, mode="sum")
        maps = sums.view(len(centres), *lines.shape[1:]).movedim(0, axis)
    return maps.contiguous()
