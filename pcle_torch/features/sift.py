"""Dense SIFT (Lowe 2004) on a grid, masked, and turned to the dominant gradient direction.

Gradients are summed into small blocks, once. The block maps are smoothed, so that a cell's
histogram is one bilinear look-up at its centre, wherever the turn of the descriptor puts that.
"""

import math
from numbers import Integral

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.features.byte_gradients import byte_histograms
from pcle_torch.features.descriptors import (
    Descriptors,
    check_batch,
    discs_inside,
    grid_axis,
    grid_positions,
)
from pcle_torch.features.gradients import block_histograms
from pcle_torch.ops.precision import full_precision

CELLS = 4  # along each side
BINS = 8
FINE_BINS = 16  # before an oriented descriptor is turned
CLIP = 0.2

# Gaussians, in cells: σ, and where they are cut off.
CELL_SIGMA, CELL_CUTOFF = 0.45, 1.25
DIRECTION_SIGMA, DIRECTION_CUTOFF = 1.0, 3.0
WINDOW_SIGMA = 2.0

_CORNER = (CELLS - 1) / math.sqrt(2)  # how far, in cells, the corner cells are from the centre
_LONGEST_STRIDE = 2048

# Work done at a time, by device: numbers in the images and block maps, and descriptors.
_CPU_NUMBERS, _GPU_NUMBERS = 1 << 23, 1 << 27
_CPU_DESCRIPTORS, _GPU_DESCRIPTORS = 1 << 12, 1 << 19


class DenseSIFT(nn.Module):
    """SIFT descriptors of the discs of `radius` pixels whose centres are `step` pixels apart.

    Centres are at radius + k · step, as far as the disc fits, row by row. A descriptor has 4×4
    cells of radius / 2 pixels and 8 directions, in VLFeat's order: 32 · row + 8 · column +
    direction. It has unit length, except that flat patches and invalid descriptors give zeros.
    It ignores affine changes of brightness and, if `oriented`, rotation. No gradient flows
    back to the images. On the CPU it is fastest on uint8.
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

    @torch.no_grad()
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """Describe (B, 1, H, W) images inside masks of the same shape, bool or 0/1.

        Returns descriptors (B, N, 128), valid (B, N) and positions (N, 2), where N is
        ⌈(H - 2 · radius) / step⌉ · ⌈(W - 2 · radius) / step⌉. Results are float64 for float64
        images and float32 for all others.
        """
        masks = check_batch(images, masks, 2 * self.radius + 1)
        batch, _, height, width = images.shape
        device, block = images.device, self.block
        dtype = torch.float64 if images.dtype == torch.float64 else torch.float32
        xs, ys = (grid_axis(length, self.radius, self.step, device) for length in (width, height))
        positions = grid_positions(xs, ys)
        if masks is None:
            valid = torch.ones(batch, len(positions), dtype=torch.bool, device=device)
        else:
            valid = discs_inside(masks, self.radius, self.step)

        bins = FINE_BINS if self.oriented else BINS
        budget = _CPU_NUMBERS if device.type == "cpu" else _GPU_NUMBERS
        group = max(1, int(budget / (height * width * (1 + 2 * bins / block**2))))
        descriptors = torch.empty(*valid.shape, CELLS**2 * BINS, dtype=dtype, device=device)
        with full_precision():
            for start in range(0, batch, group):
                part = slice(start, start + group)
                pixels, inside = images[part, 0], None if masks is None else masks[part]
                if pixels.dtype == torch.uint8 and device.type == "cpu":
                    maps = byte_histograms(pixels, inside, block, bins, bins // BINS)
                else:
                    maps = block_histograms(pixels.to(dtype), inside, block, bins, bins // BINS)
                if self.oriented:
                    turns = self._dominant_directions(maps, xs, ys)
                else:
                    turns = maps.new_zeros(len(maps), len(positions))
                self._assemble(maps, positions, turns, valid[part], descriptors[part])
        return Descriptors(descriptors, valid, positions.to(dtype))

    def _dominant_directions(self, maps: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
        """The peak of each grid point's histogram, in fine bins: (B, h, w, 16) → (B, N)."""
        batch, rows, columns, bins = maps.shape
        pooled = self._pool_at(maps.view(batch, rows, -1), ys)
        histograms = self._pool_at(pooled.view(-1, columns, bins), xs).view(batch, -1, bins)
        peak, index = histograms.max(dim=2, keepdim=True)
        before, after = (histograms.gather(2, (index + side) % bins) for side in (-1, 1))
        curvature = ((peak - before) + (peak - after)).clamp_min(torch.finfo(maps.dtype).tiny)
        return (index + 0.5 * (after - before) / curvature).squeeze(2).nan_to_num_(0)

    def _pool_at(self, maps: Tensor, centres: Tensor) -> Tensor:
        """Gaussian sums of blocks about pixel `centres` along one axis: (M, L, C) → (M · n, C)."""
        count, length, channels = maps.shape
        block, cell = self.block, self.radius / 2
        reach = math.ceil(DIRECTION_CUTOFF * cell / block)
        taps = centres[:, None] // block + torch.arange(-reach, reach + 1, device=maps.device)
        distance = (taps * block - centres[:, None]).to(maps.dtype) + (block - 1) / 2
        inside = taps.clamp(0, length - 1)
        weights = _gaussian(distance / cell, DIRECTION_SIGMA) * (inside == taps)
        starts = torch.arange(0, count * length, length, device=maps.device)
        return F.embedding_bag(
            (starts[:, None, None] + inside).flatten(0, 1),
            maps.view(-1, channels),
            per_sample_weights=weights.repeat(count, 1),
            mode="sum",
        )

    def _smooth(self, maps: Tensor, border: int) -> Tensor:
        """Pool a cell about every block: (B, h, w, C) → (B, h + 2 · border, w + 2 · border, C)."""
        bins = maps.shape[3]
        cell = self.radius / 2 / self.block
        reach = math.ceil(CELL_CUTOFF * cell)
        taps = torch.arange(-reach, reach + 1, dtype=maps.dtype, device=maps.device)
        kernel = _gaussian(taps / cell, CELL_SIGMA).repeat(bins, 1, 1, 1)
        planes = maps.permute(0, 3, 1, 2)  # channels last, which makes these convolutions fast
        planes = F.conv2d(planes, kernel, padding=(0, reach + border), groups=bins)
        planes = F.conv2d(planes, kernel.mT, padding=(reach + border, 0), groups=bins)
        return planes.permute(0, 2, 3, 1).contiguous()

    def _assemble(
        self, maps: Tensor, positions: Tensor, turns: Tensor, valid: Tensor, out: Tensor
    ) -> None:
        """Fill `out` (B, N, 128) from block maps (B, h, w, C) and turns (B, N) in fine bins."""
        block, device = self.block, maps.device
        cell = self.radius / 2 / block
        # Turned corner cells may lie just outside the image.
        border = math.ceil((_CORNER - CELLS / 2) * cell) + 1
        maps = self._smooth(maps, border)
        batch, rows, columns, bins = maps.shape

        # Whole blocks are kept apart from fractions, so that precision is the same everywhere.
        home = positions // block + border
        starts = torch.arange(batch, device=device)[:, None] * (rows * columns)
        homes = (starts + home[:, 1] * columns + home[:, 0]).view(-1, 1).int()
        phases = (((positions % block).to(maps.dtype) - (block - 1) / 2) / block).repeat(batch, 1)
        side = torch.arange(CELLS, dtype=maps.dtype, device=device) - (CELLS - 1) / 2
        layout = grid_positions(side, side)
        window = _gaussian(layout, WINDOW_SIGMA).prod(1)
        across, down = (layout * cell).T.contiguous()

        size = _CPU_DESCRIPTORS if device.type == "cpu" else _GPU_DESCRIPTORS
        pieces = -(-len(homes) // size)
        columns_of = (homes, phases, turns.view(-1, 1), valid.view(-1, 1), out.flatten(0, 1))
        for home, phase, turn, keep, target in zip(
            *(tensor.chunk(pieces) for tensor in columns_of), strict=True
        ):
            angle = turn * (math.tau / FINE_BINS)
            cos, sin = angle.cos(), angle.sin()
            x = phase[:, :1].addcmul(cos, across).addcmul_(sin, down, value=-1)
            y = phase[:, 1:].addcmul(sin, across).addcmul_(cos, down)
            cells = _look_up(maps.view(-1, bins), columns, home, x, y, window)
            if self.oriented:
                cells = _turned(cells, turn)
            _normalise(cells.flatten(1), keep, target)


def _gaussian(distance: Tensor, sigma: float) -> Tensor:
    return torch.exp(distance.square() * (-0.5 / sigma**2))


def _look_up(
    table: Tensor, columns: int, home: Tensor, x: Tensor, y: Tensor, window: Tensor
) -> Tensor:
    """Sample a flattened map (rows · columns, C) bilinearly: (n, 16, C), weighted by `window`.

    `x` and `y` (n, 16) are offsets from the entries `home` (n, 1). Unlike `grid_sample`, an
    embedding bag reads whole histograms at once and uses every thread on a single image.
    """
    left, top = x.floor(), y.floor()
    corner = torch.add(left.int(), top.int(), alpha=columns).add_(home)
    right_share, lower = x - left, (y - top).mul_(window)
    upper = window - lower
    upper_right, lower_right = upper * right_share, lower * right_share
    weights = (upper - upper_right, upper_right, lower - lower_right, lower_right)
    corners = (corner, corner + 1, corner + columns, corner + (columns + 1))
    return F.embedding_bag(
        torch.stack(corners, dim=2).view(-1, 4),
        table,
        per_sample_weights=torch.stack(weights, dim=2).view(-1, 4),
        mode="sum",
    ).view(*x.shape, -1)


def _turned(cells: Tensor, turns: Tensor) -> Tensor:
    """The 8 directions that start at `turns` (n, 1), from fine bins: (n, 16, 16) → (n, 16, 8).

    A fine bin is already as wide as a direction, so a blend of two neighbours is exact.
    """
    below = turns.floor()
    first = below.long() + torch.arange(0, FINE_BINS, FINE_BINS // BINS, device=turns.device)
    low, high = (
        cells.gather(2, (bins & (FINE_BINS - 1))[:, None].expand(-1, CELLS**2, -1))
        for bins in (first, first + 1)
    )
    return low.flatten(1).lerp_(high.flatten(1), turns - below).view_as(low)


def _normalise(raw: Tensor, keep: Tensor, out: Tensor) -> None:
    """Scale the rows of `raw` (n, 128) to unit length, clip, scale again; zero unless `keep`."""
    length = torch.linalg.vector_norm(raw, dim=1, keepdim=True)
    clipped = torch.minimum(raw, length * CLIP, out=raw)
    length = torch.linalg.vector_norm(clipped, dim=1, keepdim=True)
    torch.mul(clipped, (keep / length).nan_to_num_(0, 0), out=out)
