"""Histograms of oriented gradients (Dalal and Triggs 2005) of a mosaic's region of interest."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcle_torch.nn.descriptors import Descriptors, check_batch, takes_arrays
from pcle_torch.ops.masks import rectangle_inside

CELL = 8
BINS = 9
CLIP = 0.2


def hog(images: Tensor) -> Tensor:
    """(B, H, W) → (B, (H/8 − 1) · (W/8 − 1) · 36), in scikit-image's layout.

    Cells of 8 pixels have 9 unsigned directions. Blocks of 2 × 2 cells are normalised by L2-Hys.
    """
    batch, height, width = images.shape
    rows, columns = height // CELL, width // CELL
    dx = F.pad(images[:, :, 2:] - images[:, :, :-2], (1, 1))[:, : rows * CELL, : columns * CELL]
    dy = F.pad(images[:, 2:] - images[:, :-2], (0, 0, 1, 1))[:, : rows * CELL, : columns * CELL]
    # Folded onto dy ≥ 0 by signs, so that a horizontal gradient is in the first bin exactly.
    angle = torch.atan2(dy.abs(), dx * (dy.sign() + (dy == 0) * dx.sign()))
    bins = angle.detach().mul_(BINS / math.pi).long().clamp_max_(BINS - 1)
    flat = (dx == 0) & (dy == 0)  # where the length has no slope
    lengths = torch.hypot(dx.masked_fill(flat, 1), dy).masked_fill(flat, 0)
    shape = batch, rows, CELL, columns, CELL
    # A sum for each direction, since a GPU's scatter would add in another order on every run.
    sums = [(lengths * (bins == own)).reshape(shape).sum((2, 4)) for own in range(BINS)]
    cells = torch.stack(sums, 3) / CELL**2
    corners = (cells[:, :-1, :-1], cells[:, :-1, 1:], cells[:, 1:, :-1], cells[:, 1:, 1:])
    return _unit(_unit(torch.cat(corners, 3)).clamp_max(CLIP)).flatten(1)


def _unit(blocks: Tensor) -> Tensor:
    return blocks * (blocks.square().sum(3, keepdim=True) + 1e-10).rsqrt()


class HoG(nn.Module):
    """One descriptor an image: the HoG of the largest rectangle in its mask, resized to `size`.

    Gradients reach images through each edge's strength, and not through its choice of direction.
    """

    def __init__(self, size: int = 128) -> None:
        super().__init__()
        self.size = size

    @takes_arrays
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """(B, 1, H, W) → descriptors (B, 1, D), valid where the rectangle holds a block."""
        masks = check_batch(images, masks, 1)
        images = images if images.is_floating_point() else images.float()
        crops = list(images)
        if masks is not None:
            boxes = [rectangle_inside(mask) for mask in masks]
            crops = [
                image[:, rows, columns] if mask.any() else image[:, :1, :1]
                for image, mask, (rows, columns) in zip(images, masks, boxes, strict=True)
            ]
        size = self.size, self.size
        resized = torch.cat(
            [F.interpolate(crop[None], size, mode="bilinear", antialias=True) for crop in crops]
        )[:, 0]
        resized = resized / resized.std((1, 2), keepdim=True).clamp_min(1e-6)  # any bit depth
        valid = torch.tensor([[min(c.shape[1:]) >= 2 * CELL] for c in crops], device=images.device)
        centre = images.new_tensor([[(images.shape[3] - 1) / 2, (images.shape[2] - 1) / 2]])
        return Descriptors(hog(resized)[:, None], valid, centre)
