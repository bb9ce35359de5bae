"""The steps of k-means, in whole numbers.

k-means amplifies rounding: one point that changes sides leads to other centres. So its points and
centres lie on a grid, as int16 rows no longer than 2¹⁴ − 1. Every distance and sum is then exact,
in any order and on any device. Of two centres that are equally near, the first wins.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.ops.batching import tile_size
from pcle_torch.ops.dispatch import op

GRID_BITS = 14
DRAW_BITS = 24


def _real_rows() -> Iterator[tuple[Tensor, Tensor]]:
    generator = torch.Generator().manual_seed(0)
    for count, length, unit in [(70, 128, 1.0), (9, 5, 1e30), (0, 3, 1.0)]:
        rows = unit * torch.randn(length, count + 1, generator=generator).T
        yield rows[1:], rows[0]


def _grid_examples() -> Iterator[tuple[Any, ...]]:
    for points, origin in _real_rows():
        exponents = torch.frexp(distances_from.plain(points, origin)).exponent
        yield points, origin, GRID_BITS - exponents


def _sum_examples() -> Iterator[tuple[Any, ...]]:
    for points, _ in _real_rows():
        yield points, (torch.arange(len(points)) % 3).int(), 4


def _whole_rows(count: int, length: int, generator: torch.Generator) -> Tensor:
    """Rows of the greatest length, with a copy among them and a pair of opposites."""
    reals = torch.randn(length, count, generator=generator).T
    rows: Tensor = (reals * ((2**GRID_BITS - 1) / reals.norm(dim=1, keepdim=True))).short()
    rows[-1], rows[1] = rows[0], -rows[0]
    return rows


def _step_examples() -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    for size, length, count in [(150, 128, 100), (64, 48, 160), (37, 5, 3), (9, 1, 3), (0, 4, 3)]:
        rows = _whole_rows(max(size, count), length, generator)
        previous = torch.randint(-1, count, (size,), generator=generator, dtype=torch.int32)
        yield rows[:size], rows[-count:].flip(0), previous


def _seed_examples() -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    for size, length, count, trials in [(160, 128, 4, 6), (1100, 5, 3, 2), (3, 2, 5, 9)]:
        draws = torch.randint(2**DRAW_BITS, (count - 1, trials), generator=generator)
        yield _whole_rows(size, length, generator), draws


def _tiles(points: Tensor, width: int = 1) -> list[slice]:
    """Rows whose float64 copy, or `width` numbers for each, fill a tile. There is at least one."""
    step = max(
        256, tile_size(points.new_empty(0, dtype=torch.float64)) // max(width, points.shape[1])
    )
    return [slice(start, start + step) for start in range(0, max(1, len(points)), step)]


@op(_real_rows, ["cpu"], tolerance=1e-12)
def distances_from(points: Tensor, origin: Tensor) -> Tensor:
    """‖x − origin‖ in float64: (n, D), (D,) → (n,)."""
    return torch.cat([(points[rows].double() - origin).norm(dim=1) for rows in _tiles(points)])


@op(_grid_examples, ["cpu"])
def onto_grid(points: Tensor, origin: Tensor, exponents: Tensor) -> Tensor:
    """(x − origin)·2ᵉ, rounded to int16: (n, D), (D,), (n,) int32 → (n, D)."""
    scales = exponents.double().exp2()[:, None]
    tiles = ((points[rows].double() - origin) * scales[rows] for rows in _tiles(points))
    return torch.cat([tile.round().short() for tile in tiles])


@op(_sum_examples, ["cpu"], tolerance=1e-12)
def cluster_sums(points: Tensor, labels: Tensor, count: int) -> Tensor:
    """Each cluster's sum in float64: (n, D), (n,) int32 → (count, D)."""
    sums = points.new_zeros(count, points.shape[1], dtype=torch.float64)
    for rows in _tiles(points):
        # On CUDA, index_add_ would sum in a different order on every run.
        sums.index_put_((labels[rows],), points[rows].double(), accumulate=True)
    return sums


@op(_step_examples)
def reassign(points: Tensor, centres: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
    """Give each of (n, D) grid points to the nearest of (K, D) grid centres.

    `previous` has the (n,) int32 labels so far, with −1 for none. Returns the new labels, and what
    the moves add to each cluster's sum and size, (K, D + 1) int64.
    """
    spokes, labels = centres.double(), torch.empty_like(previous)
    norms = spokes.square().sum(1)
    # Its first row is for label −1.
    change = points.new_zeros(1 + len(centres), points.shape[1] + 1, dtype=torch.int64)
    for rows in _tiles(points, len(centres)):
        labels[rows] = torch.addmm(norms, points[rows].double(), spokes.T, alpha=-2).argmin(1)
        tile = torch.nn.functional.pad(points[rows].long(), (0, 1), value=1)
        change.index_add_(0, labels[rows] + 1, tile).index_add_(0, previous[rows] + 1, -tile)
    return labels, change[1:]


@op(_seed_examples)
def seed_rows(pool: Tensor, draws: Tensor) -> Tensor:
    """Greedy k-means++: which K of (m, D) grid points to start from. The first is row 0.

    For each further one, T rows are drawn in proportion to their squared distance from those
    chosen, and the one that leaves the least is kept. `draws` is (K − 1, T), below 2^DRAW_BITS.
    """
    rows = pool.double()
    norms = rows.square().sum(1)
    chosen = [draws.new_zeros(1)]
    closest = norms + norms[0] - 2 * rows @ rows[0]
    for draw in draws.double() / 2**DRAW_BITS:
        mass = closest.cumsum(0)
        trials = torch.searchsorted(mass, draw * mass[-1], right=True).clamp_max(len(pool) - 1)
        outcomes = torch.minimum(norms + norms[trials, None] - 2 * rows[trials] @ rows.T, closest)
        winner = outcomes.sum(1).argmin(0, keepdim=True)
        chosen.append(trials[winner])
        closest = outcomes[winner][0]
    return torch.cat(chosen)


def check_step(points: Tensor, centres: Tensor, previous: Tensor) -> None:
    """Refuse what would lead a kernel out of bounds."""
    types = points.dtype, centres.dtype, previous.dtype
    fits = (*previous.shape, *centres.shape[1:]) == points.shape and centres.numel()
    if not fits or types != (torch.int16, torch.int16, torch.int32):
        raise InputError("Pass (n, D) and (K, D) int16 rows, and (n,) int32 labels.")


def check_seeding(pool: Tensor, draws: Tensor) -> None:
    """Refuse what would lead a kernel out of bounds."""
    types = pool.dtype, draws.dtype
    if not (pool.numel() and draws.shape[1]) or types != (torch.int16, torch.int64):
        raise InputError("Pass some (m, D) int16 rows, and (K − 1, T) int64 draws.")
