"""What every dense descriptor shares: its result, its input checks and its grid."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from pcle_torch.arrays import as_tensor, in_kind
from pcle_torch.errors import InputError

Forward = TypeVar("Forward", bound=Callable[..., "Descriptors"])


class Descriptors(NamedTuple):
    """N descriptors of D numbers for each of B images."""

    descriptors: Tensor
    """(B, N, D)."""
    valid: Tensor
    """(B, N) bool: whether the descriptor lies inside the mask."""
    positions: Tensor
    """(N, 2): x and y in pixels, with the centre of the first pixel at 0."""


def takes_arrays(forward: Forward) -> Forward:
    """Let a descriptor take arrays, which it describes on its own device and answers in kind."""

    @wraps(forward)
    def converted(self: torch.nn.Module, images: Any, masks: Any = None) -> Descriptors:
        masks = None if masks is None else as_tensor(masks, "masks")
        if isinstance(images, Tensor):
            return forward(self, images, masks)
        own = next(iter([*self.parameters(), *self.buffers()]), torch.empty(0))
        with torch.no_grad():
            found = forward(self, as_tensor(images, "images").to(own.device), masks)
        return Descriptors(*(in_kind(part, images) for part in found))

    return cast(Forward, converted)


def check_batch(images: Tensor, masks: Tensor | None, size: int) -> Tensor | None:
    """Refuse all but (B, 1, H, W) images at least `size` a side; return (B, H, W) bool masks."""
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
