"""SIFT at sparse Harris and Hessian points (Zhang et al. 2007), in three octaves."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcle_torch.nn.descriptors import Descriptors, check_batch, takes_arrays
from pcle_torch.nn.sift import DenseSIFT
from pcle_torch.ops.precision import floating, full_precision

SCALES = (2, 4, 8)
"""Each octave's σ in pixels, which is also the side of the cells that its detectors work on."""
REACH = 6
"""In cells: how far the detectors see, how far a point must be the strongest, and SIFT's radius."""

_FLAT = 1e-6  # gradients below this share of the brightness are rounding errors


def corner_responses(cells: Tensor) -> Tensor:
    """Harris's measure and the Hessian's determinant at σ = 1: (B, 1, h, w) → (B, 2, h, w)."""
    from kornia.feature import harris_response, hessian_response
    from kornia.filters import gaussian_blur2d

    smooth = gaussian_blur2d(cells, (5, 5), (1.0, 1.0))
    return torch.cat([harris_response(smooth), hessian_response(smooth)], dim=1)


def interest_points(images: Tensor, masks: Tensor, scale: int) -> Tensor:
    """The cells where either detector peaks: (B, 1, H, W) → (B, H // scale, W // scale) bool.

    Candidates are the cells that are not flat and see only tissue. There is no threshold, so
    contrast does not matter and the strongest candidate is always a point.
    """
    cells = F.avg_pool2d(torch.where(masks, images, 0), scale)
    holes = F.pad(F.max_pool2d((~masks).float(), scale), (REACH,) * 4, value=1)
    for window in (1, 2 * REACH + 1), (2 * REACH + 1, 1):
        holes = F.max_pool2d(holes, window, 1)
    responses = corner_responses(cells)
    candidates = (holes == 0) & (responses[:, :1].abs() > (_FLAT * cells) ** 4)
    return (_peaks(torch.where(candidates, responses, -math.inf)) & candidates).any(1)


def _peaks(values: Tensor) -> Tensor:
    """Where (B, C, h, w) is largest within `REACH` along both axes. The first of equals wins."""
    own = torch.arange(math.prod(values.shape[2:]), device=values.device).view(values.shape[2:])
    size = 2 * REACH + 1
    rows, across = F.max_pool2d(values, (1, size), 1, (0, REACH), return_indices=True)
    _, down = F.max_pool2d(rows, (size, 1), 1, (REACH, 0), return_indices=True)
    peaks: Tensor = (across == own) & (down == own)
    return peaks


class _Octave(DenseSIFT):
    """Oriented SIFT at the centres of those cells, `step` pixels a side, that are points."""

    def at_points(self, images: Tensor, masks: Tensor) -> Descriptors:
        points = interest_points(images.detach(), masks, self.step)
        rows, columns = points.any(0).nonzero().unbind(1)
        ys, xs = (range(self.step // 2, n * self.step, self.step) for n in points.shape[1:])
        positions = torch.stack([columns, rows], dim=1) * self.step + self.step // 2
        valid = points[:, rows, columns]
        maps = self.block_maps(images[:, 0], masks[:, 0])
        around = self.surroundings(maps, ys, xs)[:, rows, columns]
        descriptors = self.assemble(maps, positions, valid, around)
        return Descriptors(descriptors, valid & descriptors.any(2), positions.to(images.dtype))


class HarrisHessianSIFT(nn.Module):
    """Oriented SIFT of discs of radius 6σ about corners and blobs of σ = 2, 4 and 8 pixels.

    The positions are the points of all the images in a batch, octave by octave, and `valid` says
    which are an image's own. A flat image has none. Gradients reach images through the
    descriptors, and not through the choice of points.
    """

    size = (2 * REACH + 1) * SCALES[0]
    """The side of the smallest square of tissue that can hold a point."""
    step = 4
    """Sets the size of tiles and batches; the points themselves are further apart."""

    def __init__(self) -> None:
        super().__init__()
        self._octaves = [_Octave(REACH * scale, scale) for scale in SCALES]
        self.stride = math.lcm(*(octave.stride for octave in self._octaves))
        self.margin = max((2 * REACH + 1) * SCALES[-1], self._octaves[-1].margin)

    @takes_arrays
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """Describe (B, 1, H, W) images inside masks of the same shape, bool or 0/1.

        Returns descriptors (B, N, 128), valid (B, N) and positions (N, 2). They are float64 for
        float64 images, else float32.
        """
        masks = check_batch(images, masks, self.size)
        images = images.to(floating(images))
        inside = images.isfinite() if masks is None else images.isfinite() & masks[:, None]
        octaves = [o for o in self._octaves if (2 * REACH + 1) * o.step <= min(images.shape[2:])]
        with full_precision():
            parts = [octave.at_points(images, inside) for octave in octaves]
        descriptors, valid, positions = zip(*parts, strict=True)
        return Descriptors(torch.cat(descriptors, 1), torch.cat(valid, 1), torch.cat(positions))
