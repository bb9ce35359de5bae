"""Which discs of a grid lie wholly inside a mask."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op


def disc_centres(length: int, radius: int, step: int) -> range:
    """The centres, along one axis, of the discs that fit into `length` pixels."""
    return range(radius, length - radius, step)


def _examples() -> Iterator[tuple[Any, ...]]:
    masks = torch.rand(2, 21, 299, generator=torch.Generator().manual_seed(0)) > 0.01
    yield masks, 5, 3
    yield masks[:1].mT, 2, 1
    yield masks[:, :, :21], 10, 4


@op(_examples)
def discs_inside(masks: Tensor, radius: int, step: int) -> Tensor:
    """Whether each grid point's disc, dx² + dy² ≤ radius², is inside: (B, H, W) → (B, N) bool.

    This is an exact erosion, made only at the grid points: no row of a disc may hold a hole.
    """
    ys, xs = (disc_centres(length, radius, step) for length in masks.shape[1:])
    holes_before = F.pad((~masks).cumsum(2, dtype=torch.int32), (1, 0))
    inside = masks.new_ones(len(masks), len(ys), len(xs))
    for dy in range(-radius, radius + 1):
        half = math.isqrt(radius**2 - dy**2)
        rows = holes_before[:, ys.start + dy : ys.stop + dy : step]
        left = rows[:, :, xs.start - half : xs.stop - half : step]
        right = rows[:, :, xs.start + half + 1 : xs.stop + half + 1 : step]
        inside &= left == right
    return inside.flatten(1)
