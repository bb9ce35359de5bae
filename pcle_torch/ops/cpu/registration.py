"""See `ops/registration.py`. A pair stays in the cache through all its steps."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu.lanes import (
    WIDTH,
    floor,
    gather,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
)
from pcle_torch.ops.cpu.painting import between_rows, knot_rows
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined
from pcle_torch.ops.registration import MIN_OVERLAP, PATCH, PATCH_OVERLAP, TINY, are_pairs

SLOPES = 3  # one for each parameter of a pose
MOVING, SEEN, SHARED, OWN, X, Y = range(SLOPES, SLOPES + 6)
"""The rows that follow the slopes in the table of a pair's points."""


def refine(fixed: Tensor, moving: Tensor, weight: Tensor, poses: Tensor, steps: int) -> Any:
    if not are_pairs(fixed, moving, weight, poses):
        return NotImplemented
    found, scores = poses.clone(memory_format=torch.contiguous_format), poses.new_zeros(len(poses))
    images = array(fixed), array(moving), array(weight.reshape(-1, *fixed.shape[1:]))
    in_parts(_refine, len(poses), *images, array(found), scores.numpy(), steps, least=2)
    return found, scores


@compiled
def _refine(
    fixed: Array,
    moving: Array,
    weights: Array,
    poses: Array,
    scores: Array,
    steps: int,
    start: int,
    stop: int,
) -> None:
    _, height, width = weights.shape
    radius = min(height, width) / 2
    points = np.empty((Y + 1, (height // 2 * (width // 2) // WIDTH + 1) * WIDTH), np.float32)
    sums = np.empty((SEEN + 1, SEEN + 1))
    for pair in range(start, stop):
        weight = weights[pair % len(weights)]
        count = _gather_points(moving[pair], weight, radius, points)
        x, y, angle = float(poses[pair, 0]), float(poses[pair, 1]), float(poses[pair, 2])
        for _ in range(steps):
            cos, sin = math.cos(angle), math.sin(angle)
            overlap = _resample(fixed[pair], weight, points, count, x, y, cos, sin)
            _products(points, count, sums)
            energy, other = sums[MOVING, MOVING] + TINY, sums[SEEN, SEEN] + TINY
            score = sums[MOVING, SEEN] / math.sqrt(energy * other) * (overlap > 0.8 * MIN_OVERLAP)
            scores[pair] = score
            _solve(sums, math.sqrt(energy / other) / max(score, 0.6), 1e-4 * energy)
            dx, dy = sums[0, MOVING], sums[1, MOVING]
            x, y = x + cos * dx - sin * dy, y + sin * dx + cos * dy
            angle += sums[2, MOVING] / radius
        poses[pair, 0], poses[pair, 1], poses[pair, 2] = x, y, angle


@compiled
def _gather_points(image: Array, weight: Array, radius: float, points: Array) -> int:
    """Fill the table from every other pixel in view. Returns its length, in whole lanes."""
    height, width = weight.shape
    count = 0
    for row in range(1, height - 1, 2):
        for column in range(1, width - 1, 2):
            if weight[row, column] != 0:
                x, y = column - (width - 1) / 2, row - (height - 1) / 2
                across = 0.5 * (image[row, column + 1] - image[row, column - 1])
                down = 0.5 * (image[row + 1, column] - image[row - 1, column])
                points[0, count], points[1, count] = across, down
                points[2, count] = (x * down - y * across) * (1 / radius)
                points[MOVING, count], points[OWN, count] = image[row, column], weight[row, column]
                points[X, count], points[Y, count] = x, y
                count += 1
    while count % WIDTH:
        for row in range(len(points)):
            points[row, count] = 0
        count += 1
    return count


@inlined
def _bilinear(image: Array, weight: Array, u: Any, v: Any) -> tuple[Any, Any]:
    height, width = weight.shape
    # A corner is kept inside the image, and weighs nothing if it is a pixel or more away.
    left = minimum(maximum(floor(u), 0), width - 2)
    top = minimum(maximum(floor(v), 0), height - 2)
    u, v, seen, shared = u - left, v - top, splat(0), splat(0)
    for down in range(2):
        tall = maximum(minimum(v + (1 - down), (1 + down) - v), 0)
        for across in range(2):
            share = tall * maximum(minimum(u + (1 - across), (1 + across) - u), 0)
            corner = (top + down) * width + left + across
            seen += share * gather(image, corner)
            shared += share * gather(weight, corner)
    return seen, shared


@compiled
def _resample(
    image: Array,
    weight: Array,
    points: Array,
    count: int,
    x: float,
    y: float,
    cos: float,
    sin: float,
) -> Any:
    """Fill the rows `SEEN` and `SHARED`. Returns the overlap, as a share of the field of view."""
    height, width = weight.shape
    length, overlap, whole = points.shape[1], splat(0), splat(0)
    for at in range(0, count, WIDTH):
        px, py = load(points, X * length + at), load(points, Y * length + at)
        u = px * cos - py * sin + (x + (width - 1) / 2)
        v = px * sin + py * cos + (y + (height - 1) / 2)
        seen, shared = _bilinear(image, weight, u, v)
        own = load(points, OWN * length + at)
        store(points, SEEN * length + at, seen)
        store(points, SHARED * length + at, shared * own)
        overlap, whole = overlap + shared * own, whole + own * own
    return total(overlap) / total(whole)


@compiled
def _products(points: Array, count: int, sums: Array) -> None:
    """The weighted sums of products of the rows up to `SEEN`."""
    length = points.shape[1]
    for first in range(SEEN + 1):
        for second in range(first, SEEN + 1):
            lanes = splat(0)
            for at in range(0, count, WIDTH):
                weighted = load(points, first * length + at) * load(points, SHARED * length + at)
                lanes += weighted * load(points, second * length + at)
            sums[first, second] = sums[second, first] = total(lanes)


@compiled
def _solve(sums: Array, gain: float, damping: float) -> None:
    """Leave the step in column `MOVING`. The curvature is positive, so it needs no pivoting."""
    for row in range(SLOPES):
        sums[row, row] += damping
        sums[row, MOVING] -= gain * sums[row, SEEN]
    for pivot in range(SLOPES):
        for row in range(SLOPES):
            factor = sums[row, pivot] / sums[pivot, pivot] * (row != pivot)
            for column in range(MOVING + 1):
                sums[row, column] -= factor * sums[pivot, column]
    for row in range(SLOPES):
        sums[row, MOVING] = min(max(sums[row, MOVING] / sums[row, row], -2.0), 2.0)


def correlate_patches(
    bands: Tensor, weight: Tensor, pairs: Tensor, knots: Tensor, reach: int
) -> Any:
    (height, width), side = weight.shape, 2 * reach + 1
    alike = bands.shape[1:] == weight.shape and knots.shape[:2] == pairs.shape == (len(pairs), 2)
    if not alike or min(weight.shape) < PATCH or min(knots.shape[2:]) < 2 or reach < 0:
        return NotImplemented
    if not len(pairs) or pairs.min() < 0 or pairs.max() >= len(bands) or weight.numel() > 2**24:
        return NotImplemented
    scores = bands.new_zeros(len(pairs), (height // PATCH) * (width // PATCH), side, side)
    given = array(bands), array(weight), array(pairs.int()), knot_rows(knots, width)
    in_parts(_correlate, len(pairs), *given, scores.numpy(), least=4)
    return scores


@compiled
def _correlate(
    bands: Array, weight: Array, pairs: Array, knots: Array, scores: Array, start: int, stop: int
) -> None:
    (height, width), reach = weight.shape, scores.shape[2] // 2
    bent = np.zeros((3, height + 2 * reach, width + 2 * reach), np.float32)
    patch = np.empty((3, PATCH, WIDTH), np.float32)  # a row of a patch is one value of lanes
    for pair in range(start, stop):
        _bend_powers(bands[pairs[pair, 1]], weight, knots[pair], reach, bent)
        fixed, number = bands[pairs[pair, 0]], 0
        for top in range(height % PATCH // 2, height - PATCH + 1, PATCH):
            for left in range(width % PATCH // 2, width - PATCH + 1, PATCH):
                area = splat(0)
                for row in range(PATCH):
                    at = (top + row) * width + left
                    own, value = load(weight, at), load(fixed, at)
                    store(patch, row * WIDTH, own)
                    store(patch, (PATCH + row) * WIDTH, own * value)
                    store(patch, (2 * PATCH + row) * WIDTH, own * value * value)
                    area += own
                if total(area) > PATCH_OVERLAP * PATCH**2:
                    _slide(patch, bent, top, left, scores[pair, number])
                number += 1


@compiled
def _bend_powers(image: Array, weight: Array, knots: Array, margin: int, bent: Array) -> None:
    """Fill `bent`, within its margin, with the bent weight times the image to the powers 0 to 2."""
    (height, width), (_, tall, wide) = weight.shape, bent.shape
    for row in range(height):
        for at in range(0, width, WIDTH):
            column = min(at, width - WIDTH)
            x, y = between_rows(knots, row, height, column)
            seen, shared = _bilinear(image, weight, x + (width - 1) / 2, y + (height - 1) / 2)
            place = (row + margin) * wide + column + margin
            store(bent, place, shared)
            store(bent, tall * wide + place, shared * seen)
            store(bent, 2 * tall * wide + place, shared * seen * seen)


@compiled
def _slide(patch: Array, bent: Array, top: int, left: int, scores: Array) -> None:
    _, tall, wide = bent.shape
    most = splat(0)
    for row in range(top, top + PATCH + len(scores) - 1):
        for column in range(left, left + PATCH + len(scores) - 1, WIDTH):
            most += load(bent, row * wide + min(column, wide - WIDTH))
    if total(most) <= PATCH_OVERLAP * PATCH**2:
        return
    for down in range(len(scores)):
        for across in range(len(scores)):
            area, both, energy, other = splat(0), splat(0), splat(0), splat(0)
            for row in range(PATCH):
                at = (top + down + row) * wide + left + across
                own, shared = load(patch, row * WIDTH), load(bent, at)
                area += own * shared
                both += load(patch, (PATCH + row) * WIDTH) * load(bent, tall * wide + at)
                energy += load(patch, (2 * PATCH + row) * WIDTH) * shared
                other += own * load(bent, 2 * tall * wide + at)
            enough = min(max(10 * (total(area) / PATCH**2 - PATCH_OVERLAP), 0.0), 1.0)
            norm = math.sqrt(total(energy) * total(other) + TINY)
            scores[down, across] = enough * total(both) / norm
