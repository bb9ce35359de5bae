"""What every dense descriptor shares: its result, its input checks and its grid."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.errors import InputError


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


def grid_axis(centres: range, device: torch.device) -> Tensor:
    return torch.arange(centres.start, centres.stop, centres.step, device=device)


def grid_positions(xs: Tensor, ys: Tensor) -> Tensor:
    """Every (x, y) of a grid, row by row: (len(ys) · len(xs), 2)."""
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).flatten(0, 1)
