"""Describing a stream of images of any size in bounded memory: tiles, then batches.

A descriptor module says how it may be tiled through optional integer attributes:

- `margin`: no pixel further than this along x or y from its position affects a descriptor. The
  module must also treat masked pixels like those beyond the image's edge, and accept any image
  of 2 · margin + 1 pixels a side. Without it, each image is passed whole and alone.
- `stride` (1): cropping a multiple of this from the top or left only shifts the positions.
- `step` (`stride`): the spacing of the positions, from which the size of a result is foreseen.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.errors import InputError

Describer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


class Chunk(NamedTuple):
    """Some of the valid descriptors of one input."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    """Which input."""
    descriptors: Tensor
    """(n, D) float32."""
    positions: Tensor
    """(n, 2): x and y in that input's pixels."""


class _Budget(NamedTuple):
    """The most pixels and descriptors in one batch."""

    pixels: int
    descriptors: int


_CPU_BUDGET = _Budget(1 << 21, 1 << 15)
_GPU_BUDGET = _Budget(1 << 25, 1 << 20)


class _Span(NamedTuple):
    """A tile along one axis: the pixels it reads, and the positions that it answers for."""

    pixels: slice
    low: float = -math.inf
    high: float = math.inf


class _Tile(NamedTuple):
    source: int
    image: Tensor
    mask: Tensor
    rows: _Span
    columns: _Span


def describe(
    module: Describer, images: Iterable[tuple[Tensor, Tensor]], device: torch.device | str
) -> Iterator[Chunk]:
    """Yield the valid descriptors of each (image, mask), both (H, W), in input order.

    Inputs are read as they are needed. Integer images are scaled to 0..1 by their dtype's range.
    A large image gives several chunks, and one with no valid descriptor gives none.
    """
    device = torch.device(device)
    margin: int | None = getattr(module, "margin", None)
    if margin is None:
        whole = _Span(slice(0, None))
        for index, image, mask in _checked(images):
            if _any(mask):
                yield from _run(module, [_Tile(index, image, mask, whole, whole)], 1, device)
        return

    stride: int = getattr(module, "stride", 1)
    step: int = getattr(module, "step", stride)
    budget = _CPU_BUDGET if device.type == "cpu" else _GPU_BUDGET
    area = min(budget.pixels, budget.descriptors * step**2)
    # A tile answers for at least a margin's width, or nearly all the work would be overlap.
    pitch = max(math.isqrt(area) - 2 * margin, margin, stride) // stride * stride
    tiles = _tiles(images, pitch, margin)
    for batch in _batches(tiles, area):
        yield from _run(module, batch, 2 * margin + 1, device)


def _checked(images: Iterable[tuple[Tensor, Tensor]]) -> Iterator[tuple[int, Tensor, Tensor]]:
    for index, (image, mask) in enumerate(images):
        if image.ndim != 2 or mask.shape != image.shape or mask.dtype != torch.bool:
            raise InputError(
                f"input {index} has an image of shape {tuple(image.shape)} and a {mask.dtype} mask "
                f"of shape {tuple(mask.shape)}; give a grey (H, W) image and a bool mask to match"
            )
        yield index, image, mask


def _any(mask: Tensor) -> bool:
    """Like `mask.any()`, and many times faster on the CPU."""
    return mask.numel() > 0 and bool(mask.view(torch.uint8).amax())


def _spans(length: int, pitch: int, margin: int) -> list[_Span]:
    """Cut an axis so that each position is answered for once, a margin away from any cut."""
    starts = range(0, max(1, length - 2 * margin), pitch)
    return [
        _Span(
            slice(start, start + pitch + 2 * margin),
            -math.inf if start == 0 else start + margin,
            math.inf if start == starts[-1] else start + margin + pitch,
        )
        for start in starts
    ]


def _tiles(images: Iterable[tuple[Tensor, Tensor]], pitch: int, margin: int) -> Iterator[_Tile]:
    for index, image, mask in _checked(images):
        for rows, columns in product(*(_spans(length, pitch, margin) for length in image.shape)):
            area = rows.pixels, columns.pixels
            if _any(mask[area]):
                # Copies, so that a tile waiting for its batch keeps no mosaic alive.
                yield _Tile(index, image[area].clone(), mask[area].clone(), rows, columns)


def _batches(tiles: Iterable[_Tile], area: int) -> Iterator[list[_Tile]]:
    """Group consecutive tiles while, padded to one size, they fit `area` and half fill it."""
    batch: list[_Tile] = []
    height = width = used = 0
    for tile in tiles:
        rows, columns = tile.image.shape
        padded = (len(batch) + 1) * max(height, rows) * max(width, columns)
        if batch and padded > min(area, 2 * (used + rows * columns)):
            yield batch
            batch, height, width, used = [], 0, 0, 0
        batch.append(tile)
        height, width, used = max(height, rows), max(width, columns), used + rows * columns
    if batch:
        yield batch


def _pad(tiles: list[_Tile], least: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Float images and their masks, (B, 1, H, W), at least `least` pixels a side."""
    height, width = (max(least, *(tile.image.shape[axis] for tile in tiles)) for axis in (0, 1))
    images = torch.zeros(len(tiles), 1, height, width, dtype=torch.float32, device=device)
    masks = torch.zeros_like(images, dtype=torch.bool)
    for tile, image, mask in zip(tiles, images[:, 0], masks[:, 0], strict=True):
        rows, columns = tile.image.shape
        mask[:rows, :columns] = tile.mask
        pixels = image[:rows, :columns].copy_(tile.image.to(device))
        if not tile.image.is_floating_point():
            pixels /= torch.iinfo(tile.image.dtype).max
    return images, masks


def _run(
    module: Describer, tiles: list[_Tile], least: int, device: torch.device
) -> Iterator[Chunk]:
    with torch.no_grad():
        descriptors, valid, positions = module(*_pad(tiles, least, device))
    for tile, described, keep in zip(tiles, descriptors, valid, strict=True):
        origin = [tile.columns.pixels.start, tile.rows.pixels.start]
        placed = positions.to(device, torch.float32) + torch.tensor(origin, device=device)
        for along, span in zip(placed.T, (tile.columns, tile.rows), strict=True):
            keep = keep & (along >= span.low) & (along < span.high)
        chosen = keep.nonzero().squeeze(1)
        if len(chosen):
            yield Chunk(tile.source, described.index_select(0, chosen).float(), placed[chosen])
