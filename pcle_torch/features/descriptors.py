"""What every dense descriptor shares: its result, its input checks, its grid and its mask test."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.errors import InputError

_DISC_TEST_ELEMENTS = 1 << 23


class Descriptors(NamedTuple):
    """N descriptors of D numbers for each of B images."""

    descriptors: Tensor
    """(B, N, D)."""
    valid: Tensor
    """(B, N) bool: whether the descriptor lies inside the mask."""
    positions: Tensor
    """(N, 2): x and y in pixels, with the centre of the first pixel at 0."""


def check_batch(images: Tensor, masks: Tensor | None, size: int) -> Tensor | None:
    """Refuse all but (B, 1, H, W) images at least `size` a side; return (B, H, W) bool masks."""
    if not isinstance(images, Tensor) or not isinstance(masks, Tensor | None):
        raise InputError("images and masks must be tensors; convert arrays with torch.as_tensor")
    if images.ndim != 4 or images.shape[1] != 1 or images.is_complex():
        raise InputError(
            f"images must be real and grey, of shape (B, 1, H, W), not {images.dtype} "
            f"{tuple(images.shape)}; pass one (H, W) image as image[None, None]"
        )
    batch, _, height, width = images.shape
    if min(height, width) < size:
        raise InputError(
            f"an image of {width}×{height} pixels is smaller than one descriptor "
            f"({size}×{size}); use a smaller radius or a larger image"
        )
    if masks is None:
        return None
    if masks.shape not in (images.shape, (batch, height, width)):
        raise InputError(
            f"masks have shape {tuple(masks.shape)}; give one for each image, "
            f"of shape {tuple(images.shape)}"
        )
    return masks.reshape(batch, height, width).to(images.device, torch.bool)


def grid_axis(length: int, radius: int, step: int, device: torch.device) -> Tensor:
    """The centres, along one axis, of the discs that fit into `length` pixels."""
    return torch.arange(radius, length - radius, step, device=device)


def grid_positions(xs: Tensor, ys: Tensor) -> Tensor:
    """Every (x, y) of a grid, row by row: (len(ys) · len(xs), 2)."""
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).flatten(0, 1)


def discs_inside(masks: Tensor, radius: int, step: int) -> Tensor:
    """Whether each grid point's disc, dx² + dy² ≤ radius², is inside: (B, H, W) → (B, N) bool.

    This is an exact erosion, made only at the grid points and one axis at a time.
    """
    size = 2 * radius + 1
    dtype = torch.uint8 if radius < 255 else torch.int16
    offsets = torch.arange(-radius, radius + 1, device=masks.device)
    # A hole dy rows away spoils the centres that are fewer than reach[dy] columns from it.
    reach = ((radius**2 - offsets**2).double().sqrt().floor() + 1).to(dtype)[:, None]
    reach = reach.repeat(1, masks.shape[2])  # broadcasting bytes is not vectorised
    distance = offsets.abs().to(dtype)
    holes = masks.view(torch.uint8).to(dtype) - 1  # all bits set; unlike `*`, `&` is vectorised
    bands = holes.unfold(1, size, step).transpose(2, 3)  # (B, rows, size, W)
    rows = max(1, _DISC_TEST_ELEMENTS // max(1, math.prod(bands[:, 0].shape)))
    spoiled = [
        (_row_maximum(part & reach).unfold(2, size, step) > distance).view(torch.uint8).amax(3)
        for part in bands.split(rows, dim=1)
    ]
    return torch.cat(spoiled, dim=1).flatten(1) == 0


def _row_maximum(values: Tensor) -> Tensor:
    """`values.amax(-2)` by folding in place, which for bytes is several times faster on the CPU."""
    while (rows := values.shape[-2]) > 1:
        half = rows // 2
        values[..., :half, :].clamp_min_(values[..., -half:, :])
        values = values[..., : rows - half, :]
    return values.squeeze(-2)
