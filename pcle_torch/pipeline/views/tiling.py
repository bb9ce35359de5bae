"""Describing a stream of images of any size in bounded memory: tiles, then batches.

A descriptor module says how it may be tiled through optional integer attributes:

- `margin`: no pixel further than this along x or y from its position affects a descriptor. The
  module must also treat masked pixels like those beyond the image's edge, and accept any image
  of 2 · margin + 1 pixels a side. Without it, each image is passed whole and alone.
- `stride` (1): cropping a multiple of this from the top or left only shifts the positions.
- `step` (`stride`): the spacing of the positions, from which the size of a result is foreseen.

With `takes_bytes = True` it gets 8-bit images as they are, and not scaled to 0..1. A module that
makes its own batches has a method `describe`, which takes (index, image, mask) and a device.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.ops.batching import batch_size, has_queue, in_batches, staging, upload
from pcle_torch.threads import prefetch

Describer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


class Chunk(NamedTuple):
    """Some of the valid descriptors of one input."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    """Which input."""
    descriptors: Tensor
    """(n, D) float32. The chunks of one batch share their memory."""
    positions: Tensor
    """(n, 2): x and y in that input's pixels."""


class _Budget(NamedTuple):
    """The most pixels and descriptors in one tile."""

    pixels: int
    descriptors: int


_TILE = _Budget(1 << 21, 1 << 15)
_MOST_TILES = 32  # in a GPU's batch
_BYTES_A_PIXEL = 128  # a generous guess at a descriptor's working memory
_AHEAD = 2  # batches that a thread prepares for a GPU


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


class _Batch(NamedTuple):
    tiles: list[_Tile]
    images: Tensor
    """(B, 1, H, W)."""
    masks: Tensor


def describe(
    module: Describer, images: Iterable[tuple[Tensor, Tensor]], device: torch.device | str
) -> Iterator[Chunk]:
    """Yield the valid descriptors of each (image, mask), both (H, W), in input order.

    Inputs are read as they are needed. Integer images are scaled to 0..1 by their dtype's range.
    A large image gives several chunks, and one with no valid descriptor gives none.
    """
    device = torch.empty(0, device=device).device  # with its index
    if own := getattr(module, "describe", None):
        yield from own((each for each in _checked(images) if _any(each[2])), device)
        return
    margin: int | None = getattr(module, "margin", None)
    if margin is None:
        whole = _Span(slice(0, None))
        alone = ([_Tile(*each, whole, whole)] for each in _checked(images) if _any(each[2]))
        yield from _run_all(module, (_stack(tiles, 1, device) for tiles in alone), device)
        return

    stride: int = getattr(module, "stride", 1)
    step: int = getattr(module, "step", stride)
    area = min(_TILE.pixels, _TILE.descriptors * step**2)
    # A tile answers for at least a margin's width, or nearly all the work would be overlap.
    pitch = max(math.isqrt(area) - 2 * margin, margin, stride) // stride * stride
    batches = _batches(_tiles(images, pitch, margin), area * _tiles_at_once(device))
    yield from _run_all(module, (_stack(x, 2 * margin + 1, device) for x in batches), device)


def _tiles_at_once(device: torch.device) -> int:
    return batch_size(device, _BYTES_A_PIXEL * _TILE.pixels, on_cpu=2, most=_MOST_TILES)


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
    """Group tiles of one type while, padded to one size, they fit `area` and half fill it."""
    batch: list[_Tile] = []
    height = width = used = 0
    for tile in tiles:
        rows, columns = tile.image.shape
        padded = (len(batch) + 1) * max(height, rows) * max(width, columns)
        unlike = batch and tile.image.dtype != batch[0].image.dtype
        if unlike or (batch and padded > min(area, 2 * (used + rows * columns))):
            yield batch
            batch, height, width, used = [], 0, 0, 0
        batch.append(tile)
        height, width, used = max(height, rows), max(width, columns), used + rows * columns
    if batch:
        yield batch


def _stack(tiles: list[_Tile], least: int, device: torch.device) -> _Batch:
    """Pad tiles to one size of at least `least` pixels a side, where they are.

    They keep their own type. On their way to a GPU they lie in pinned memory.
    """
    height, width = (max(least, *(tile.image.shape[axis] for tile in tiles)) for axis in (0, 1))
    first, shape = tiles[0].image, (len(tiles), 1, height, width)
    images, masks = (
        staging(shape, dtype, device).zero_()
        if first.device != device
        else first.new_zeros(shape, dtype=dtype)
        for dtype in (first.dtype, torch.bool)
    )
    for tile, image, mask in zip(tiles, images[:, 0], masks[:, 0], strict=True):
        rows, columns = tile.image.shape
        mask[:rows, :columns] = tile.mask
        image[:rows, :columns] = tile.image
    return _Batch(tiles, images, masks)


def unit_range(image: Tensor) -> Tensor:
    """float32, with integers scaled to 0..1 by their dtype's range."""
    if image.is_floating_point():
        return image.float()
    return image.float().div_(torch.iinfo(image.dtype).max)


def _run_all(module: Describer, batches: Iterable[_Batch], device: torch.device) -> Iterator[Chunk]:
    """After an out-of-memory error, batches go through in halves for the rest of the stream."""
    most = math.inf  # pixels
    for batch in prefetch(batches, _AHEAD) if has_queue(device) else batches:
        count, area = len(batch.tiles), batch.images[0].numel()
        size = max(1, int(min(count, most / area)))
        work = partial(_run, module, batch, device)
        for rows, chunks in in_batches(work, count, size, f"describe {area:,} pixels"):
            if rows.stop - rows.start < min(size, count - rows.start):
                most = (rows.stop - rows.start) * area
            yield from chunks


def _run(
    module: Describer, batch: _Batch, device: torch.device, rows: slice
) -> tuple[slice, list[Chunk]]:
    """The host waits for the device once, to learn how many descriptors each tile has."""
    tiles = batch.tiles[rows]
    images, masks = upload(batch.images[rows], device), upload(batch.masks[rows], device)
    if not (images.dtype == torch.uint8 and getattr(module, "takes_bytes", False)):
        images = unit_range(images)
    with torch.no_grad():
        descriptors, valid, positions = module(images, masks)
    spans = [[(x.pixels.start, x.low, x.high) for x in (t.columns, t.rows)] for t in tiles]
    origin, low, high = upload(torch.tensor(spans, dtype=torch.float32), device)[:, None].unbind(3)
    placed = positions.to(device, torch.float32) + origin
    kept = valid.to(device) & ((placed >= low) & (placed < high)).all(2)
    sizes = kept.sum(1).tolist()
    chosen = kept.flatten().nonzero_static(size=sum(sizes))[:, 0]
    described = descriptors.flatten(0, 1).index_select(0, chosen).float().split(sizes)
    places = placed.flatten(0, 1).index_select(0, chosen).split(sizes)
    chunks = map(Chunk, (tile.source for tile in tiles), described, places)
    return rows, [chunk for chunk in chunks if len(chunk.descriptors)]
