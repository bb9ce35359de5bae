"""`gaussian_pool`, as one launch for each axis."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops.cuda.launching import kernel, launch


def gaussian_pool(maps: Tensor, ys: range, xs: range, block: int, sigma: float, reach: int) -> Any:
    channels, at_once = maps.shape[3], 64
    if channels not in (8, 16):
        return NotImplemented
    maps = maps.contiguous()
    for axis, centres in (1, ys), (2, xs):
        out = maps.new_empty(*maps.shape[:axis], len(centres), *maps.shape[axis + 1 :])
        count = out.numel() // channels
        # Triton's integer division rounds towards 0, so the kernel gets no negative centre.
        lead, first = divmod(centres.start, block)
        launch(
            _pool_axis,
            (triton.cdiv(count, at_once),),
            *(maps, out, count, maps.shape[axis], math.prod(maps.shape[axis + 1 : 3])),
            *(len(centres), first, centres.step, lead, block, reach, -0.5 / sigma**2),
            CHANNELS=channels,
            ITEMS=at_once,
        )
        maps = out
    return maps


@kernel
def _pool_axis(
    maps: tl.tensor,
    out: tl.tensor,
    count: int,
    length: int,
    stride: int,
    points: int,
    first: int,
    step: int,
    lead: int,
    block: int,
    reach: int,
    falloff: float,
    CHANNELS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    """(…, length, stride, C) → (…, points, stride, C)."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    pixel = first + (item // stride % points).to(tl.int32) * step
    home, phase = pixel // block + lead, (pixel % block - (block - 1) * 0.5) / block
    line = item // stride // points * length * stride + item % stride
    channels = tl.arange(0, CHANNELS)[None, :]
    sums = tl.zeros((ITEMS, CHANNELS), tl.float32)
    for tap in range(-reach, reach + 1):
        inside = (item < count) & (home + tap >= 0) & (home + tap < length)
        at = line + (home + tap).to(tl.int64) * stride
        values = tl.load(maps + at[:, None] * CHANNELS + channels, mask=inside[:, None], other=0.0)
        distance = phase - tap
        sums += values * tl.exp(distance * distance * falloff)[:, None]
    tl.store(out + item[:, None] * CHANNELS + channels, sums, mask=(item < count)[:, None])
