"""The passes over every pixel of a video's frames: reducing and adding them."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.dispatch import op


def _videos() -> Iterator[Tensor]:
    values = torch.rand(3, 23, 38, generator=torch.Generator().manual_seed(0))
    yield from ((255 * values).to(torch.uint8), (65535 * values).to(torch.uint16))


@op(lambda: ((frames, cell) for frames in _videos() for cell in (4, 3, 1)), ("cpu",))
def reduce_frames(frames: Tensor, cell: int) -> Tensor:
    """(B,H,W) of any type to float32 (B, H // cell, W // cell), antialiased and centred."""
    height, width = (size // cell for size in frames.shape[1:])
    top, left = (size % cell // 2 for size in frames.shape[1:])
    crop = frames[:, None, top : top + height * cell, left : left + width * cell].float()
    return F.interpolate(crop, (height, width), mode="bilinear", antialias=True)[:, 0]


def _weighted() -> Iterator[tuple[Any, ...]]:
    return ((frames, torch.tensor([0.5, 0.0, 3.0])) for frames in _videos())


@op(_weighted, ("cpu",))
def add_frames(frames: Tensor, weights: Tensor) -> Tensor:
    """The (H,W) sum of (B,H,W) frames of any type, each times one of (B,) weights."""
    return (frames.to(weights.dtype) * weights[:, None, None]).sum(0)
