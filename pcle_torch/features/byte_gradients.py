"""`block_histograms` for 8-bit images on the CPU, by looking each gradient up.

An 8-bit image has only 511² gradients. A table holds each one's histogram, so a block's is a sum
of rows: one embedding bag, with no arctangent, root or scatter. Real images use few of the rows,
which stay in the cache.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.features.gradients import triangles

_SPAN = 511  # differences from −255 to 255
_BAND = 1 << 20  # pixels at a time


@cache
def _table(bins: int, reach: int) -> Tensor:
    """(511², bins), by dx and then dy."""
    steps = torch.arange(-255, 256, dtype=torch.float64)
    dx, dy = torch.cartesian_prod(steps, steps).T[..., None]
    place, magnitude = torch.atan2(dy, dx) * (bins / math.tau), torch.hypot(dx, dy)
    below = place.floor()
    shares = torch.cat([1 + below - place, place - below], 1) * magnitude
    columns = torch.cat([below, below + 1], 1).long() % bins
    narrow = torch.zeros(len(dx), bins, dtype=torch.float32).scatter_(1, columns, shares.float())
    return narrow @ triangles(torch.arange(bins, dtype=torch.float32), bins, reach)


def byte_histograms(
    images: Tensor, masks: Tensor | None, block: int, bins: int, reach: int = 1
) -> Tensor:
    """(B, H, W) uint8 → (B, ⌈H/block⌉, ⌈W/block⌉, bins) float32."""
    batch, height, width = images.shape
    rows, columns = -(-height // block), -(-width // block)
    area = rows * columns * block**2
    group, band = max(1, _BAND // area), -(-rows // -(-area // _BAND))
    histograms = torch.empty(batch, rows, columns, bins, dtype=torch.float32)
    frame = 1, columns * block - width + 1, 1, rows * block - height + 1
    for first in range(0, batch, group):
        part = slice(first, first + group)
        inside = torch.ones_like(images[part]) if masks is None else masks[part].view(torch.uint8)
        pixels, inside = F.pad(images[part], frame), F.pad(inside, frame)
        for top in range(0, rows, band):
            some = slice(top * block, (top + band) * block + 2)
            codes = _codes(pixels[:, some], inside[:, some], block)
            target = histograms[part, top : top + band]
            target.copy_(F.embedding_bag(codes, _table(bins, reach), mode="sum").view(target.shape))
    return histograms


def _codes(pixels: Tensor, inside: Tensor, block: int) -> Tensor:
    """Each block's rows of the table, (blocks, block²), from (B, h + 2, w + 2) with a frame."""
    left, right, up, down = (
        (..., slice(y, y - 2 or None), slice(x, x - 2 or None))
        for y, x in ((1, 0), (1, 2), (0, 1), (2, 1))
    )
    usable = (inside[left] & inside[right] & inside[up] & inside[down]).short()
    levels = pixels.short()
    dx = (levels[right] - levels[left]).mul_(usable).add_(255)
    dy = (levels[down] - levels[up]).mul_(usable).add_(255)
    codes = dy.int().add_(dx.int(), alpha=_SPAN)
    return codes.view(-1, block, codes.shape[2]).mT.reshape(-1, block**2)
