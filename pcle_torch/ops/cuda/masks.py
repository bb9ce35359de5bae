"""`discs_inside`: one launch counts the holes along each row, and one reads the discs' ends."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcle_torch.ops.cuda.launching import kernel, launch
from pcle_torch.ops.masks import disc_centres


def discs_inside(masks: Tensor, radius: int, step: int) -> Tensor:
    batch, height, width = masks.shape
    rows, columns = (len(disc_centres(length, radius, step)) for length in (height, width))
    holes = masks.new_empty(masks.shape, dtype=torch.int32)
    grid = (triton.cdiv(batch * height, 8),)
    launch(_count_holes, grid, masks.contiguous(), holes, batch * height, width, LINES=8, SPAN=128)
    out = masks.new_empty(batch, rows * columns)
    sizes = out.numel(), height, width, rows, columns, radius, step
    launch(_test_discs, (triton.cdiv(out.numel(), 128),), holes, out, *sizes, DISCS=128)
    return out


@kernel
def _count_holes(
    masks: tl.tensor,
    holes: tl.tensor,
    count: int,
    width: int,
    LINES: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """The holes in each row, up to and with each pixel."""
    line = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    before = tl.zeros((LINES, 1), tl.int32)
    for start in range(0, width, SPAN):
        x = start + tl.arange(0, SPAN)[None, :]
        inside = (line < count) & (x < width)
        hole = (tl.load(masks + line * width + x, mask=inside, other=1) == 0).to(tl.int32)
        tl.store(holes + line * width + x, before + tl.cumsum(hole, 1), mask=inside)
        before += tl.sum(hole, 1, keep_dims=True)


@kernel
def _test_discs(
    holes: tl.tensor,
    out: tl.tensor,
    count: int,
    height: int,
    width: int,
    rows: int,
    columns: int,
    radius: int,
    step: int,
    DISCS: tl.constexpr,
) -> None:
    item = tl.program_id(0).to(tl.int64) * DISCS + tl.arange(0, DISCS)
    x, y = radius + item % columns * step, radius + item // columns % rows * step
    centre = (item // columns // rows * height + y) * width + x
    found = tl.zeros((DISCS,), tl.int32)
    for dy in range(-radius, radius + 1):
        room = radius * radius - dy * dy
        half = (tl.sqrt(tl.cast(room, tl.float32)) + 0.5).to(tl.int32)
        half = tl.where(half * half > room, half - 1, half)  # the whole root, exactly
        at = holes + centre + dy * width
        found += tl.load(at + half, mask=item < count, other=0)
        found -= tl.load(at - half - 1, mask=(item < count) & (x > half), other=0)
    tl.store(out + item, found == 0, mask=item < count)
