"""The steps of k-means on the CPU. A score is ‖c‖² − 2x·c, with sixteen c in the lanes."""

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu.lanes import WIDTH
from pcle_torch.ops.cpu.products import ROWS, as_table, first_smallest, products
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts
from pcle_torch.ops.kmeans import DRAW_BITS, check_seeding, check_step

BLOCK = 8 * ROWS
"""So many points meet each group of centres while it is in the nearest cache."""
PAGE = 16 * WIDTH
"""Seeding weighs so many rows of its pool at a time."""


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
    (size, length), count = pool.shape, draws.shape[1]
    pages, most = -(-size // PAGE), count + -count % ROWS
    rows = np.zeros((pages * PAGE, length + length % 2), np.int16)
    rows[:size, :length] = array(pool)
    table, norms = _table(rows)
    # Each page has the squared distances that each trial would leave. The padding's stay 0.
    outcomes = np.zeros((pages, most, PAGE), np.int32)
    outcomes[:, 0] = np.where(np.arange(len(rows)) < size, 2**31 - 1, 0).reshape(pages, PAGE)
    sums, trials = np.zeros((count, pages), np.int64), np.zeros(most, np.int64)
    chosen, winner = np.zeros(len(draws) + 1, np.int64), 0
    for step, shares in enumerate([*array(draws) / 2**DRAW_BITS, np.zeros(count)]):
        tried = rows[trials].view(np.int32), norms[trials]
        in_parts(_try, pages, *tried, table, norms, winner, outcomes, sums, least=16)
        winner = int(sums.sum(1).argmin())
        chosen[step] = trials[winner]
        _draw(outcomes, sums[winner], winner, shares, size, trials)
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
def _try(
    tried: Array,
    own_norms: Array,
    table: Array,
    norms: Array,
    winner: int,
    outcomes: Array,
    sums: Array,
    start: int,
    stop: int,
) -> None:
    closest, groups = np.empty(PAGE, np.int32), PAGE // WIDTH
    for page in range(start, stop):
        out, part = outcomes[page], table[page * groups : (page + 1) * groups]
        for i in range(PAGE):
            closest[i] = out[winner, i]
        products(tried, part, norms[page * PAGE :], out, len(sums))
        for t in range(len(sums)):
            left, norm, row = 0, own_norms[t], out[t]
            for i in range(PAGE):
                row[i] = min(np.int32(row[i] + norm), closest[i])
                left += row[i]
            sums[t, page] = left


@compiled
def _draw(
    outcomes: Array, sums: Array, winner: int, shares: Array, size: int, trials: Array
) -> None:
    """For each share, the first row at which the winner's running sum passes it."""
    for t in range(len(shares)):
        rest, page, i = np.int64(shares[t] * sums.sum()), 0, 0
        while page < len(sums) - 1 and sums[page] <= rest:
            rest, page = rest - sums[page], page + 1
        while i < PAGE - 1 and outcomes[page, winner, i] <= rest:
            rest, i = rest - outcomes[page, winner, i], i + 1
        trials[t] = min(page * PAGE + i, size - 1)
