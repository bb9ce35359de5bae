"""See `ops/registration.py`. One program takes a pair, or a path, through all its steps."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops import registration as plain
from pcle_torch.ops.cuda.angles import cos_sin
from pcle_torch.ops.cuda.launching import launch

POINTS = tl.constexpr(512)
SLOTS = tl.constexpr(triton.next_power_of_2(plain.KEYS))
KEYS, KEY_REACH, SURE = map(tl.constexpr, (plain.KEYS, plain.KEY_REACH, plain.SURE))
BEGIN, ANCHOR, ANCHOR_STEPS = map(tl.constexpr, (plain.BEGIN, plain.ANCHOR, plain.ANCHOR_STEPS))
LEAST_OVERLAP, TINY = tl.constexpr(0.8 * plain.MIN_OVERLAP), tl.constexpr(plain.TINY)


def refine(fixed: Tensor, moving: Tensor, weight: Tensor, poses: Tensor, steps: int) -> Any:
    if not plain.are_pairs(fixed, moving, weight, poses):
        return NotImplemented
    found, scores = poses.new_empty(poses.shape), poses.new_empty(len(poses))
    given = (x.contiguous() for x in (fixed, moving, weight, poses))
    sizes = *weight.shape[-2:], int(weight.ndim == 3), steps
    launch(_refine, (len(poses),), *given, found, scores, *sizes, num_warps=8)
    return found, scores


def follow(
    bands: Tensor,
    patterns: Tensor,
    weight: Tensor,
    known: Tensor,
    steps: Tensor,
    key: int,
    diameter: float,
    chance: float,
) -> Any:
    keys, count = len(known) - 1, len(steps)
    shapes = (keys + count, *weight.shape), (count, *weight.shape), (keys + 1, 3), (count, 4)
    if (bands.shape, patterns.shape, known.shape, steps.shape) != shapes or keys > plain.KEYS:
        return NotImplemented
    poses, chosen = known.new_empty(count, 3), known.new_empty(count, dtype=torch.int32)
    given = (x.contiguous() for x in (bands, patterns, weight, known, steps))
    numbers = *weight.shape, keys, count, key, float(diameter), float(chance)
    launch(_follow, (min(count, 1),), *given, poses, chosen, *numbers, num_warps=8)
    return poses, chosen


@triton.jit
def _read(
    image: tl.tensor, pattern: tl.tensor, at: tl.tensor, mask: tl.tensor, LESS: tl.constexpr
) -> tl.tensor:
    value = tl.load(image + at, mask, 0.0)
    if LESS:
        value -= tl.load(pattern + at, mask, 0.0)
    return value


@triton.jit
def _step(
    fixed: tl.tensor,
    moving: tl.tensor,
    pattern: tl.tensor,
    weight: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    angle: tl.tensor,
    LESS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """One step of Gauss-Newton: the new pose, and the correlation at the old one."""
    columns, radius = (width - 1) // 2, tl.minimum(height, width) * 0.5
    count = (height - 1) // 2 * columns
    cos, sin = cos_sin(angle)
    # Sums of products of the slopes (a)cross, (d)own and in a (t)urn, (m)oving and (s)een.
    zero = tl.zeros((POINTS,), tl.float32)
    aa, ad, at, dd, dt, tt = zero, zero, zero, zero, zero, zero
    am, dm, tm, sa, sd, st = zero, zero, zero, zero, zero, zero
    mm, sm, ss, overlap, whole = zero, zero, zero, zero, zero
    start = 0
    while start < count:
        point = start + tl.arange(0, POINTS)
        row, column = point // columns * 2 + 1, point % columns * 2 + 1
        pixel = row * width + column
        own = tl.load(weight + pixel, point < count, 0.0)
        live = own != 0
        px, py = column - (width - 1) * 0.5, row - (height - 1) * 0.5
        m = _read(moving, pattern, pixel, live, LESS)
        a = 0.5 * _read(moving, pattern, pixel + 1, live, LESS)
        a -= 0.5 * _read(moving, pattern, pixel - 1, live, LESS)
        d = 0.5 * _read(moving, pattern, pixel + width, live, LESS)
        d -= 0.5 * _read(moving, pattern, pixel - width, live, LESS)
        t = (px * d - py * a) / radius
        u = px * cos - py * sin + (x + (width - 1) * 0.5)
        v = px * sin + py * cos + (y + (height - 1) * 0.5)
        s, w = zero, zero
        for corner in tl.static_range(4):
            left, top = tl.floor(u) + corner % 2, tl.floor(v) + corner // 2
            inside = live & (left >= 0) & (left < width) & (top >= 0) & (top < height)
            share = (1 - tl.abs(u - left)) * (1 - tl.abs(v - top))
            place = top.to(tl.int32) * width + left.to(tl.int32)
            s += share * _read(fixed, pattern, place, inside, LESS)
            w += share * tl.load(weight + place, inside, 0.0)
        w *= own
        wa, wd, wt = w * a, w * d, w * t
        aa, ad, at = aa + wa * a, ad + wa * d, at + wa * t
        dd, dt, tt = dd + wd * d, dt + wd * t, tt + wt * t
        am, dm, tm = am + wa * m, dm + wd * m, tm + wt * m
        sa, sd, st = sa + wa * s, sd + wd * s, st + wt * s
        mm, sm, ss = mm + w * m * m, sm + w * s * m, ss + w * s * s
        overlap, whole = overlap + w, whole + own * own
        start += POINTS
    energy, other = tl.sum(mm) + TINY, tl.sum(ss) + TINY
    score = tl.sum(sm) / tl.sqrt(energy * other)
    score = tl.where(tl.sum(overlap) > tl.sum(whole) * LEAST_OVERLAP, score, 0.0)
    gain, unit = tl.sqrt(energy / other) / tl.maximum(score, 0.6), 1 / energy
    dx, dy, turn = _solve(
        tl.sum(aa) * unit + 1e-4,
        tl.sum(ad) * unit,
        tl.sum(at) * unit,
        tl.sum(dd) * unit + 1e-4,
        tl.sum(dt) * unit,
        tl.sum(tt) * unit + 1e-4,
        tl.sum(am - gain * sa) * unit,
        tl.sum(dm - gain * sd) * unit,
        tl.sum(tm - gain * st) * unit,
    )
    return x + cos * dx - sin * dy, y + sin * dx + cos * dy, angle + turn / radius, score


@triton.jit
def _solve(
    aa: tl.tensor,
    ad: tl.tensor,
    at: tl.tensor,
    dd: tl.tensor,
    dt: tl.tensor,
    tt: tl.tensor,
    a: tl.tensor,
    d: tl.tensor,
    t: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """The solution of a symmetric, positive 3×3 system, with each part kept within ±2."""
    dd, dt, d = dd - ad / aa * ad, dt - ad / aa * at, d - ad / aa * a
    tt, t = tt - at / aa * at, t - at / aa * a
    t = (t - dt / dd * d) / (tt - dt / dd * dt)
    d = (d - dt * t) / dd
    a = (a - ad * d - at * t) / aa
    return _limited(a), _limited(d), _limited(t)


@triton.jit
def _limited(step: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(step, -2.0), 2.0)


@triton.jit
def _pose(poses: tl.tensor, at: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(poses + at), tl.load(poses + at + 1), tl.load(poses + at + 2)


@triton.jit
def _store_pose(
    poses: tl.tensor, at: tl.tensor, x: tl.tensor, y: tl.tensor, angle: tl.tensor
) -> None:
    tl.store(poses + at, x)
    tl.store(poses + at + 1, y)
    tl.store(poses + at + 2, angle)


@triton.jit
def _turned(x: tl.tensor, y: tl.tensor, angle: tl.tensor) -> tuple[tl.tensor, ...]:
    cos, sin = cos_sin(angle)
    return cos * x - sin * y, sin * x + cos * y


@triton.jit
def _length(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.sqrt(x * x + y * y)


@triton.jit(do_not_specialize=["height", "width", "own_weight", "steps"])
def _refine(
    fixed: tl.tensor,
    moving: tl.tensor,
    weight: tl.tensor,
    poses: tl.tensor,
    found: tl.tensor,
    scores: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    own_weight: tl.tensor,
    steps: tl.tensor,
) -> None:
    pair = tl.program_id(0).to(tl.int64)
    fixed, moving = fixed + pair * height * width, moving + pair * height * width
    weight += pair * height * width * own_weight
    x, y, angle = _pose(poses, 3 * pair)
    score, done = tl.zeros((), tl.float32), 0
    while done < steps:
        x, y, angle, score = _step(fixed, moving, weight, weight, height, width, x, y, angle, False)
        done += 1
    _store_pose(found, 3 * pair, x, y, angle)
    tl.store(scores + pair, score)


@triton.jit(do_not_specialize=["height", "width", "keys", "count", "key"])
def _follow(
    bands: tl.tensor,
    patterns: tl.tensor,
    weight: tl.tensor,
    known: tl.tensor,
    steps: tl.tensor,
    poses: tl.tensor,
    chosen: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    key: tl.tensor,
    diameter: tl.tensor,
    chance: tl.tensor,
) -> None:
    # The key frames are a ring in registers: their poses, and their rows of `bands` or −1.
    slot = tl.arange(0, SLOTS)
    xs, ys, angles = _pose(known, 3 * tl.minimum(slot, keys))
    rows, added = tl.where(slot < keys, slot, -1), keys
    x, y, angle = _pose(known, 3 * keys)
    size, reach, frame = height.to(tl.int64) * width, diameter * KEY_REACH, 0
    while frame < count:
        dx, dy, turn = _pose(steps, 4 * frame)
        dx, dy = _turned(dx, dy, angle)
        x, y, angle = x + dx, y + dy, angle + turn
        action = tl.load(steps + 4 * frame + 3)
        begins, anchored = action == BEGIN, (action == ANCHOR) & (added > 0)

        used = rows == key
        key_x, key_y = tl.sum(tl.where(used, xs, 0.0)), tl.sum(tl.where(used, ys, 0.0))
        key_angle = tl.sum(tl.where(used, angles, 0.0))
        from_x, from_y = _turned(x - key_x, y - key_y, -key_angle)
        to_x, to_y, to_angle, score = from_x, from_y, angle - key_angle, tl.zeros((), tl.float32)
        fixed, moving = bands + key * size, bands + (keys + frame) * size
        left = tl.where(anchored, ANCHOR_STEPS, 0)
        while left > 0:
            pattern = patterns + frame * size
            to_x, to_y, to_angle, score = _step(
                fixed, moving, pattern, weight, height, width, to_x, to_y, to_angle, True
            )
            left -= 1
        held = anchored & (score >= chance)
        rim = tl.abs(to_angle - (angle - key_angle)) * diameter * 0.5
        taken = held & ((_length(to_x - from_x, to_y - from_y) + rim < 1) | (score > SURE))
        to_x, to_y = _turned(to_x, to_y, key_angle)
        x = tl.where(begins, 0.0, tl.where(taken, key_x + to_x, x))
        y = tl.where(begins, 0.0, tl.where(taken, key_y + to_y, y))
        angle = tl.where(begins, 0.0, tl.where(taken, key_angle + to_angle, angle))

        gaps = tl.where(rows >= 0, _length(xs - x, ys - y), float("inf"))
        gap, far = tl.min(gaps), held & (_length(x - key_x, y - key_y) >= reach)
        key = tl.where(far, tl.min(tl.where(gaps == gap, rows, keys + count)), key)
        is_key = begins | (anchored & (score < chance)) | (far & (gap >= 0.7 * reach))
        key, added = tl.where(is_key, keys + frame, key), tl.where(begins, 0, added)
        new = slot == tl.where(is_key, added % KEYS, -1)
        rows = tl.where(new, key, tl.where(begins, -1, rows))
        xs, ys, angles = tl.where(new, x, xs), tl.where(new, y, ys), tl.where(new, angle, angles)
        added += is_key.to(tl.int32)
        _store_pose(poses, 3 * frame, x, y, angle)
        tl.store(chosen + frame, key)
        frame += 1
