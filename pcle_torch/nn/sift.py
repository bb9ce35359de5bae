"""Dense SIFT (Lowe 2004) on a grid, masked, and turned to the dominant gradient direction.

Gradients are summed into small blocks, once. The block maps are smoothed, so that a cell's
histogram is one bilinear look-up at its centre, wherever the turn of the descriptor puts that.
"""

import math
from numbers import Integral

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.nn.descriptors import (
    Descriptors,
    check_batch,
    grid_axis,
    grid_positions,
    takes_arrays,
)
from pcle_torch.ops.batching import batch_size, in_batches
from pcle_torch.ops.gradients import block_histograms
from pcle_torch.ops.masks import disc_centres, discs_inside
from pcle_torch.ops.pooling import gaussian_pool
from pcle_torch.ops.precision import floating
from pcle_torch.ops.sift import BINS, CELLS, FINE_BINS, LENGTH, sift_descriptors

# Gaussians, in cells: σ, and where they are cut off.
CELL_SIGMA, CELL_CUTOFF = 0.45, 1.25
DIRECTION_SIGMA, DIRECTION_CUTOFF = 1.0, 3.0

_CORNER = (CELLS - 1) / math.sqrt(2)  # how far, in cells, the corner cells are from the centre
_LONGEST_STRIDE = 2048
_CPU_BYTES = 1 << 26  # of working memory at a time


class DenseSIFT(nn.Module):
    """SIFT descriptors of the discs of `radius` pixels whose centres are `step` pixels apart.

    Centres are at radius + k · step, as far as the disc fits, row by row. A descriptor has 4×4
    cells of radius / 2 pixels and 8 directions, in VLFeat's order: 32 · row + 8 · column +
    direction. It has unit length, except that flat patches and invalid descriptors give zeros.
    It ignores affine changes of brightness and, if `oriented`, rotation. Gradients reach
    images that require them, through the ops' plain forms, which are slower.
    """

    takes_bytes = True

    def __init__(self, radius: int = 60, step: int = 20, oriented: bool = True) -> None:
        super().__init__()
        for name, value, least in (("radius", radius, 2), ("step", step, 1)):
            if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
                raise InputError(
                    f"the SIFT {name} must be a whole number of pixels, at least {least}, "
                    f"not {value!r}"
                )
        if oriented not in (True, False):
            raise InputError(f"oriented must be True or False, not {oriented!r}")
        self.radius = int(radius)
        self.step = int(step)
        self.oriented = bool(oriented)

    def extra_repr(self) -> str:
        return f"radius={self.radius}, step={self.step}, oriented={self.oriented}"

    @property
    def block(self) -> int:
        """The side of a block in pixels: about a fifth of a cell, less if tiles would be huge."""
        wanted = max(2, round(self.radius / 10)) if self.radius >= 8 else 1
        longest = max(self.step, _LONGEST_STRIDE)
        return max(side for side in range(1, wanted + 1) if math.lcm(side, self.step) <= longest)

    @property
    def stride(self) -> int:
        """Cropping a multiple of this many pixels keeps both the grid and the blocks in place."""
        return math.lcm(self.step, self.block)

    @property
    def margin(self) -> int:
        """No pixel further than this along x or y from its centre affects a descriptor."""
        cells = max(_CORNER + CELL_CUTOFF, DIRECTION_CUTOFF)
        return math.ceil(cells * self.radius / 2) + 3 * self.block + 1

    @takes_arrays
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """Describe (B, 1, H, W) images inside masks of the same shape, bool or 0/1.

        Returns descriptors (B, N, 128), valid (B, N) and positions (N, 2), where N is
        ⌈(H - 2 · radius) / step⌉ · ⌈(W - 2 · radius) / step⌉. Results are float64 for float64
        images and float32 for all others.
        """
        masks = check_batch(images, masks, 2 * self.radius + 1)
        batch, _, height, width = images.shape
        device, dtype = images.device, floating(images)
        ys, xs = (disc_centres(length, self.radius, self.step) for length in (height, width))
        positions = grid_positions(*(grid_axis(axis, device) for axis in (xs, ys)))
        if masks is None:
            valid = torch.ones(batch, len(positions), dtype=torch.bool, device=device)
        else:
            valid = discs_inside(masks, self.radius, self.step)

        def describe(part: slice) -> tuple[slice, Tensor]:
            pixels = images[part, 0] if images.dtype == torch.uint8 else images[part, 0].to(dtype)
            maps = self.block_maps(pixels, None if masks is None else masks[part])
            around = self.surroundings(maps, ys, xs).flatten(1, 2) if self.oriented else None
            return part, self.assemble(maps, positions, valid[part], around)

        # The image, three sets of block maps, and the result.
        each = 4 * (height * width * (1 + 3 * FINE_BINS // self.block**2) + len(positions) * LENGTH)
        size = batch_size(device, each, on_cpu=max(1, _CPU_BYTES // each), most=max(1, batch))
        descriptors = torch.empty(*valid.shape, LENGTH, dtype=dtype, device=device)
        for part, found in in_batches(describe, batch, size, f"describe {width}×{height} pixels"):
            if len(found) == batch:
                descriptors = found
            else:
                descriptors[part] = found
        return Descriptors(descriptors, valid, positions.to(dtype))

    def block_maps(self, images: Tensor, masks: Tensor | None) -> Tensor:
        """Each block's histogram of directions: (B, H, W) → (B, h, w, C)."""
        return block_histograms(images, masks, self.block, FINE_BINS if self.oriented else BINS)

    def surroundings(self, maps: Tensor, ys: range, xs: range) -> Tensor:
        """The histograms that decide the turn, at a grid of pixels: (B, len(ys), len(xs), C)."""
        reach = math.ceil(DIRECTION_CUTOFF * (self.radius / 2) / self.block)
        return gaussian_pool(maps, ys, xs, self.block, DIRECTION_SIGMA * self._cell, reach)

    def assemble(
        self, maps: Tensor, positions: Tensor, valid: Tensor, around: Tensor | None
    ) -> Tensor:
        """Descriptors (B, N, 128) at pixels (N, 2), turned by their `surroundings` (B, N, C)."""
        block, cell = self.block, self._cell
        # Turned corner cells may lie just outside the image.
        border = math.ceil((_CORNER - CELLS / 2) * cell) + 1
        ys, xs = (range(-border, length + border) for length in maps.shape[1:3])
        cells = gaussian_pool(maps, ys, xs, 1, CELL_SIGMA * cell, math.ceil(CELL_CUTOFF * cell))
        return sift_descriptors(cells, positions + border * block, valid, around, block, cell)

    @property
    def _cell(self) -> float:
        """The side of a cell, in blocks."""
        return self.radius / 2 / self.block
