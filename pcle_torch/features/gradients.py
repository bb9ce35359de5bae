"""Histograms of gradient direction over small square blocks of pixels."""

import math

import torch
from torch import Tensor

# Pixels in one band. On the CPU the band's scratch arrays stay in the cache.
_CPU_BAND = 1 << 19
_GPU_BAND = 1 << 24


def block_histograms(images: Tensor, masks: Tensor | None, block: int, bins: int) -> Tensor:
    """Sum gradient magnitude by direction: (B, H, W) → (B, ⌈H/block⌉, ⌈W/block⌉, bins).

    Gradients are central differences; one that needs a pixel outside the bool `masks` or the
    image, or a pixel that is not finite, counts for nothing. Each is shared linearly between the
    two nearest bins. Bin k points k / bins of a turn from +x towards +y; `bins` is a power of two.
    """
    batch, height, width = images.shape
    rows, columns = -(-height // block), -(-width // block)
    padded = _poison_outside(images, masks, rows * block, columns * block)
    histograms = images.new_zeros(batch, rows, columns * bins)

    budget = _CPU_BAND if images.device.type == "cpu" else _GPU_BAND
    bands = -(-batch * rows * columns * block**2 // budget)
    band = -(-rows // bands)
    # Allocated once: fresh memory costs more in page faults than the arithmetic done on it.
    pixels = batch * band * columns * block**2
    reals = images.new_empty(3, pixels)
    integers = images.new_empty(2, pixels, dtype=torch.int32)
    indices = images.new_empty(pixels, dtype=torch.int64)
    first_bin = torch.arange(columns * block, dtype=torch.int32, device=images.device)
    first_bin = first_bin // block * bins
    full_turn = images.new_full((), bins)

    for top in range(0, rows, band):
        target = histograms[:, top : top + band]
        shape = (batch, target.shape[1] * block, columns * block)
        dx, dy, angle, bin_below, slot, index = (
            scratch[: math.prod(shape)].view(shape) for scratch in (*reals, *integers, indices)
        )
        source = padded[:, top * block : (top + band) * block + 2]
        torch.sub(source[:, 1:-1, 2:], source[:, 1:-1, :-2], out=dx)
        torch.sub(source[:, 2:, 1:-1], source[:, :-2, 1:-1], out=dy)
        torch.atan2(dy, dx, out=angle).nan_to_num_(0)
        square = dx.mul_(dx).addcmul_(dy, dy)
        # On the CPU, `sqrt` takes a slow path for what is not finite, and `rsqrt` does not.
        magnitude = square.mul_(torch.rsqrt(square, out=dy)).nan_to_num_(0, 0)
        # In bins, and a turn further on, so that truncation rounds down.
        torch.add(full_turn, angle, alpha=bins / math.tau, out=angle)
        bin_below.copy_(angle)
        share_above = angle.frac_().mul_(magnitude)
        share_below = magnitude.sub_(share_above)

        by_block_row = (batch, target.shape[1], -1)
        for share in (share_below, share_above):
            index.copy_(torch.bitwise_and(bin_below, bins - 1, out=slot).add_(first_bin))
            target.scatter_add_(2, index.view(by_block_row), share.view(by_block_row))
            if share is share_below:
                bin_below.add_(1)
    return histograms.view(batch, rows, columns, bins)


def _poison_outside(images: Tensor, masks: Tensor | None, height: int, width: int) -> Tensor:
    """Pad to (B, height + 2, width + 2), with no finite value outside the masks and the images.

    Gradients that touch the outside are then not finite either, which saves eroding the masks.
    """
    padded = images.new_empty(len(images), height + 2, width + 2)
    bottom, right = images.shape[1] + 1, images.shape[2] + 1
    for border in (padded[:, 0], padded[:, bottom:], padded[:, :, 0], padded[:, :, right:]):
        border.fill_(math.nan)
    inner = padded[:, 1:bottom, 1:right]
    if masks is None:
        inner.copy_(images)
    else:
        # Dividing by 0 or 1 is vectorised on the CPU; `where` and casts from bool are not.
        torch.div(images, inner.copy_(masks.view(torch.uint8)), out=inner)
    return padded
