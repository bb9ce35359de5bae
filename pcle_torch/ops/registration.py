"""Register band-passed frames: in pairs, along a path against its key frames, and by patches."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op
from pcle_torch.ops.poses import Pose, centred_axes, example_knots, knot_grid, pose_grid, sample

MIN_OVERLAP = 0.3  # of the field of view
TINY = 1e-12
KEYS = 96  # key frames remembered
KEY_REACH = 0.3  # of the field's diameter
SURE = 0.85  # the correlation at which a key frame overrules the path
ANCHOR_STEPS = 3
PATCH = 16  # pixels a side
PATCH_OVERLAP = 0.4  # of a patch, under which it is not compared
BEGIN, CHAIN, ANCHOR = 0, 1, 2
"""What `follow` does with a frame: start a path at it, only add its step, or correct it too."""


def _views(poses: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """(B,h,w) views of one smooth texture, and a field of view that touches the frame."""
    waves = torch.rand(3, 12, 1, 1, 1, generator=torch.Generator().manual_seed(0)) - 0.5
    x, y = centred_axes(shape, poses)
    u, v = pose_grid(poses, x, y, (2, 2)).unbind(-1)
    weight = ((max(shape) / 2 - torch.hypot(x, y)) / 3).clamp(0, 1)
    return (1.2 * (waves[0] * u + waves[1] * v) + 6 * waves[2]).sin().sum(0), weight


def _pairs() -> Iterator[tuple[Any, ...]]:
    poses = torch.tensor([[0, 0, 0], [2.3, -1.6, 0.05], [-4.2, 0.7, -0.1], [30, 3, 0]])
    for shape, steps in (((27, 38), 3), ((50, 47), 1)):
        views, weight = _views(poses, shape)
        yield views[[0, 0, 0]], views[1:], weight, poses[1:] * 0.9, steps
    turned = torch.tensor([[1.0, 0.5, 2.9], [0.3, -1.0, -8.0]])
    yield views[[0, 0]], _views(turned, shape)[0], weight, turned + 0.02, 1
    yield views[[0, 0]], views[1:3], torch.stack([weight, weight.roll(9, 1)]), poses[1:3], 1
    yield views[:1] * 0, views[:1] * 0, weight, poses[:1], 2
    yield views[:0], views[:0], weight, poses[:0], 2


@op(_pairs, tolerance=1e-4)
def refine(
    fixed: Tensor, moving: Tensor, weight: Tensor, poses: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Improve the (B,3) poses of (B,h,w) images; `weight`, (h,w) or (B,h,w), is their field.

    Inverse compositional Gauss-Newton (Baker and Matthews), on every other pixel and with a free
    gain. Returns the poses and the correlations (B,) before the last step, 0 for a small overlap.
    """
    shape = weight.shape[-2:]
    x, y = centred_axes(shape, moving)
    x, y = x[1:-1:2], y[1:-1:2]
    across = (moving[:, 1:-1:2, 2::2] - moving[:, 1:-1:2, :-2:2]) / 2
    down = (moving[:, 2::2, 1:-1:2] - moving[:, :-2:2, 1:-1:2]) / 2
    radius = min(shape) / 2  # measures turns in pixels at the rim
    slopes = [across, down, (x * down - y * across) / radius]  # one for each parameter of a pose
    basis, n = torch.stack([*slopes, moving[:, 1:-1:2, 1:-1:2]], 1).flatten(2), len(slopes)
    own = weight[..., 1:-1:2, 1:-1:2].flatten(-2)
    source = torch.stack([fixed, weight.expand_as(fixed)], 1)
    identity = torch.eye(n, device=moving.device, dtype=moving.dtype)
    score = poses.new_zeros(len(poses))
    for _ in range(steps):
        seen, shared = sample(source, pose_grid(poses, x, y, shape)).flatten(2).unbind(1)
        shared = shared * own
        rows = torch.cat([basis, seen[:, None]], 1)
        sums = (rows * shared[:, None]) @ rows.mT
        energy, other = sums[:, n, n] + TINY, sums[:, -1, -1] + TINY
        score = sums[:, n, -1] / (energy * other).sqrt()
        score = score * (shared.sum(1) > 0.8 * MIN_OVERLAP * own.square().sum(-1))
        # Noise inflates the curvature by about the inverse of the correlation.
        gain = (energy / other).sqrt() / score.clamp_min(0.6)
        slope = sums[:, :n, n] - sums[:, :n, -1] * gain[:, None]
        curvature = sums[:, :n, :n] + 1e-4 * energy[:, None, None] * identity
        dx, dy, turned = torch.linalg.solve_ex(curvature, slope)[0].clamp(-2, 2).unbind(1)
        cos, sin = poses[:, 2].cos(), poses[:, 2].sin()
        poses = poses + torch.stack([cos * dx - sin * dy, sin * dx + cos * dy, turned / radius], 1)
    return poses, score


def _paths() -> Iterator[tuple[Any, ...]]:
    """Two keys. The probe stays, moves on, turns back, loses its hold, and starts afresh."""
    places = [0, 9, 10, 19, 10, 0.5, 2, 60, 61]
    poses = torch.tensor([[x, 0.1 * x, 0.0] for x in places])
    views, weight = _views(poses, (27, 30))
    views[6] = views[6].flip(0, 1) * -1
    actions = torch.tensor([ANCHOR, ANCHOR, ANCHOR, ANCHOR, ANCHOR, BEGIN, CHAIN])
    steps = torch.cat(
        [poses[1:].diff(dim=0) + torch.tensor([0.2, -0.1, 0.01]), actions[:, None]], 1
    )
    patterns = 0.1 * torch.randn(7, 27, 30, generator=torch.Generator().manual_seed(1))
    yield views, patterns, weight, poses[[0, 1, 1]], steps, 1, 27.0, 0.6
    yield views[7:8], patterns[:1], weight, poses[:1], steps[5:6], 0, 27.0, 0.6


@op(_paths, ("cuda",), tolerance=1e-4)
def follow(
    bands: Tensor,
    patterns: Tensor,
    weight: Tensor,
    known: Tensor,
    steps: Tensor,
    key: int,
    diameter: float,
    chance: float,
) -> tuple[Tensor, Tensor]:
    """Chain the steps of F frames into a path, and hold down its drift with key frames.

    Each frame depends on the one before, so this is one op: a GPU need not wait for its host.

    Args:
        bands: (K+F,h,w), the path's key frames so far, oldest first, and then the frames.
        patterns: (F,h,w), taken from a frame and its key frame before they are compared.
        weight: (h,w), the field of view.
        known: (K+1,3), the poses of the key frames, and then that of the path's last frame.
        steps: (F,4), each frame's pose in the one before, and `BEGIN`, `CHAIN` or `ANCHOR`.
        key: the key frame in use.
        diameter: of the field of view.
        chance: the correlation that unrelated tissue does not reach.

    Returns:
        The poses (F,3), and the row (F,) of `bands` that is the key frame after each frame.
    """
    *earlier, pose = map(Pose.of, known.tolist())
    poses, chosen = dict(enumerate(earlier)), []
    keys, reach = deque(poses, KEYS), KEY_REACH * diameter
    for frame, (step, pattern) in enumerate(zip(steps.tolist(), patterns, strict=True), len(keys)):
        pose = pose.after(Pose.of(step))
        if step[3] == BEGIN:
            pose, key, keys = Pose(), frame, deque([frame], KEYS)
        elif step[3] == ANCHOR:
            chained = poses[key].inverse().after(pose)
            pair = bands[key, None] - pattern, bands[frame, None] - pattern
            found, scores = refine(*pair, weight, known.new_tensor([chained.row]), ANCHOR_STEPS)
            match, score = Pose.of(found[0].tolist()), float(scores.detach())
            held, turn = score >= chance, abs(match.angle - chained.angle) * diameter / 2
            # Where the two disagree, the tissue has most likely deformed since the key frame.
            if held and (abs(match.shift - chained.shift) + turn < 1 or score > SURE):
                pose = poses[key].after(match)
            if not held or abs(pose.shift - poses[key].shift) >= reach:
                gap, key = min((abs(pose.shift - poses[k].shift), k) for k in keys)
                if not held or gap >= 0.7 * reach:  # not back on known ground
                    keys.append(key := frame)
        poses[frame] = pose
        chosen.append(key)
    rows = [pose.row for pose in poses.values()][len(earlier) :]
    return known.new_tensor(rows).view(-1, 3), known.new_tensor(chosen, dtype=torch.int32)


def patch_corners(size: int) -> range:
    """The first pixels of the patches that tile the middle of an axis."""
    return range(size % PATCH // 2, size - PATCH + 1, PATCH)


def _bent_pairs() -> Iterator[tuple[Any, ...]]:
    poses = torch.tensor([[0, 0, 0], [1.3, -0.6, 0.02], [-2.2, 0.7, 0.0]])
    pairs = torch.tensor([[0, 1], [2, 0]], dtype=torch.int32)
    for shape, reach, spread in (((35, 50), 3, 1.0), ((48, 16), 1, 9.0)):
        views, weight = _views(poses, shape)
        yield views, weight, pairs, example_knots(2, shape, spread), reach
    yield views * 0, weight, pairs[:1], example_knots(1, shape, 1.0), 2


@op(_bent_pairs, ("cpu",), tolerance=1e-4)
def correlate_patches(
    bands: Tensor, weight: Tensor, pairs: Tensor, knots: Tensor, reach: int
) -> Tensor:
    """Correlate each patch of one frame with another frame, at every shift up to `reach`.

    Args:
        bands: (K,h,w), frames with no local mean.
        weight: (h,w), their field of view.
        pairs: (P,2), the rows of `bands` of a fixed frame and a moving one.
        knots: (P,2,m,n), which bend the moving frame onto the fixed one: see `knot_grid`.
        reach: in pixels.

    Returns:
        (P, N, 2·reach+1, 2·reach+1) for the N patches at `patch_corners`, row by row, and for the
        shifts in y and x at which the bent frame is read. It is 0 where the two share too little.
    """
    fixed, moving = (bands.index_select(0, rows) for rows in pairs.unbind(1))
    own, side = weight.expand_as(fixed), 2 * reach + 1
    grid = knot_grid(knots, weight.shape, weight.shape)
    seen, shared = sample(torch.stack([moving, own], 1), grid).unbind(1)
    first = torch.stack([own * fixed, own * fixed * fixed, own, own], 1)
    second = torch.stack([shared * seen, shared, shared * seen * seen, shared], 1)
    top, left = (patch_corners(size).start for size in weight.shape)
    patches = first[..., top:, left:].unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH)
    rows, columns, wide = *patches.shape[2:4], PATCH + 2 * reach
    windows = F.pad(second, (reach,) * 4)[..., top:, left:]
    windows = windows.unfold(2, wide, PATCH).unfold(3, wide, PATCH).reshape(1, -1, wide, wide)
    sums = F.conv2d(windows, patches.reshape(-1, 1, PATCH, PATCH), groups=windows.shape[1])
    both, energy, other, area = sums.view(-1, 4, rows * columns, side, side).unbind(1)
    # Fading, and not a threshold, so that rounding cannot make or break a match.
    enough = (10 * (area / PATCH**2 - PATCH_OVERLAP)).clamp(0, 1)
    return enough * both / (energy * other + TINY).sqrt()


def are_pairs(fixed: Tensor, moving: Tensor, weight: Tensor, poses: Tensor) -> bool:
    """Whether the shapes are those that the kernels of `refine` can index."""
    shape = weight.shape[-2:]
    alike = fixed.shape == moving.shape == (len(poses), *shape)
    alike &= weight.shape in (shape, fixed.shape)
    return alike and poses.shape[1:] == (3,) and min(shape) > 2 and shape.numel() <= 2**24
