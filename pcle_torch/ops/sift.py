"""SIFT descriptors (Lowe 2004) from maps that hold a cell's histogram at every block."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op

CELLS = 4  # along each side
BINS = 8
FINE_BINS = 16  # before an oriented descriptor is turned
LENGTH = CELLS**2 * BINS
CLIP = 0.2
WINDOW_SIGMA = 2.0  # in cells


def _examples() -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    maps = torch.rand(2, 15, 17, FINE_BINS, generator=generator) ** 4
    positions = torch.randint(12, 30, (11, 2), generator=generator)
    positions[0], positions[1] = 0, 99  # beyond the maps
    valid = torch.rand(2, 11, generator=generator) > 0.2
    around = torch.rand(2, 11, FINE_BINS, generator=generator)
    around[0, 2], maps[1, :, :9] = 0, 0
    yield maps, positions, valid, around, 3, 1.7
    yield maps[..., ::2], positions, valid, None, 2, 2.0
    yield maps[:1] * 0, positions[2:3], valid[:1, :1] | True, around[:1, :1], 1, 1.0


@op(_examples)
def sift_descriptors(
    maps: Tensor, positions: Tensor, valid: Tensor, around: Tensor | None, block: int, cell: float
) -> Tensor:
    """Look up, turn and normalise 4 × 4 cells about each position: → (B, N, 128).

    Args:
        maps: (B, h, w, C), the histogram of a cell that is centred on each block.
        positions: (N, 2) int64, x and y in pixels from the maps' corner.
        valid: (B, N) bool. The other descriptors are 0, like those of flat patches.
        around: (B, N, 16), each position's wider histogram, to whose peak its descriptor is turned.
            C is then 16. Without it descriptors are upright, and C is 8.
        block: the side of a block, in pixels.
        cell: the side of a cell, in blocks.
    """
    turns = maps.new_zeros(valid.shape) if around is None else _peaks(around)
    angles = turns[..., None] * (math.tau / FINE_BINS)
    side = torch.arange(CELLS, dtype=maps.dtype, device=maps.device) - (CELLS - 1) / 2
    u, v = side.repeat(CELLS), side.repeat_interleave(CELLS)
    # Whole blocks are kept apart from fractions, so that precision is the same everywhere.
    home, phase = positions // block, ((positions % block).to(maps.dtype) - (block - 1) / 2) / block
    x = phase[:, :1] + cell * (angles.cos() * u - angles.sin() * v)
    y = phase[:, 1:] + cell * (angles.sin() * u + angles.cos() * v)
    cells = (
        _look_up(maps, home, x, y) * torch.exp((u * u + v * v) / (-2 * WINDOW_SIGMA**2))[:, None]
    )
    if around is not None:
        cells = _turned(cells, turns)
    clipped = _unit(cells.flatten(2).where(valid[..., None], 0)).clamp_max(CLIP)
    return _unit(clipped)


def can_index(maps: Tensor, positions: Tensor, valid: Tensor, around: Tensor | None) -> bool:
    """Whether the shapes are those that the kernels of `sift_descriptors` can index."""
    (batch, rows, columns, bins), count = maps.shape, len(positions)
    fits = (positions.shape, valid.shape) == ((count, 2), (batch, count)) and min(rows, columns) > 1
    if around is None:
        return fits and bins == BINS
    return fits and bins == FINE_BINS and around.shape == (batch, count, bins)


def _peaks(histograms: Tensor) -> Tensor:
    """Where a parabola through the highest bin and its neighbours peaks: (…, 16) → (…)."""
    peak, index = histograms.max(dim=-1, keepdim=True)
    before, after = (histograms.gather(-1, (index + side) % FINE_BINS) for side in (-1, 1))
    curvature = (peak - before) + (peak - after)
    shift = (after - before) / (2 * curvature.where(curvature > 0, 1))
    return (index + shift).squeeze(-1).nan_to_num(0)


def _look_up(maps: Tensor, home: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Sample maps bilinearly at offsets (B, N, 16) from the blocks `home` (N, 2): (B, N, 16, C)."""
    batch, rows, columns, bins = maps.shape
    left = (home[:, :1] + x.detach().floor().long()).clamp(0, columns - 2)
    top = (home[:, 1:] + y.detach().floor().long()).clamp(0, rows - 2)
    corner = (torch.arange(batch, device=maps.device)[:, None, None] * rows + top) * columns + left
    corners = torch.stack([corner, corner + 1, corner + columns, corner + columns + 1], -1)
    right, low = x - x.detach().floor(), y - y.detach().floor()
    shares = [(1 - right) * (1 - low), right * (1 - low), (1 - right) * low, right * low]
    return F.embedding_bag(
        corners.view(-1, 4),
        maps.reshape(-1, bins),
        per_sample_weights=torch.stack(shares, -1).view(-1, 4),
        mode="sum",
    ).view(*x.shape, bins)


def _turned(cells: Tensor, turns: Tensor) -> Tensor:
    """The 8 directions that start at `turns` (B, N): (B, N, 16, 16) → (B, N, 16, 8).

    A fine bin is already as wide as a direction, so a blend of two neighbours is exact.
    """
    turns = turns[..., None, None]
    below = turns.detach().floor()
    first = below.long() + torch.arange(0, FINE_BINS, 2, device=turns.device)
    low, high = (cells.take_along_dim(bins % FINE_BINS, 3) for bins in (first, first + 1))
    return low.lerp(high, turns - below)


def _unit(rows: Tensor) -> Tensor:
    """Rows scaled to length 1, or 0 where their length is 0 or overflows."""
    length: Tensor = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    usable = (length > 0) & length.isfinite()
    return rows.where(usable, 0) / length.where(usable, 1)
