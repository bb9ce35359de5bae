"""The steps of k-means on the CPU. A score is ‖c‖² − 2x·c, with sixteen c in the lanes."""

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu.products import ROWS, as_table, first_smallest, products
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts
from pcle_torch.ops.kmeans import DRAW_BITS, check_seeding, check_step

BLOCK = 8 * ROWS
"""So many points meet each group of centres while it is in the nearest cache."""


def distances_from(points: Tensor, origin: Tensor) -> Tensor:
    out, start = np.empty(len(points)), array(origin.double().expand(points.shape[1]))
    in_parts(_distances, len(points), array(points), start, out, least=4096)
    return torch.from_numpy(out)


def onto_grid(points: Tensor, origin: Tensor, exponents: Tensor) -> Tensor:
    out, start = np.empty(points.shape, np.int16), array(origin.double().expand(points.shape[1]))
    scales = array(exponents.double().exp2().expand(len(points)))
    in_parts(_onto_grid, len(points), array(points), start, scales, out, least=4096)
    return torch.from_numpy(out)


def cluster_sums(points: Tensor, labels: Tensor, count: int) -> Tensor:
    sums = np.zeros((count, points.shape[1]))
    in_parts(_sum, count, array(points), array(labels.int().expand(len(points))), sums, least=16)
    return torch.from_numpy(sums)


def reassign(points: Tensor, centres: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
    check_step(points, centres, previous)
    rows, labels = array(points), np.empty(len(points), np.int32)
    change = np.zeros((len(centres), points.shape[1] + 1), np.int64)
    in_parts(_nearest, len(rows), rows, *_table(array(centres)), labels, least=1024)
    in_parts(_move, len(centres), rows, labels, array(previous), change, least=16)
    return torch.from_numpy(labels), torch.from_numpy(change)


def seed_rows(pool: Tensor, draws: Tensor) -> Tensor:
    check_seeding(pool, draws)
    rows, chosen = array(pool), np.zeros(len(draws) + 1, np.int64)
    _seed(rows, *_table(rows), array(draws) / 2**DRAW_BITS, chosen)
    return torch.from_numpy(chosen)


def _table(centres: Array) -> tuple[Array, Array]:
    """−2c as a table of pairs, and ‖c‖². The lanes beyond the last centre never win."""
    count, length = centres.shape
    doubled = np.zeros((count, length + length % 2), np.int16)
    doubled[:, :length] = -2 * centres
    norms = np.square(centres, dtype=np.int32).sum(1, dtype=np.int32)
    return as_table(doubled.view(np.int32), norms, 2**31 - 1)


@compiled
def _distances(points: Array, origin: Array, out: Array, start: int, stop: int) -> None:
    squares, length = np.empty(len(origin)), len(origin)
    for i in range(start, stop):
        for d in range(length):
            squares[d] = (points[i, d] - origin[d]) ** 2
        a = b = c = e = 0.0
        for d in range(length // 4):
            a, b = a + squares[4 * d], b + squares[4 * d + 1]
            c, e = c + squares[4 * d + 2], e + squares[4 * d + 3]
        for d in range(length - length % 4, length):
            a += squares[d]
        out[i] = np.sqrt(a + b + c + e)


@compiled
def _onto_grid(
    points: Array, origin: Array, scales: Array, out: Array, start: int, stop: int
) -> None:
    for i in range(start, stop):
        scale = scales[i]
        for d in range(len(origin)):
            out[i, d] = np.int32(np.rint((points[i, d] - origin[d]) * scale))


@compiled
def _sum(points: Array, labels: Array, sums: Array, start: int, stop: int) -> None:
    for i in range(len(points)):
        label = labels[i]
        if label >= start and label < stop:
            for d in range(points.shape[1]):
                sums[label, d] += points[i, d]


@compiled
def _nearest(
    points: Array, table: Array, norms: Array, labels: Array, start: int, stop: int
) -> None:
    block = np.zeros((BLOCK, 2 * table.shape[1]), np.int16)
    pairs, scores = block.view(np.int32), np.empty((BLOCK, len(norms)), np.int32)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for i in range(count):
            point = points[first + i]
            for d in range(len(point)):
                block[i, d] = point[d]
        products(pairs, table, norms, scores, count)
        for i in range(count):
            labels[first + i] = first_smallest(scores[i])


@compiled
def _move(
    points: Array, labels: Array, previous: Array, change: Array, start: int, stop: int
) -> None:
    length = points.shape[1]
    for i in range(len(points)):
        new, old = labels[i], previous[i]
        if new != old and start <= new < stop:
            for d in range(length):
                change[new, d] += points[i, d]
            change[new, length] += 1
        if new != old and start <= old < stop:
            for d in range(length):
                change[old, d] -= points[i, d]
            change[old, length] -= 1


@compiled
def _seed(pool: Array, table: Array, norms: Array, draws: Array, chosen: Array) -> None:
    size, most = len(pool), -(-draws.shape[1] // ROWS) * ROWS
    block = np.zeros((most, 2 * table.shape[1]), np.int16)
    pairs, outcomes = block.view(np.int32), np.empty((most, len(norms)), np.int32)
    closest, mass = np.full(size, 2**31 - 1, np.int32), np.zeros(size, np.int64)
    trials, count = np.zeros(most, np.int64), 1
    for step in range(len(chosen)):
        if step:
            count = draws.shape[1]
            for t in range(count):
                mark = draws[step - 1, t] * mass[size - 1]
                low, high = 0, size - 1
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if mass[middle] <= mark else (low, middle)
                trials[t] = low
        for t in range(count):
            for d in range(pool.shape[1]):
                block[t, d] = pool[trials[t], d]
        products(pairs, table, norms, outcomes, count)
        winner, least = 0, 2**62
        for t in range(count):
            left, norm = 0, norms[trials[t]]
            for i in range(size):
                outcome = min(np.int32(outcomes[t, i] + norm), closest[i])
                outcomes[t, i] = outcome
                left += outcome
            if left < least:
                winner, least = t, left
        chosen[step], total = trials[winner], 0
        for i in range(size):
            closest[i] = outcomes[winner, i]
            total += closest[i]
            mass[i] = total
