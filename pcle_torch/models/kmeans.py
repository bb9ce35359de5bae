"""Seeded k-means: greedy k-means++ (Arthur and Vassilvitskii 2007), then Lloyd's iterations.

Points are assigned on a grid of whole numbers, where nothing is rounded. So one seed gives one
clustering on every device, with any number of threads or processes.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.ops import kmeans as ops
from pcle_torch.ops.batching import in_batches, tile_size, upload
from pcle_torch.ops.precision import floating
from pcle_torch.team.sharing import current, gather

LOOK_EVERY = 8
"""Iterations between two looks for empty clusters and for an end. A look waits for a GPU."""
FULL_ITERATIONS = 2
"""The last iterations, which compare whole descriptors."""
DISCARDED = 0.35
"""The variance that the others may ignore, as a share of what the first centres leave."""
AXIS_UNIT = 2**12
"""The length of a principal axis, which is rounded to whole numbers."""
REACH = 16
"""The grid spans at most so many times the radius that holds 99% of the points."""


@torch.no_grad()
def kmeans(points: Tensor, count: int, *, iterations: int = 20, seed: int = 0) -> Tensor:
    """Cluster (n, D) points and return the (count, D) centres, each the mean of its points.

    Stops early once the centres stand still. A centre left without points moves to the point that
    is served worst. All but the last iterations assign by the points' main principal axes, where
    those hold nearly all that separates the centres. That is quicker, and ignores noise.
    """
    points = points.to(floating(points))
    if len(points) < count:
        _check_distinct(points, count)
    grid = _on_grid(points)
    centres = _seed_centres(grid, count, torch.Generator().manual_seed(seed))
    if iterations > 2 * FULL_ITERATIONS and (axes := _main_axes(grid, centres)) is not None:
        seen, start = _projected(grid, axes), _projected(centres, axes)
        centres = _iterate(seen, start, iterations - FULL_ITERATIONS, grid)
        iterations = FULL_ITERATIONS
    return _iterate(grid, centres, iterations, points)


def _iterate(grid: Tensor, centres: Tensor, iterations: int, points: Tensor) -> Tensor:
    """Lloyd's iterations on the grid, then each cluster's mean of the matching `points`."""
    count, team = len(centres), current()
    own = grid if team is None else grid.tensor_split(team.size)[team.rank]
    labels = own.new_full((len(own),), -1, dtype=torch.int32)
    totals = grid.new_zeros(count, grid.shape[1] + 1, dtype=torch.int64)
    sums, sizes = totals[:, :-1], totals[:, -1:]
    for done in range(1, iterations + 1):
        labels, change = _reassign(own, centres, labels)
        totals += change
        centres = sums.div(sizes.clamp_min(1), rounding_mode="trunc").short()
        if done % LOOK_EVERY and done < iterations:
            continue
        full, moving = torch.stack([sizes.all(), change.any()]).tolist()
        if full and not moving:
            break
        if not full:
            _check_distinct(grid, count)
            empty = (sizes == 0).nonzero()[:, 0]
            worst = _served_worst(grid, centres, torch.cat(_from_all(labels)), len(empty))
            centres[empty] = grid[worst]
    means = (ops.cluster_sums(points, torch.cat(_from_all(labels)), count) / sizes).to(points.dtype)
    if not full:
        means[empty] = points[worst]
    return means


def _on_grid(points: Tensor) -> Tensor:
    """The points as int16, whatever their offset and unit.

    The origin is a median and the unit a power of two, since every device finds the same ones.
    Points beyond `REACH` are drawn in along their own direction, so the rest keep their detail.
    """
    origin = points[:: max(1, len(points) // 256)].sort(0).values
    origin = origin[len(origin) // 2]
    radii = _in_rows(lambda rows: ops.distances_from(points[rows], origin), len(points))
    farthest = radii.amax()
    if not farthest.isfinite():
        raise InputError("The descriptors hold NaN or infinity. Remove or recompute those rows.")
    usual = radii.where(radii > 0, farthest).kthvalue(math.ceil(0.99 * len(points))).values
    radii = radii.maximum(farthest.minimum(REACH * usual))
    # The margin leaves room for rounding, and keeps a radius of 1 off the edge between two units.
    exponents = ops.GRID_BITS - torch.frexp(1.09 * radii).exponent
    return _in_rows(lambda rows: ops.onto_grid(points[rows], origin, exponents[rows]), len(points))


def _seed_centres(grid: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Each centre costs a pass over the candidates, so these are a random pool.

    With 8 a centre and not 24, 1,000 words of SIFT leave half a percent more inertia.
    """
    order = torch.randperm(len(grid), generator=generator)[: max(4096, 24 * count)]
    pool = grid.index_select(0, upload(order, grid.device))
    shape = count - 1, 2 + int(math.log(count))
    draws = torch.randint(2**ops.DRAW_BITS, shape, generator=generator)
    return pool[ops.seed_rows(pool, upload(draws, grid.device))]


def _main_axes(grid: Tensor, centres: Tensor) -> Tensor | None:
    """Principal axes (D, r), if half or fewer suffice. The host finds them for any device."""
    length = grid.shape[1]
    if not 32 <= length <= 512 or len(grid) < 100 * length:
        return None
    some = grid[:: len(grid) // (32 * length)].cpu().double()
    unexplained = torch.cdist(some, centres.cpu().double()).amin(1).square().sum()
    some -= some.mean(0)
    variances, axes = torch.linalg.eigh(some.T @ some)
    droppable = int((variances.cumsum(0) <= DISCARDED * min(unexplained, variances.sum())).sum())
    kept = 16 * math.ceil(max(1, length - droppable) / 16)
    if 2 * kept > length:
        return None
    return upload((axes[:, -kept:] * AXIS_UNIT).round(), grid.device)


def _projected(grid: Tensor, axes: Tensor) -> Tensor:
    """Grid rows along the axes. float64 holds these products and their sums exactly."""
    size = max(1, tile_size(axes) // len(axes))
    parts = in_batches(
        lambda x: (grid[x].double() @ axes / AXIS_UNIT).round().short(),
        len(grid),
        size,
        "find words",
    )
    return torch.cat(list(parts))


def _reassign(own: Tensor, centres: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The new labels of this process's points, and the change that all processes' points make."""
    size = max(1, len(own))
    parts = in_batches(lambda x: ops.reassign(own[x], centres, labels[x]), size, size, "find words")
    found, changes = zip(*parts, strict=True)
    first, *others = _from_all(sum(changes[1:], changes[0]))
    return torch.cat(found) if found[1:] else found[0], sum(others, first)


def _in_rows(work: Callable[[slice], Tensor], size: int) -> Tensor:
    parts = list(in_batches(work, size, size, "find words"))
    return torch.cat(parts) if parts[1:] else parts[0]


def _from_all(own: Tensor) -> list[Tensor]:
    """Each process's tensor, on this one's device."""
    if current() is None:
        return [own]
    return [torch.from_numpy(part).to(own.device) for part in gather(lambda: own.cpu().numpy())]


def _served_worst(grid: Tensor, centres: Tensor, labels: Tensor, count: int) -> Tensor:
    """The rows of `count` points, each the farthest from its own centre and from those before."""

    def squared(centres_of: Callable[[slice], Tensor]) -> Tensor:
        return _in_rows(
            lambda rows: (grid[rows] - centres_of(rows)).int().square_().sum(1, dtype=torch.int32),
            len(grid),
        )

    errors, worst = squared(lambda rows: centres[labels[rows]]), []
    for _ in range(count):
        worst.append(errors.argmax(0, keepdim=True))
        errors = errors.minimum(squared(lambda _: grid[worst[-1]]))
    return torch.cat(worst)


def _check_distinct(points: Tensor, count: int) -> None:
    distinct: set[bytes] = set()
    for rows in points.split(max(4096, 2 * count)):
        distinct.update(row.tobytes() for row in (rows + 0).cpu().numpy())  # −0 + 0 is 0
        if len(distinct) >= count:
            return
    raise InputError(
        f"There are {len(distinct)} distinct descriptors for {count} words, in {len(points)} "
        "samples. Lower words.count, or get more descriptors with a smaller sift.step or more "
        "cases."
    )
