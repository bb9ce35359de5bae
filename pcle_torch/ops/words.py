"""Descriptors to word counts, with no (N, K) matrix in memory.

Soft assignment is the softmax of −‖x − c‖²/t. Hard assignment gives all to the nearest word.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.ops.batching import tile_size
from pcle_torch.ops.dispatch import op
from pcle_torch.ops.precision import floating, full_precision

# A word gets at least e^-30 of the nearest word's share: less would lead to slow denormals.
LEAST_LOGIT = -30.0


class LogitMap(NamedTuple):
    """(x − origin)·weightsᵀ + bias = −‖x − c‖²/t + const(x), with shapes (D,), (K, D) and (K,)."""

    origin: Tensor
    weights: Tensor
    bias: Tensor


def logit_map(centres: Tensor, temperature: Tensor, dtype: torch.dtype) -> LogitMap:
    """Measuring from the centres' mean keeps a common offset from eating the precision."""
    origin = centres.detach().mean(0).to(dtype)
    spokes = centres.double() - origin
    weights, bias = 2 * spokes / temperature, -spokes.square().sum(1) / temperature
    return LogitMap(origin, weights.to(dtype), bias.to(dtype))


@full_precision()
def shares(descriptors: Tensor, words: LogitMap, soft: bool) -> Tensor:
    """Each descriptor's share of each word: (…, D) → (…, K). One that is not finite gives NaN."""
    centred = descriptors.to(words.origin.dtype) - words.origin
    logits = torch.nn.functional.linear(centred, words.weights, words.bias)
    top, nearest = logits.detach().max(-1, keepdim=True)
    if soft:
        return (logits - top).clamp_min(LEAST_LOGIT).softmax(-1)
    return torch.zeros_like(logits).scatter_(-1, nearest, top - top + 1)


def soft_assign(descriptors: Tensor, centres: Tensor, temperature: Tensor) -> Tensor:
    """Softmax of −‖x − c‖²/t: (…, D), (K, D), () → (…, K), differentiable in all three."""
    return shares(descriptors, logit_map(centres, temperature, floating(descriptors)), soft=True)


def word_counts(
    descriptors: Tensor,
    valid: Tensor | None,
    centres: Tensor,
    temperature: Tensor,
    soft: bool = True,
) -> Tensor:
    """The summed shares of each image's valid descriptors: (B, N, D), (B, N) bool → (B, K).

    Invalid rows may hold anything. A valid row that is not finite puts NaN among its image's
    counts, so a caller checks its input by looking at the result. Nothing here waits for a GPU.
    """
    batch, length, _ = descriptors.shape
    rows = descriptors.flatten(0, 1).to(floating(descriptors))
    words = logit_map(centres, temperature, rows.dtype)
    return count_runs(
        rows, None if valid is None else valid.flatten(), (length,) * batch, *words, soft
    )


def _examples() -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    for lengths, length, count, masked, soft in [
        ((70, 0, 3, 300), 128, 100, True, True),
        ((33, 33), 48, 150, False, True),
        ((40, 9), 128, 100, False, True),
        ((70, 1), 5, 3, True, False),
        ((21, 21), 37, 130, False, False),
        ((), 4, 2, False, True),
    ]:
        rows = torch.randn(length, sum(lengths), generator=generator).T + 3
        centres = torch.randn(count, length, generator=generator) + 3
        centres[-1] += 20  # an empty bin
        valid = torch.rand(len(rows), generator=generator) > 0.3 if masked else None
        if valid is not None:
            rows[~valid] = torch.nan
        yield rows, valid, lengths, *logit_map(centres, torch.tensor(16.0), rows.dtype), soft


@op(_examples)
def count_runs(
    descriptors: Tensor,
    valid: Tensor | None,
    lengths: tuple[int, ...],
    origin: Tensor,
    weights: Tensor,
    bias: Tensor,
    soft: bool,
) -> Tensor:
    """`word_counts` of S runs of rows, whose `lengths` sum to n: (n, D), (n,) → (S, K)."""
    words, step = LogitMap(origin, weights, bias), max(256, tile_size(bias) // max(weights.shape))
    ends = run_ends(descriptors, valid, lengths, words)
    counts = bias.new_zeros(len(lengths), len(bias))
    # Runs of one length go side by side, and others one at a time.
    together = max(1, step // max(1, lengths[0])) if len(set(lengths)) == 1 else 1
    firsts = [*range(0, len(lengths), together), len(lengths)]
    for first, last in pairwise(firsts):
        own, shape = slice(ends[first], ends[last]), (last - first, lengths[first])
        rows = descriptors[own].unflatten(0, shape)
        for start in range(0, lengths[first], step):
            tile = rows[:, start : start + step]
            if valid is None:
                counts[first:last] += shares(tile, words, soft).sum(1)
            else:
                keep = valid[own].unflatten(0, shape)[:, start : start + step, None]
                counts[first:last] += (shares(tile.where(keep, origin), words, soft) * keep).sum(1)
    return counts


def run_ends(
    descriptors: Tensor, valid: Tensor | None, lengths: tuple[int, ...], words: LogitMap
) -> list[int]:
    """0, then where each run ends. Shapes that do not fit are refused, as kernels check none."""
    ends, (count, length) = [0, *accumulate(lengths)], words.weights.shape
    found = descriptors.shape, words.origin.shape, words.bias.shape
    masks = valid is None or (valid.shape, valid.dtype) == ((ends[-1],), torch.bool)
    fits = masks and found == ((ends[-1], length), (length,), (count,))
    if not fits or not count or min(lengths, default=0) < 0:
        raise InputError(
            f"Descriptors of shape {tuple(descriptors.shape)}, in runs of {ends[-1]} rows in all, "
            f"do not match their bool mask or {count} words of length {length}."
        )
    return ends
