"""Word counts on the CPU: a few rows' logits at a time, with sixteen words in the lanes."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu import lanes
from pcle_torch.ops.cpu.lanes import WIDTH, load, store
from pcle_torch.ops.cpu.products import as_table, products
from pcle_torch.ops.cpu.running import Array, array, compiled, in_parts, inlined
from pcle_torch.ops.words import LEAST_LOGIT, LogitMap, run_ends

ROWS = 32
"""So many descriptors meet each group of words while it is in the nearest cache."""
LOG2_E, LN_2 = math.log2(math.e), math.log(2)


def count_runs(
    descriptors: Tensor,
    valid: Tensor | None,
    lengths: tuple[int, ...],
    origin: Tensor,
    weights: Tensor,
    bias: Tensor,
    soft: bool,
) -> Tensor:
    ends = run_ends(descriptors, valid, lengths, LogitMap(origin, weights, bias))
    count, (table, offsets) = len(bias), as_table(array(weights), array(bias), -np.inf)
    # Threads share pieces of runs, which are cut alike however many threads there are.
    size = max(256, count // 16)
    cuts = [
        (run, start, min(start + size, end))
        for run, (first, end) in enumerate(pairwise(ends))
        for start in range(first, end, size)
    ]
    pieces = np.array(cuts, np.int64).reshape(-1, 3)
    keep = np.ones(len(descriptors), np.bool_) if valid is None else array(valid)
    partial = np.zeros((len(pieces), len(offsets)), np.float32)
    given = array(descriptors.float()), keep, array(origin), table, offsets, bool(soft)
    in_parts(_count, len(pieces), *given, pieces, partial, least=2)
    counts = torch.zeros(len(lengths), count, dtype=torch.float64)
    runs, sums = torch.from_numpy(pieces[:, 0]), torch.from_numpy(partial[:, :count])
    return counts.index_add_(0, runs, sums.double()).float()


@compiled
def _count(
    rows: Array,
    keep: Array,
    origin: Array,
    table: Array,
    bias: Array,
    soft: bool,
    pieces: Array,
    partial: Array,
    start: int,
    stop: int,
) -> None:
    centred = np.zeros((ROWS, len(origin)), np.float32)
    logits = np.empty((ROWS, len(bias)), np.float32)
    for piece in range(start, stop):
        row, end, counts = pieces[piece, 1], pieces[piece, 2], partial[piece]
        while row < end:
            held = 0
            while row < end and held < ROWS:
                if keep[row]:
                    for d in range(len(origin)):
                        centred[held, d] = rows[row, d] - origin[d]
                    held += 1
                row += 1
            products(centred, table, bias, logits, held)
            for i in range(held):
                _add_shares(logits, i, soft, counts)


@inlined
def _add_shares(logits: Array, i: int, soft: bool, counts: Array) -> None:
    width = len(counts)
    at = i * width
    tops = load(logits, at)
    for word in range(WIDTH, width, WIDTH):
        tops = lanes.maximum(tops, load(logits, at + word))
    top = lanes.largest(tops)
    if not (np.isfinite(top) and np.isfinite(logits[i, 0])):
        counts[0] = np.nan
    elif soft:
        sums = lanes.splat(0)
        for word in range(0, width, WIDTH):
            power = _exp(lanes.maximum(load(logits, at + word) - top, LEAST_LOGIT))
            store(logits, at + word, power)
            sums += power
        scale = np.float32(1) / lanes.total(sums)
        for word in range(0, width, WIDTH):
            store(counts, word, load(counts, word) + load(logits, at + word) * scale)
    else:
        for word in range(width):
            if logits[i, word] == top:
                counts[word] += 1
                break


@inlined
def _exp(x: Array) -> Array:
    """eˣ = 2ⁿ·eʳ, with |r| ≤ ½ ln 2 and seven terms of its series: right to 2 parts in 10⁷."""
    n = lanes.floor(x * LOG2_E + 0.5)
    r = x - n * LN_2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    result: Array = series * lanes.power_of_two(n)
    return result
