"""Match frames that are sheared against each other, as those of a probe that changes speed are.

A warp with this much freedom also fits the coarse structure of unrelated tissue. So a match is
believed only if the finest detail, which has little say in the fit, agrees as well.
"""

import cmath
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.registration import TURN_MARGIN, Match, Pair, compared, find_translations
from pcle_torch.ops.batching import upload
from pcle_torch.ops.poses import Pose, centred_axes, sample
from pcle_torch.ops.registration import MIN_OVERLAP, TINY

RINGS = ((0.15, 6), (0.3, 10))
"""The shears tried: the fields of view between a frame's first line and last, and in how many
directions."""
STEPS = 6
FLOOR = 0.3  # of a frame's mean power: fainter parts are not raised to full contrast
DETAIL = 0.22  # the agreement of detail that unrelated tissue does not reach
WIDE = 140  # cells across a field; in a smaller one, chance reaches further
RICH = 0.1  # of a frame's power, in its detail; in smoother tissue, chance reaches further

_SHEARS = [cmath.rect(size, math.tau * k / count) for size, count in RINGS for k in range(count)]
_MAPS = torch.tensor(
    [
        [[1, 0], [0, 1]],
        *([[1, d.real], [0, 1 + d.imag]] for d in _SHEARS),  # scanned by rows
        *([[1 + d.imag, 0], [d.real, 1]] for d in _SHEARS),  # by columns
    ]
)


def match_sheared(pairs: Sequence[Pair], probe: Probe) -> list[Match | None]:
    """The pose that is nearest to each pair's warp, or None if the tissue may be unrelated."""
    least = DETAIL * max(1, WIDE / probe.diameter)
    return [
        Match(Pose.of(pose), score)
        if score > probe.chance + TURN_MARGIN and detail > least
        else None
        for *pose, score, detail in compared(compare, len(_MAPS), pairs, probe.weight)
    ]


def compare(fixed: Tensor, moving: Tensor, weight: Tensor) -> Tensor:
    """Rows (B,5) for (B,h,w) frames: the pose, the correlation, and the agreement of detail.

    That is the correlation of the finest detail, discounted where chance spreads it more widely:
    in a small overlap, and in smooth tissue.
    """
    halves = F.avg_pool2d(torch.stack([fixed, moving, weight.expand_as(fixed)]), 2)
    plain, weight = halves[:2], halves[2]
    even = _even(plain, weight)
    x, y = centred_axes(weight.shape[1:], weight)
    points = torch.stack(torch.broadcast_tensors(x, y)).flatten(1)
    scale = upload(2 / torch.tensor([weight.shape[2], weight.shape[1]]), weight.device)
    shown = _fit(even, weight, points, scale, _guess(even, weight, points, scale))

    fine = even - _mean(even, 3)
    powers = (torch.stack([fine, even]).square() * weight).sum((3, 4)) + TINY
    richness = ((powers[0] / powers[1]).mean(0) / RICH).clamp_max(1) ** 0.3
    layers = torch.stack([plain, fine, weight.expand_as(plain)], 2)
    ours, theirs = layers[0].flatten(2), _read(layers[1], shown, scale)
    shared = ours[:, 2:] * theirs[:, 2:]
    both, own, other = (
        (a[:, :2] * b[:, :2] * shared).sum(2)
        for a, b in ((ours, theirs), (ours, ours), (theirs, theirs))
    )
    score, detail = (both / (own * other + TINY).sqrt()).unbind(1)
    overlap = shared.sum((1, 2)) / weight.square().sum((1, 2))
    scores = torch.stack([score * (overlap > MIN_OVERLAP), detail * overlap.sqrt() * richness], 1)
    return torch.cat([_nearest_pose(2 * shown, 2 * points, shared), scores], 1)


def _mean(images: Tensor, side: int) -> Tensor:
    rows = F.avg_pool2d(images, (side, 1), 1, (side // 2, 0))
    return F.avg_pool2d(rows, (1, side), 1, (0, side // 2))


def _even(images: Tensor, weight: Tensor) -> Tensor:
    """(2,B,h,w) with about the same contrast everywhere, so that no one edge decides a match."""
    power = images.square() * weight
    usual = power.sum((2, 3), keepdim=True) / weight.sum((1, 2), keepdim=True)
    local = _mean(power, 7) / _mean(weight, 7).clamp_min(1e-3)
    return images * (local + FLOOR * usual + TINY).rsqrt()


def _read(layers: Tensor, points: Tensor, scale: Tensor) -> Tensor:
    """The values (B,C,N) of (B,C,h,w) at points (B,2,N)."""
    return sample(layers, (points.mT * scale)[:, None])[:, :, 0]


def _guess(images: Tensor, weight: Tensor, points: Tensor, scale: Tensor) -> Tensor:
    """Where the points (2,N) of the fixed frames lie in the moving ones, (B,2,N), by one shear."""
    maps, (fixed, moving) = upload(_MAPS, images.device), images * weight
    sheared = _read(moving.expand(len(maps), -1, -1, -1), maps @ points, scale)
    shifts, scores = find_translations(fixed, sheared.view(-1, *fixed.shape), weight)
    best = scores.view(len(maps), -1).argmax(0)
    shifts = shifts.view(len(maps), -1, 2).gather(0, best[None, :, None].expand(-1, -1, 2))[0]
    return maps.index_select(0, best) @ (points - shifts[:, :, None])


def _fit(images: Tensor, weight: Tensor, points: Tensor, scale: Tensor, shown: Tensor) -> Tensor:
    """Improve `shown` (B,2,N) by a quadratic in the points, with Gauss-Newton steps."""
    (fixed, moving), (u, v) = images, points * scale[:, None]
    terms = torch.stack([torch.ones_like(u), u, v, u * u, u * v, v * v])
    padded = F.pad(moving, (1, 1, 1, 1)) / 2
    across = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    down = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    layers = torch.stack([across, down, moving, weight], 1)
    damping = 1e-3 * torch.eye(2 * len(terms), device=terms.device)
    for _ in range(STEPS):
        seen = _read(layers, shown, scale)
        slopes = (seen[:, :2, None] * terms).flatten(1, 2)
        rows = torch.cat([slopes, seen[:, 2:3], fixed.flatten(1)[:, None]], 1)
        sums = (rows * (seen[:, 3] * weight.flatten(1))[:, None]) @ rows.mT
        energy, other = sums[:, -2, -2] + TINY, sums[:, -1, -1] + TINY
        score = sums[:, -1, -2] / (energy * other).sqrt()
        gain = (energy / other).sqrt() / score.clamp_min(0.5)  # as in `ops.registration.refine`
        slope = sums[:, :-2, -1] * gain[:, None] - sums[:, :-2, -2]
        curvature = sums[:, :-2, :-2] + energy[:, None, None] * damping
        change = torch.linalg.solve_ex(curvature, slope)[0].clamp(-2, 2)
        shown = shown + change.reshape(len(shown), 2, -1) @ terms
    return shown


def _nearest_pose(moving: Tensor, fixed: Tensor, weight: Tensor) -> Tensor:
    """The poses (B,3) that best carry points (B,2,N) to (2,N), with weights (B,1,N)."""
    shares = weight / (weight.sum(2, keepdim=True) + TINY)
    start, end = ((each * shares).sum(2, keepdim=True) for each in (moving, fixed))
    moments = ((moving - start) * shares) @ (fixed - end).mT
    angle = torch.atan2(moments[:, 0, 1] - moments[:, 1, 0], moments[:, 0, 0] + moments[:, 1, 1])
    cos, sin, (x, y) = angle.cos(), angle.sin(), start[:, :, 0].unbind(1)
    return torch.stack(
        [end[:, 0, 0] - cos * x + sin * y, end[:, 1, 0] - sin * x - cos * y, angle], 1
    )
