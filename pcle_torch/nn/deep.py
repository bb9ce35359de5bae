"""A pretrained network's patch tokens as dense descriptors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcle_torch.nn.backbones import Backbone
from pcle_torch.nn.descriptors import Descriptors, check_batch, grid_positions, takes_arrays
from pcle_torch.ops.batching import batch_size, in_batches, upload
from pcle_torch.ops.precision import computing_in, mixed_type

TILE = 224
"""The side that the networks were trained on. Tiles are from ¾ to 1½ of it."""
INSIDE = 0.75  # the share of a token's patch that must be tissue
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TILE_BYTES = 2**26
"""A generous guess at a network's working memory for one tile."""


class _Cut(NamedTuple):
    """A batch of images at the network's scale, padded to whole tiles."""

    images: Tensor
    valid: Tensor
    """(B, h, w), for each token."""
    tile: tuple[int, ...]
    """The tokens along each side of a tile."""
    positions: Tensor


class _Tile(NamedTuple):
    pixels: Tensor
    valid: Tensor
    out: Tensor
    box: tuple[int, slice, slice]
    """Its place in `out`."""


def precision(mixed: bool, device: torch.device) -> torch.dtype:
    """The type that the network's products really have."""
    return mixed_type(device) if mixed else torch.float32


class DeepTokens(nn.Module):
    """Each token, followed by its tile's class token (for a CNN, its tile's mean token).

    Images are resized by `scale` and cut into equal tiles. What is outside the mask is black, and
    only tokens on tissue are valid. Tokens are averaged over `rotations` turns of the tile: 1, 2,
    4, or 8 with mirror images. `mixed` uses 16-bit products where the hardware has fast ones.
    Gradients reach images that require them, and the network once it is made to require them.
    """

    def __init__(
        self, backbone: Backbone, scale: float, rotations: int = 1, mixed: bool = True
    ) -> None:
        super().__init__()
        self.backbone, self.scale, self.rotations, self.mixed = backbone, scale, rotations, mixed

    @takes_arrays
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """(B, 1, H, W) in 0 to 1 → descriptors (B, N, 2D)."""
        return self.together([(images, masks)])[0]

    def together(self, batches: Sequence[tuple[Tensor, Tensor | None]]) -> list[Descriptors]:
        """`forward` for batches of any sizes. Tiles of one shape share the network's calls."""
        cuts, stride = [self._cut(*batch) for batch in batches], self.backbone.stride
        outs = [cut.images.new_zeros(*cut.valid.shape, 2 * self.backbone.width) for cut in cuts]
        flags = torch.cat([cut.valid.flatten() for cut in cuts]).cpu()  # the one wait for a GPU
        alike = defaultdict(list)
        for cut, out, own in zip(
            cuts, outs, flags.split([cut.valid.numel() for cut in cuts]), strict=True
        ):
            (count, height, width), (down, across) = cut.valid.shape, cut.tile
            for i, y, x in product(range(count), range(0, height, down), range(0, width, across)):
                box = i, slice(y, y + down), slice(x, x + across)
                if own.view(count, height, width)[box].any():
                    rows, columns = (slice(s.start * stride, s.stop * stride) for s in box[1:])
                    pixels = cut.images[i, :, rows, columns]
                    alike[cut.tile].append(_Tile(pixels, cut.valid[box], out, box))
        size = batch_size(outs[0].device, TILE_BYTES, on_cpu=4, most=256)
        for tiles in alike.values():
            list(in_batches(partial(self._fill, tiles), len(tiles), size, "run the network"))
        return [
            Descriptors(out.flatten(1, 2), cut.valid.flatten(1), cut.positions)
            for cut, out in zip(cuts, outs, strict=True)
        ]

    def _fill(self, tiles: list[_Tile], part: slice) -> None:
        pixels, valid, outs, boxes = zip(*tiles[part], strict=True)
        found = self._describe(torch.stack(pixels), torch.stack(valid))
        for out, box, tokens in zip(outs, boxes, found, strict=True):
            out[box] = tokens

    def _cut(self, images: Tensor, masks: Tensor | None) -> _Cut:
        masks = check_batch(images, masks, 1)
        inside = torch.ones_like(images, dtype=torch.bool) if masks is None else masks[:, None]
        stride, shape = self.backbone.stride, images.shape[2:]
        size = [max(1, round(side * self.scale)) for side in shape]
        dtype = next(self.backbone.parameters()).dtype
        small, cover = (
            F.interpolate(planes.to(dtype), size, mode="bilinear", antialias=True)
            for planes in (torch.where(inside, images, 0), inside)
        )
        # 10 to 14 bits stored in 16 would look black, so they are raised by whole powers of two.
        peak = small.detach().amax((2, 3), keepdim=True).clamp_min(1e-6)
        small = small * torch.where(peak <= 0.25, (-peak.log2()).floor().exp2(), 1)

        counts = [max(1, round(side / TILE)) for side in size]
        tokens = [max(1, round(side / n / stride)) for side, n in zip(size, counts, strict=True)]
        extra = [n * t * stride - side for n, t, side in zip(counts, tokens, size, strict=True)]
        # Rounding to whole tokens trims or pads the edges a little, and never alters the scale.
        border = [part for e in reversed(extra) for part in (e // 2, e - e // 2)]
        small, valid = (
            F.pad(small, border),
            F.avg_pool2d(F.pad(cover, border), stride)[:, 0] >= INSIDE,
        )
        ys, xs = (
            ((torch.arange(n, device=images.device) + 0.5) * stride - e // 2) * (side / s) - 0.5
            for n, e, side, s in zip(valid.shape[1:], extra, shape, size, strict=True)
        )
        positions = grid_positions(xs.clamp(0, shape[1] - 1), ys.clamp(0, shape[0] - 1))
        return _Cut(small, valid, tuple(tokens), positions)

    def _describe(self, tiles: Tensor, valid: Tensor) -> Tensor:
        """(T, 1, H, W), (T, h, w) → (T, h, w, 2D)."""
        device = tiles.device
        mean, std = upload(torch.tensor([IMAGENET_MEAN, IMAGENET_STD]), device)[..., None, None]
        tiles = (tiles - mean) / std
        total = tiles.new_zeros(())
        for number in range(self.rotations):
            turns, mirror = number * 4 // min(4, self.rotations) % 4, [3] if number >= 4 else []
            with computing_in(precision(self.mixed, device), device):
                tokens, summary = self.backbone(tiles.flip(mirror).rot90(turns, (2, 3)))
            tokens = tokens.to(tiles.dtype).rot90(-turns, (2, 3)).flip(mirror)
            if summary is None:
                summary = (tokens * valid[:, None]).sum((2, 3)) / valid.sum((1, 2))[:, None]
            total = total + torch.cat([tokens, summary[..., None, None].expand_as(tokens)], 1)
        return total.permute(0, 2, 3, 1) / self.rotations


def scale_for(field: float) -> float:
    """The scale at which a field of view of so many pixels fills a tile, within ¼ and 2."""
    return min(2.0, max(0.25, 2 ** (round(8 * math.log2(TILE / field)) / 8)))
