"""Seeded k-means: greedy k-means++ (Arthur and Vassilvitskii 2007), then Lloyd's iterations."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.kernels import affine, has_fast_bfloat16, row_argmax
from pcle_torch.ops.batching import tile_size
from pcle_torch.ops.precision import floating
from pcle_torch.team import current, spread

FULL_ITERATIONS = 2
"""The last iterations, which compare whole descriptors."""
DISCARDED = 0.35
"""The variance that the others may ignore, as a share of what the first centres leave."""


@torch.no_grad()
def kmeans(points: Tensor, count: int, *, iterations: int = 20, seed: int = 0) -> Tensor:
    """Cluster (n, D) points and return the (count, D) centres.

    Stops early once no point changes its centre. A centre left without points moves to the
    point that is served worst. On the CPU, all but the last iterations assign by the points' main
    principal axes, where those hold nearly all that separates the centres.
    One seed gives one result on one machine.
    """
    points = points.to(floating(points))
    _check(points, count)
    # Centred and scaled to [−1, 1], float32 products serve any offset and any unit.
    origin = points.mean(0)
    points = points - origin
    scale = torch.stack(torch.aminmax(points)).abs().max().clamp_min(torch.finfo(points.dtype).tiny)
    points = points.div_(scale).float()

    centres, unexplained = _seed_centres(points, count, torch.Generator().manual_seed(seed))
    axes = _main_axes(points, unexplained) if iterations > 2 * FULL_ITERATIONS else None
    # Rounding to bfloat16 adds about 1e-5 of the variance, so very tight clusters keep float32.
    rough = has_fast_bfloat16(points.device) and unexplained > 0.01
    assign: Callable[[Tensor], Tensor] = partial(nearest_centre, points)
    if rough or axes is not None:
        seen = points if axes is None else points @ axes.T
        assign = _PoolingAssigner(seen, count, torch.bfloat16 if rough else torch.float32)
    previous, settled = None, False
    for left in range(iterations, 0, -1):
        if axes is not None and (settled or left <= FULL_ITERATIONS):
            axes, assign = None, partial(nearest_centre, points)
        labels = assign(centres if axes is None else centres @ axes.T)
        moved = None if previous is None else (labels != previous).nonzero()[:, 0]
        if previous is None or moved is None or len(moved) > len(points) // 4:
            totals = cluster_totals(points, labels, count)
        elif len(moved):  # after a few steps, only a few points change their cluster
            rows = points.index_select(0, moved)
            totals += cluster_totals(rows, labels[moved], count)
            totals -= cluster_totals(rows, previous[moved], count)
        elif axes is None:
            break
        else:
            settled = True
        sums, sizes = totals[:, :-1], totals[:, -1:]
        centres, previous = (sums / sizes.clamp_min(1)).float(), labels
        if not sizes.all():
            _repair(points, labels, centres, sizes)
            previous = None
    return centres.to(origin.dtype) * scale + origin


def _main_axes(points: Tensor, unexplained: float) -> Tensor | None:
    """Principal axes (r, D) of centred points, if assigning by them alone saves time."""
    length = points.shape[1]
    if points.device.type != "cpu" or not 32 <= length <= 512 or len(points) < 100 * length:
        return None
    some = points[:: max(1, len(points) // (32 * length))]
    variances, axes = torch.linalg.eigh((some.T @ some).double())
    allowed = DISCARDED * min(unexplained, 1) * variances.sum()
    droppable = int((variances.cumsum(0) <= allowed).sum())
    kept = 16 * math.ceil(max(1, length - droppable) / 16)
    return axes[:, -kept:].T.float().contiguous() if 2 * kept <= length else None


def nearest_centre(points: Tensor, centres: Tensor) -> Tensor:
    """The index of each point's nearest centre: (n, D), (K, D) → (n,)."""
    bias = centres.square().sum(1) / -2
    step = max(1024, 2 * tile_size(points) // len(centres))
    return _by_block(lambda rows: row_argmax(affine(rows, centres, bias)), points.split(step))


def _by_block(assign: Callable[[Tensor], Tensor], blocks: Sequence[Tensor]) -> Tensor:
    """The labels of all blocks. Processes share only this step: k-means amplifies rounding."""
    if current() is None:
        return torch.cat([assign(block) for block in blocks])
    labels = spread(
        lambda own: [(i, assign(blocks[i]).cpu().numpy()) for i in own], range(len(blocks))
    )
    return torch.cat([torch.from_numpy(part) for part in labels.values()]).to(blocks[0].device)


def cluster_totals(points: Tensor, labels: Tensor, count: int) -> Tensor:
    """Each cluster's sum, then its size: (n, D), (n,) → (count, D + 1), float64."""
    sums = points.new_zeros(count, points.shape[1])
    if points.device.type == "cpu":
        sums.index_add_(0, labels, points)
    else:  # on CUDA, index_add_ sums in a different order on every run
        sums.index_put_((labels,), points, accumulate=True)
    sizes = labels.new_zeros(count).scatter_add_(0, labels, torch.ones_like(labels))
    return torch.cat([sums.double(), sizes.double()[:, None]], 1)


def _seed_centres(points: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, float]:
    """Greedy k-means++ centres, and the share of the variance that they leave unexplained.

    Each centre costs a pass over the candidates, so these are a random pool that fits the cache.
    """
    order = torch.randperm(len(points), generator=generator)[: max(4096, 8 * count)]
    pool = points[order.to(points.device)]
    norms = pool.square().sum(1, keepdim=True)
    # ‖x − y‖² as one product of (x, ‖x‖², 1) and (−2y, 1, ‖y‖²).
    left = torch.cat([pool, norms, torch.ones_like(norms)], 1)
    right = torch.cat([-2 * pool, torch.ones_like(norms), norms], 1).T.contiguous()
    draws = torch.rand(count - 1, 2 + int(math.log(count)), generator=generator).to(pool.device)
    chosen = [torch.zeros(1, dtype=torch.int64, device=pool.device)]
    closest = (left[0] @ right).clamp_min_(0)
    for draw in draws:
        mass = closest.cumsum(0)
        trials = torch.searchsorted(mass, draw * mass[-1]).clamp_max_(len(pool) - 1)
        outcomes = torch.minimum((left[trials] @ right).clamp_min_(0), closest)
        winner = outcomes.sum(1).argmin(0, keepdim=True)
        chosen.append(trials[winner])
        closest = outcomes.index_select(0, winner)[0]
    return pool[torch.cat(chosen)], float(closest.sum() / norms.sum().clamp_min(1e-30))


def _repair(points: Tensor, labels: Tensor, centres: Tensor, sizes: Tensor) -> None:
    """Move each empty centre, in place, to the point then farthest from its own."""
    error = (points - centres[labels]).square_().sum(1)
    for word in (sizes == 0).nonzero()[:, 0]:
        centres[word] = points[error.argmax()]
        error = torch.minimum(error, (points - centres[word]).square_().sum(1))


class _PoolingAssigner:
    """`nearest_centre` for fixed points on the CPU, in float32 or bfloat16.

    The squared norms ride along as extra columns, each split into two parts. The product, summed
    in float32, is then −½‖x − c‖² itself, and rounding it to bfloat16 can only confuse centres
    that are equally near to within 0.4%.
    """

    LANES = 128

    def __init__(self, points: Tensor, count: int, dtype: torch.dtype) -> None:
        self.length, self.dtype = len(points), dtype
        scores = tile_size(points) * (4 if dtype == torch.bfloat16 else 1)
        step = max(1, scores // count // self.LANES) * self.LANES
        self.blocks = []
        for rows in points.split(min(step, 16384)):
            rounded, norms = self._round(F.pad(rows, (0, 0, 0, -len(rows) % self.LANES)))
            self.blocks.append(torch.cat([rounded, norms, torch.ones_like(norms)], 1))

    def __call__(self, centres: Tensor) -> Tensor:
        rounded, norms = self._round(centres)
        weights = torch.cat([rounded, torch.ones_like(norms), norms], 1)

        def assign(block: Tensor) -> Tensor:
            # Channels-last max pooling is torch's only vectorised argmax: points are the channels.
            scores = (weights @ block.T).view(1, len(centres), -1, self.LANES).permute(0, 3, 1, 2)
            _, where = F.max_pool2d(scores, (len(centres), 1), return_indices=True)
            return where.permute(0, 2, 3, 1).flatten().int() // scores.shape[3]

        return _by_block(assign, self.blocks)[: self.length].long()

    def _round(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        rounded = rows.to(self.dtype)
        norm = rounded.float().square().sum(1) / -2
        high = norm.to(self.dtype)
        return rounded, torch.stack([high, (norm - high).to(self.dtype)], 1)


def _check(points: Tensor, count: int) -> None:
    if points.numel() and not torch.stack(torch.aminmax(points)).isfinite().all():
        raise InputError("The descriptors hold NaN or infinity. Remove or recompute those rows.")
    distinct: set[bytes] = set()
    for rows in points.split(2 * count):
        distinct.update(row.tobytes() for row in (rows + 0.0).cpu().numpy())  # −0 + 0 is 0
        if len(distinct) >= count:
            return
    raise InputError(
        f"There are {len(distinct)} distinct descriptors for {count} words. Lower words.count, "
        "or get more descriptors with a smaller sift.step or more cases."
    )
