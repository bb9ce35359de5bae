"""Word counts in Triton. Each program adds tiles of one run into a row of its own."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops.batching import upload
from pcle_torch.ops.cuda.launching import launch
from pcle_torch.ops.words import LEAST_LOGIT, LogitMap, run_ends

ROWS, DEPTH = tl.constexpr(64), tl.constexpr(16)
LEAST = tl.constexpr(LEAST_LOGIT)
PROGRAMS = 2048
"""Runs are split until there are about so many programs."""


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
    count, length = weights.shape
    if not len(descriptors):
        return bias.new_zeros(len(lengths), count)
    parts = min(triton.cdiv(max(lengths), ROWS.value), triton.cdiv(PROGRAMS, len(lengths)))
    partial = bias.new_zeros(len(lengths), parts, count)
    launch(
        _count,
        (len(lengths), parts),
        descriptors.float().contiguous(),
        None if valid is None else valid.contiguous(),
        upload(torch.tensor(ends), bias.device),
        origin.contiguous(),
        weights.contiguous(),
        bias.contiguous(),
        partial,
        count,
        length,
        SOFT=bool(soft),
        ONE_TILE=count <= 128,
        WORDS=128 if count <= 128 else 64,
        num_warps=8,
        num_stages=2,
    )
    return partial.sum(1)


@triton.jit
def _logits(
    x: tl.tensor,
    rows: tl.tensor,
    keep: tl.tensor,
    origin: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    WORDS: tl.constexpr,
) -> tl.tensor:
    """(ROWS, WORDS), with −∞ beyond the last word."""
    words = first + tl.arange(0, WORDS)
    sums = tl.zeros((ROWS, WORDS), tl.float32)
    for start in range(0, length, DEPTH):
        d = start + tl.arange(0, DEPTH)
        inside = keep[:, None] & (d < length)[None, :]
        tile = tl.load(x + rows[:, None] * length + d[None, :], inside, 0.0)
        tile = tl.where(inside, tile - tl.load(origin + d, d < length, 0.0)[None, :], 0.0)
        known = (d < length)[:, None] & (words < count)[None, :]
        w = tl.load(weights + words[None, :] * length + d[:, None], known, 0.0)
        sums = tl.dot(tile, w, sums, input_precision="tf32x3")
    return sums + tl.load(bias + words, words < count, -float("inf"))[None, :]


@triton.jit
def _add(
    own: tl.tensor, first: tl.tensor, count: tl.tensor, shares: tl.tensor, keep: tl.tensor
) -> None:
    words = first + tl.arange(0, shares.shape[1])
    sums = tl.sum(tl.where(keep[:, None], shares, 0.0), 0)
    sums += tl.load(own + words, words < count, 0.0)
    tl.debug_barrier()  # several threads may read a count that one of them writes
    tl.store(own + words, sums, words < count)
    tl.debug_barrier()


@triton.jit(do_not_specialize=["count"])
def _count(
    x: tl.tensor,
    valid: tl.tensor,
    ends: tl.tensor,
    origin: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    partial: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    SOFT: tl.constexpr,
    ONE_TILE: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    run, part, parts = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    own = partial + (run.to(tl.int64) * parts + part) * count
    start, end = tl.load(ends + run) + part * ROWS, tl.load(ends + run + 1)
    while start < end:
        rows = start + tl.arange(0, ROWS)
        keep = rows < end
        if valid is not None:
            keep &= tl.load(valid + rows, keep, 0) != 0
        logits = _logits(x, rows, keep, origin, weights, bias, 0, count, length, WORDS)
        top, nearest = tl.max(logits, 1, return_indices=True)
        total = tl.sum(tl.exp(logits - top[:, None]), 1)  # NaN if the row is not finite
        if not ONE_TILE:
            for first in range(WORDS, count, WORDS):
                more = _logits(x, rows, keep, origin, weights, bias, first, count, length, WORDS)
                best, where = tl.max(more, 1, return_indices=True)
                nearest = tl.where(best > top, first + where, nearest)
                best = tl.maximum(best, top)
                total = total * tl.exp(top - best) + tl.sum(tl.exp(more - best[:, None]), 1)
                top = best
        for first in range(0, count, WORDS):
            if SOFT:
                if ONE_TILE:
                    again = logits
                else:
                    again = _logits(
                        x, rows, keep, origin, weights, bias, first, count, length, WORDS
                    )
                shares = tl.exp(tl.maximum(again - top[:, None], LEAST)) * (1 / total)[:, None]
            else:
                chosen = nearest[:, None] == first + tl.arange(0, WORDS)[None, :]
                shares = chosen.to(tl.float32) + (total - total)[:, None]
            _add(own, first, count, shares, keep)
        start += parts * ROWS
