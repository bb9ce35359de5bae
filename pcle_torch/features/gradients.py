"""Histograms of gradient direction over small square blocks of pixels."""

import math
from itertools import product

import torch
from torch import Tensor

from pcle_torch.models.kernels import dot_rows

# Pixels in one band. On the CPU the band's scratch arrays stay in the cache.
_CPU_BAND = 1 << 19
_GPU_BAND = 1 << 24


def triangles(places: Tensor, bins: int, reach: int) -> Tensor:
    """Each bin's share of `places` on the circle, 0 from `reach` bins away: (n,) → (n, bins)."""
    centres = torch.arange(bins, dtype=places.dtype, device=places.device)
    distance = (centres - places[:, None] + bins / 2) % bins - bins / 2
    return (1 - distance.abs_() / reach).clamp_min_(0)


def block_histograms(
    images: Tensor, masks: Tensor | None, block: int, bins: int, reach: int = 1
) -> Tensor:
    """Sum gradient magnitude by direction: (B, H, W) → (B, ⌈H/block⌉, ⌈W/block⌉, bins).

    Gradients are central differences; one that needs a pixel outside the bool `masks` or the
    image, or a pixel that is not finite, counts for nothing. Each is shared among the bins by
    `triangles`. Bin k points k / bins of a turn from +x towards +y.
    """
    batch, height, width = images.shape
    rows, columns = -(-height // block), -(-width // block)
    budget = _CPU_BAND if images.device.type == "cpu" else _GPU_BAND
    area = rows * columns * block**2
    group, band = max(1, min(batch, budget // area)), -(-rows // -(-area // budget))
    histograms = images.new_empty(batch, rows, columns, bins)

    # Allocated once: fresh memory costs more in page faults than the arithmetic done on it.
    padded = images.new_full((group, band * block + 2, columns * block + 2), math.nan)
    reals = images.new_empty(3, group * band * columns * block**2)
    integers = torch.empty_like(reals[0], dtype=torch.int32)
    indices = torch.empty_like(reals[0], dtype=torch.int64)
    # Two spare bins follow each block's own, so that no pixel's bin has to wrap round.
    sums = images.new_empty(group * band, columns * (bins + 2))
    first_bin = torch.arange(columns * block, dtype=torch.int32, device=images.device)
    first_bin = first_bin // block * (bins + 2)
    # Sharing between two bins and then spreading those is exactly the wider triangle.
    spread = triangles(torch.arange(bins + 2, device=images.device).to(images.dtype), bins, reach).T
    half_turn = images.new_full((), bins / 2)
    per_radian = bins / math.tau * (1 - 2 * torch.finfo(images.dtype).eps)  # keeps −π above bin 0

    for first, top in product(range(0, batch, group), range(0, rows, band)):
        part = slice(first, first + group)
        target = histograms[part, top : top + band]
        shape = (len(target), target.shape[1] * block, columns * block)
        dx, dy, angle, slot, index = (
            scratch[: math.prod(shape)].view(shape) for scratch in (*reals, integers, indices)
        )
        source = padded[: shape[0], : shape[1] + 2]
        _read_band(source, images[part], None if masks is None else masks[part], top * block - 1)
        # Reversed differences and half a turn more give the angle from 0 up.
        torch.sub(source[:, 1:-1, :-2], source[:, 1:-1, 2:], out=dx)
        torch.sub(source[:, :-2, 1:-1], source[:, 2:, 1:-1], out=dy)
        torch.atan2(dy, dx, out=angle).nan_to_num_(0)
        square = dx.mul_(dx).addcmul_(dy, dy)
        # On the CPU, `sqrt` takes a slow path for what is not finite, and `rsqrt` does not.
        magnitude = square.mul_(torch.rsqrt(square, out=dy)).nan_to_num_(0, 0)
        torch.add(half_turn, angle, alpha=per_radian, out=angle)
        index.copy_(slot.copy_(angle).add_(first_bin))
        share_above = angle.frac_().mul_(magnitude)
        share_below = magnitude.sub_(share_above)

        own = sums[: shape[0] * target.shape[1]].zero_()
        by_block_row = index.view(len(own), -1)
        own.scatter_add_(1, by_block_row, share_below.view(len(own), -1))
        own[:, 1:].scatter_add_(1, by_block_row, share_above.view(len(own), -1))
        target.copy_(dot_rows(own.view(-1, bins + 2), spread).view_as(target))
    return histograms


def _read_band(band: Tensor, images: Tensor, masks: Tensor | None, top: int) -> None:
    """Fill `band` with the rows from `top`, one column in, and no finite value outside the masks.

    Gradients that touch the outside are then not finite either, which saves eroding the masks.
    """
    start, stop = max(top, 0), min(top + band.shape[1], images.shape[1])
    band[:, : start - top] = math.nan
    band[:, stop - top :] = math.nan
    inner = band[:, start - top : stop - top, 1 : images.shape[2] + 1]
    if masks is None:
        inner.copy_(images[:, start:stop])
    else:
        # Dividing by 0 or 1 is vectorised on the CPU; `where` and casts from bool are not.
        inner.copy_(masks[:, start:stop].view(torch.uint8))
        torch.div(images[:, start:stop], inner, out=inner)
