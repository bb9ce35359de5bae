"""The responses of the 48 filters of Leung and Malik (2001), on a grid."""

import math
from numbers import Integral

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.nn.descriptors import (
    Descriptors,
    check_batch,
    grid_axis,
    grid_positions,
    takes_arrays,
)
from pcle_torch.ops.masks import disc_centres, discs_inside
from pcle_torch.ops.precision import floating, full_precision

RADIUS = 24
ORIENTATIONS = 6
ELONGATION = 3
SIGMAS = tuple(math.sqrt(2) ** power for power in (1, 2, 3, 4))

_FLAT = 1e-5  # responses below this share of the brightness are rounding errors


def leung_malik() -> Tensor:
    """The bank, (48, 49, 49) float64: 18 edges, 18 bars, 8 Laplacians and 4 Gaussians.

    Edges and bars go by scale, then by orientation. Each filter is cut to a disc, and has zero
    sum and unit L1 norm there. So a Gaussian gives its departure from the disc's mean.
    """
    offsets = torch.arange(-RADIUS, RADIUS + 1, dtype=torch.float64)
    x, y = torch.meshgrid(offsets, offsets, indexing="xy")
    square = x**2 + y**2
    angles = torch.arange(ORIENTATIONS, dtype=x.dtype)[:, None, None] * (math.pi / ORIENTATIONS)
    sigmas = torch.tensor(SIGMAS, dtype=x.dtype)[:, None, None]

    along = (x * angles.cos() + y * angles.sin()) / (ELONGATION * sigmas[:3, None])
    across = (y * angles.cos() - x * angles.sin()) / sigmas[:3, None]
    envelope = torch.exp(-(along**2 + across**2) / 2)
    edges, bars = (across * envelope).flatten(0, 1), ((across**2 - 1) * envelope).flatten(0, 1)
    spread = square / torch.cat([sigmas, 3 * sigmas]) ** 2
    gaussians = torch.exp(-spread / 2)
    bank = torch.cat([edges, bars, (spread - 2) * gaussians, gaussians[: len(SIGMAS)]])

    disc = square <= RADIUS**2
    bank = (bank - (bank * disc).sum((1, 2), keepdim=True) / disc.sum()) * disc
    return bank / bank.abs().sum((1, 2), keepdim=True)


class Textons(nn.Module):
    """The Leung–Malik responses of the discs whose centres are `step` pixels apart.

    Centres are at 24 + k · step, as far as the disc fits, row by row. A descriptor has unit
    length, so it ignores affine changes of brightness; flat patches and invalid descriptors give
    zeros. It does not ignore rotation. Gradients reach images that require them.
    """

    margin = RADIUS
    bank: Tensor

    def __init__(self, step: int = 8) -> None:
        super().__init__()
        if isinstance(step, bool) or not isinstance(step, Integral) or step < 1:
            raise InputError(
                f"the texton step must be a whole number of pixels, at least 1, not {step!r}"
            )
        self.step: int = int(step)
        self.stride = self.step
        self.register_buffer("bank", leung_malik().float(), persistent=False)

    def extra_repr(self) -> str:
        return f"step={self.step}"

    @full_precision()
    def responses(self, images: Tensor) -> Tensor:
        """Correlate float images with the bank at the grid points: (B, 1, H, W) → (B, N, 48)."""
        maps = F.conv2d(images, self.bank.to(images)[:, None], stride=self.step)
        return maps.flatten(2).mT.contiguous()

    @takes_arrays
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """Describe (B, 1, H, W) images inside masks of the same shape, bool or 0/1.

        Returns descriptors (B, N, 48), valid (B, N) and positions (N, 2), where N is
        ⌈(H - 48) / step⌉ · ⌈(W - 48) / step⌉. They are float64 for float64 images, else float32.
        """
        masks = check_batch(images, masks, 2 * RADIUS + 1)
        images = images.to(floating(images))
        inside = images[:, 0].isfinite()
        inside = inside if masks is None else inside & masks
        images = torch.where(inside[:, None], images, 0)
        valid = discs_inside(inside, RADIUS, self.step)
        axes = (disc_centres(side, RADIUS, self.step) for side in images.shape[2:])
        ys, xs = (grid_axis(axis, images.device) for axis in axes)

        responses = self.responses(images)
        length = torch.linalg.vector_norm(responses, dim=2)
        brightness = images[:, 0, ys[:, None], xs].flatten(1).abs()
        usable = valid & (length > _FLAT * brightness)
        scale = usable / length.where(usable, 1)
        positions = grid_positions(xs, ys).to(images.dtype)
        return Descriptors(responses * scale[..., None], valid, positions)
