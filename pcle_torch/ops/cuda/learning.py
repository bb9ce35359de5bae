"""Soft counts with their gradient, and the pair loss, in few launches. cuBLAS has the products."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.functional import vjp

from pcle_torch.ops import learning, words
from pcle_torch.ops.cuda.launching import launch
from pcle_torch.ops.dispatch import KernelError
from pcle_torch.ops.precision import full_precision

LEAST_LOGIT = tl.constexpr(words.LEAST_LOGIT)
TILE = 2048  # logits of one program, which holds whole rows


def soft_counts(descriptors: Tensor, real: Tensor, centres: Tensor, temperature: Tensor) -> Any:
    if len(centres) > TILE:
        return NotImplemented
    return _SoftCounts.apply(descriptors, real, centres, temperature)


def pair_loss_and_slopes(
    distances: Tensor, votes: Tensor, gamma: Tensor, threshold: float, scale: float
) -> tuple[Tensor, Tensor]:
    losses, slopes = distances.new_empty(len(gamma)), distances.new_empty(distances.shape)
    inputs = distances.contiguous(), votes.contiguous(), gamma.contiguous()
    numbers = *distances.shape, votes.shape[1], float(threshold), float(scale)
    launch(_loss, (len(gamma),), *inputs, losses, slopes, *numbers, PAIRS=1024, num_warps=8)
    return losses, slopes


class _SoftCounts(torch.autograd.Function):
    """With x and c measured from the centres' mean, a logit is (2 x·c − ‖c‖²)/t."""

    @staticmethod
    def forward(ctx: Any, descriptors: Tensor, real: Tensor, centres: Tensor, t: Tensor) -> Tensor:
        origin = centres.mean(0)
        points, spokes = (descriptors - origin).flatten(0, 1), centres - origin
        products, lengths = points @ spokes.T, torch.linalg.vector_norm(spokes, dim=1)
        shares, real = products.new_empty(*real.shape, len(centres)), real.contiguous()
        _by_rows(_assign, products, lengths, t, shares)
        ctx.save_for_backward(points, spokes, products, lengths, t, real)
        return (real[:, None] @ shares)[:, 0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    @full_precision()
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        points, spokes, products, lengths, t, real = ctx.saved_tensors
        by_product, by_real, by_t = (x.new_empty(x.shape) for x in (products, real, real))
        others = real, upstream.contiguous(), by_product, by_real, by_t, real.shape[1]
        try:
            _by_rows(_slopes, products, lengths, t, *others)
        except KernelError as error:  # no dispatcher stands above a backward pass
            learning.soft_counts.give_up("cuda", t.device, error)
            given = points.unflatten(0, real.shape), real, spokes, t
            return tuple(vjp(learning.soft_counts.plain, given, upstream)[1])
        by_centre = torch.addcmul(
            by_product.T @ points, by_product.sum(0)[:, None], spokes, value=-1
        )
        by_point = (by_product @ spokes).view(*real.shape, -1) if ctx.needs_input_grad[0] else None
        return by_point, by_real, by_centre, by_t.sum()


def _by_rows(kernel: Any, products: Tensor, *args: Any) -> None:
    width = max(128, triton.next_power_of_2(products.shape[1]))
    grid = (triton.cdiv(len(products), TILE // width),)
    launch(kernel, grid, products, *args, *products.shape, ROWS=TILE // width, WORDS=width)


@triton.jit
def _softmax(
    products: tl.tensor,
    lengths: tl.tensor,
    t: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """A program's rows, its words, their logits less each row's largest, and their shares."""
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    k = tl.arange(0, WORDS)[None, :]
    length = tl.load(lengths + k, k < count, other=0.0)
    product = tl.load(products + i * count + k, (i < rows) & (k < count), other=0.0)
    logits = (2 * product - length * length) / tl.load(t)
    logits -= tl.max(tl.where(k < count, logits, -float("inf")), 1, keep_dims=True)
    logits = tl.where(logits < LEAST_LOGIT, LEAST_LOGIT, logits)  # NaN stays NaN
    powers = tl.where(k < count, tl.exp(tl.where(k < count, logits, 0.0)), 0.0)
    return i, k, logits, powers / tl.sum(powers, 1, keep_dims=True)


@triton.jit(do_not_specialize=["rows"])
def _assign(
    products: tl.tensor,
    lengths: tl.tensor,
    t: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    i, k, _, shares = _softmax(products, lengths, t, rows, count, ROWS, WORDS)
    tl.store(out + i * count + k, shares, (i < rows) & (k < count))


@triton.jit(do_not_specialize=["each", "rows"])
def _slopes(
    products: tl.tensor,
    lengths: tl.tensor,
    t: tl.tensor,
    real: tl.tensor,
    upstream: tl.tensor,
    by_product: tl.tensor,
    by_real: tl.tensor,
    by_t: tl.tensor,
    each: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    i, k, logits, shares = _softmax(products, lengths, t, rows, count, ROWS, WORDS)
    inside = (i < rows) & (k < count)
    pull = tl.load(upstream + i // each * count + k, inside, other=0.0)
    mean = tl.sum(shares * pull, 1, keep_dims=True)
    weight = tl.load(real + i, i < rows, other=0.0) / tl.load(t)
    slopes = tl.where(logits > LEAST_LOGIT, weight * shares * (pull - mean), 0.0)
    tl.store(by_product + i * count + k, 2 * slopes, inside)
    tl.store(by_real + i, mean, i < rows)
    tl.store(by_t + i, -tl.sum(slopes * logits, 1, keep_dims=True), i < rows)


@triton.jit(do_not_specialize=["pairs", "candidates"])
def _loss(
    distances: tl.tensor,
    votes: tl.tensor,
    gammas: tl.tensor,
    losses: tl.tensor,
    slopes: tl.tensor,
    pairs: tl.tensor,
    candidates: tl.tensor,
    columns: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    PAIRS: tl.constexpr,
) -> None:
    c, lanes = tl.program_id(0), tl.arange(0, PAIRS).to(tl.int64)
    all_similar, all_other = tl.zeros((PAIRS,), tl.float32), tl.zeros((PAIRS,), tl.float32)
    for first in range(0, pairs, PAIRS):
        pair = first + lanes
        all_similar += tl.load(votes + pair * columns, pair < pairs, other=0.0)
        all_other += tl.load(votes + pair * columns + 1, pair < pairs, other=0.0)
    gamma = tl.load(gammas + c)
    each_similar = 1 / (1 + gamma) / tl.maximum(tl.sum(all_similar), 1.0)
    each_other = gamma / (1 + gamma) / tl.maximum(tl.sum(all_other), 1.0)
    sums = tl.zeros((PAIRS,), tl.float32)
    for first in range(0, pairs, PAIRS):
        pair = first + lanes
        real = pair < pairs
        similar = tl.load(votes + pair * columns, real, other=0.0) * each_similar
        other = tl.load(votes + pair * columns + 1, real, other=0.0) * each_other
        z = (tl.load(distances + pair * candidates + c, real, other=0.0) - threshold) / scale
        wrong, right = tl.where(z > 0, similar, other), tl.where(z > 0, other, similar)
        tail = tl.exp(-tl.abs(z))
        sums += (similar + other) * tl.log(1 + tail) + wrong * tl.abs(z)
        size = (wrong - right * tail) / ((1 + tail) * scale)
        tl.store(slopes + pair * candidates + c, tl.where(z > 0, size, -size), real)
    tl.store(losses + c, tl.sum(sums))
