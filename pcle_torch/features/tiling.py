"""Describing a stream of images of any size in bounded memory: tiles, then batches.

A descriptor module says how it may be tiled through optional integer attributes:

- `margin`: no pixel further than this along x or y from its position affects a descriptor. The
  module must also treat masked pixels like those beyond the image's edge, and accept any image
  of 2 · margin + 1 pixels a side. Without it, each image is passed whole and alone.
- `stride` (1): cropping a multiple of this from the top or left only shifts the positions.
- `step` (`stride`): the spacing of the positions, from which the size of a result is foreseen.

With `takes_bytes = True` it gets 8-bit images as they are, and not scaled to 0..1.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.threads import prefetch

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
    device = torch.device(device)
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
    """A GPU's batches are sized to half of its free memory."""
    if device.type != "cuda":
        return 2
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = int(torch.cuda.mem_get_info(device)[0]) + spare
    return max(1, min(_MOST_TILES, free // 2 // (_BYTES_A_PIXEL * _TILE.pixels)))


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
    pinned = first.device.type == "cpu" and device.type == "cuda"
    images, masks = (
        torch.zeros(shape, dtype=dtype, device=first.device, pin_memory=pinned)
        for dtype in (first.dtype, torch.bool)
    )
    for tile, image, mask in zip(tiles, images[:, 0], masks[:, 0], strict=True):
        rows, columns = tile.image.shape
        mask[:rows, :columns] = tile.mask
        image[:rows, :columns] = tile.image
    return _Batch(tiles, images, masks)


def _unit_range(image: Tensor) -> Tensor:
    if image.is_floating_point():
        return image.float()
    return image.float().div_(torch.iinfo(image.dtype).max)


def _run_all(module: Describer, batches: Iterable[_Batch], device: torch.device) -> Iterator[Chunk]:
    """After an out-of-memory error, batches go through in halves for the rest of the stream."""
    most = math.inf  # pixels
    for batch in prefetch(batches, _AHEAD) if device.type == "cuda" else batches:
        done, area = 0, batch.images[0].numel()
        while done < len(batch.tiles):
            count = max(1, int(min(len(batch.tiles) - done, most / area)))
            rows = slice(done, done + count)
            try:
                chunks = _run(
                    module, _Batch(batch.tiles[rows], batch.images[rows], batch.masks[rows]), device
                )
            except torch.OutOfMemoryError:
                if count == 1:
                    raise InputError(
                        f"{device} has too little free memory to describe {area:,} pixels. "
                        "Close other programs that use it, or set device=cpu."
                    ) from None
                most = count // 2 * area
                continue
            done += count
            yield from chunks


def _run(module: Describer, batch: _Batch, device: torch.device) -> list[Chunk]:
    """The host waits for the device once, to learn which descriptors are valid."""
    images, masks = (x.to(device, non_blocking=device.type == "cuda") for x in batch[1:])
    if not (images.dtype == torch.uint8 and getattr(module, "takes_bytes", False)):
        images = _unit_range(images)
    with torch.no_grad():
        descriptors, valid, positions = module(images, masks)
    spans = [[(x.pixels.start, x.low, x.high) for x in (t.columns, t.rows)] for t in batch.tiles]
    origin, low, high = torch.tensor(spans, dtype=torch.float32)[:, None].unbind(3)
    placed = positions.to("cpu", torch.float32) + origin
    kept = valid.cpu() & ((placed >= low) & (placed < high)).all(2)
    rows = kept.nonzero()[:, 1].to(device).split(kept.sum(1).tolist())
    return [
        Chunk(tile.source, described.index_select(0, own).float(), places.index_select(0, own))
        for tile, described, places, own in zip(
            batch.tiles, descriptors, placed.to(device), rows, strict=True
        )
        if len(own)
    ]
