"""A pretrained network's patch tokens as dense descriptors."""

import math
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcle_torch.features.backbones import Backbone
from pcle_torch.features.descriptors import Descriptors, check_batch, grid_positions
from pcle_torch.models.kernels import has_fast_bfloat16

TILE = 224
"""The side that the networks were trained on. Tiles are from ¾ to 1½ of it."""
INSIDE = 0.75  # the share of a token's patch that must be tissue
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CPU_TILES, _GPU_TILES = 4, 256


class DeepTokens(nn.Module):
    """Each token, followed by its tile's class token (for a CNN, its tile's mean token).

    Images are resized by `scale` and cut into equal tiles. What is outside the mask is black, and
    only tokens on tissue are valid. Tokens are averaged over `rotations` turns of the tile: 1, 2,
    4, or 8 with mirror images. `mixed` uses 16-bit products where the hardware has fast ones.
    """

    def __init__(
        self, backbone: Backbone, scale: float, rotations: int = 1, mixed: bool = True
    ) -> None:
        super().__init__()
        self.backbone, self.scale, self.rotations, self.mixed = backbone, scale, rotations, mixed

    @torch.no_grad()
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """(B, 1, H, W) in 0 to 1 → descriptors (B, N, 2D)."""
        masks = check_batch(images, masks, 1)
        inside = torch.ones_like(images, dtype=torch.bool) if masks is None else masks[:, None]
        stride, shape = self.backbone.stride, images.shape[2:]
        size = [max(1, round(side * self.scale)) for side in shape]
        small, cover = (
            F.interpolate(planes.float(), size, mode="bilinear", antialias=True)
            for planes in (torch.where(inside, images, 0), inside)
        )
        # 10 to 14 bits stored in 16 would look black, so they are raised by whole powers of two.
        peak = small.amax((2, 3), keepdim=True).clamp_min(1e-6)
        small *= torch.where(peak <= 0.25, (-peak.log2()).floor().exp2(), 1)

        counts = [max(1, round(side / TILE)) for side in size]
        tokens = [max(1, round(side / n / stride)) for side, n in zip(size, counts, strict=True)]
        extra = [n * t * stride - side for n, t, side in zip(counts, tokens, size, strict=True)]
        # Rounding to whole tokens trims or pads the edges a little, and never alters the scale.
        border = [part for e in reversed(extra) for part in (e // 2, e - e // 2)]
        small, valid = (
            F.pad(small, border),
            F.avg_pool2d(F.pad(cover, border), stride)[:, 0] >= INSIDE,
        )
        out = small.new_zeros(*valid.shape, 2 * self.backbone.width)
        rows, columns = (
            [slice(i * t, (i + 1) * t) for i in range(n)]
            for n, t in zip(counts, tokens, strict=True)
        )
        on_host = valid.cpu()
        boxes = [box for box in product(range(len(images)), rows, columns) if on_host[box].any()]
        group = _CPU_TILES if images.device.type == "cpu" else _GPU_TILES
        for some in (boxes[i : i + group] for i in range(0, len(boxes), group)):
            tiles = [
                small[i, :, r.start * stride : r.stop * stride, c.start * stride : c.stop * stride]
                for i, r, c in some
            ]
            kept = torch.stack([valid[box] for box in some])
            for box, own in zip(some, self._describe(torch.stack(tiles), kept), strict=True):
                out[box] = own
        ys, xs = (
            ((torch.arange(n, device=images.device) + 0.5) * stride - e // 2) * (side / s) - 0.5
            for n, e, side, s in zip(valid.shape[1:], extra, shape, size, strict=True)
        )
        positions = grid_positions(xs.clamp(0, shape[1] - 1), ys.clamp(0, shape[0] - 1))
        return Descriptors(out.flatten(1, 2), valid.flatten(1), positions)

    def _describe(self, tiles: Tensor, valid: Tensor) -> Tensor:
        """(T, 1, H, W), (T, h, w) → (T, h, w, 2D)."""
        mean, std = (tiles.new_tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
        tiles, device = (tiles - mean) / std, tiles.device
        fast = self.mixed and (device.type == "cuda" or has_fast_bfloat16(device))
        total = tiles.new_zeros(())
        for number in range(self.rotations):
            turns, mirror = number * 4 // min(4, self.rotations) % 4, [3] * (number // 4)
            with torch.autocast(device.type, torch.bfloat16, enabled=fast):
                tokens, summary = self.backbone(tiles.flip(mirror).rot90(turns, (2, 3)))
            tokens = tokens.float().rot90(-turns, (2, 3)).flip(mirror)
            if summary is None:
                summary = (tokens * valid[:, None]).sum((2, 3)) / valid.sum((1, 2))[:, None]
            total = total + torch.cat([tokens, summary[..., None, None].expand_as(tokens)], 1)
        return total.permute(0, 2, 3, 1) / self.rotations


def scale_for(field: float) -> float:
    """The scale at which a field of view of so many pixels fills a tile, within ¼ and 2."""
    return min(2.0, max(0.25, 2 ** (round(8 * math.log2(TILE / field)) / 8)))
