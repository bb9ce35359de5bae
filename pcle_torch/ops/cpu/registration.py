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
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts
from pcle_torch.ops.registration import MIN_OVERLAP, TINY, are_pairs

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
