"""Crops of the cases' mosaics, which a descriptor module is trained on."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.image import Mosaic
from pcle_torch.ops.batching import upload
from pcle_torch.training.batches import CaseFeed

CROPS = 8
"""Of each case. An update takes one of them."""


class CropFeed(CaseFeed):
    """Square crops of at most `cases` cases. They depend only on the seed and the case.

    Args:
        mosaics: gives a case's mosaics.
        usable: gives those of some crops that have a descriptor. If none has, they are doubled.
        side, least, stride: a crop's side, what a small one is padded to, and its corner's grid.
        room: the bytes of crops that are kept. The others are cut again each time.
    """

    def __init__(
        self,
        mosaics: Callable[[int], Iterable[Mosaic]],
        usable: Callable[[list[Mosaic]], list[Mosaic]],
        *,
        side: int,
        least: int,
        stride: int,
        cases: int,
        room: int,
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__(1, cases, device)
        self.mosaics, self.usable, self.room, self.seed = mosaics, usable, room, seed
        self.side, self.least, self.stride = side, least, stride
        self._held: dict[int, list[Mosaic]] = {}

    def inputs(self, view: int, rows: list[int], starts: Sequence[float] | None) -> tuple[Any, ...]:
        cases = []
        for place, crops in enumerate(map(self._crops, rows)):
            if starts is None:
                chosen = crops[: self.SCORING]
            else:
                chosen = [crops[int(starts[place] * len(crops))]]
            cases.append([self._sent(crop) for crop in chosen])
        return (cases,)

    def _sent(self, crop: Mosaic) -> tuple[Tensor, Tensor]:
        image = crop.image.float()
        if not crop.image.is_floating_point():
            image /= torch.iinfo(crop.image.dtype).max
        height, width = (max(0, self.least - side) for side in image.shape)
        image, mask = (F.pad(x, (0, width, 0, height))[None, None] for x in (image, crop.mask))
        return upload(image, self.device), upload(mask, self.device)

    def _crops(self, row: int) -> list[Mosaic]:
        if row in self._held:
            return self._held[row]
        side, whole = self.side, False
        while not (crops := self.usable(cut := self._cut(row, side))) and not whole:
            side, whole = 2 * side, all(max(crop.mask.shape) < side for crop in cut)
        crops = crops or self.usable(list(self.mosaics(row)))[:CROPS]
        if (size := sum(x.nbytes for crop in crops for x in crop)) <= self.room:
            self._held[row], self.room = crops, self.room - size
        return crops

    def _cut(self, row: int, side: int) -> list[Mosaic]:
        """Crops around random places in the tissue. A mosaic gives more for being larger."""
        rng = np.random.default_rng([self.seed, row])
        drawn: list[tuple[float, Mosaic]] = []
        for image, mask in self.mosaics(row):
            tissue = np.flatnonzero(mask.cpu().numpy())
            middles = np.unravel_index(rng.choice(tissue, CROPS), mask.shape) if tissue.size else ()
            corners = [
                (at - side // 2).clip(0, max(0, length - side)) // self.stride * self.stride
                for at, length in zip(middles, mask.shape, strict=False)
            ]
            for y, x in dict.fromkeys(zip(*corners, strict=True)):
                box = slice(y, y + side), slice(x, x + side)
                crop = Mosaic(image[box].clone(), mask[box].clone())
                drawn.append((rng.exponential() / tissue.size, crop))
            drawn = sorted(drawn, key=lambda each: each[0])[:CROPS]
        return [crop for _, crop in drawn]


def crop_side(reach: int, step: int, descriptors: int) -> int:
    """The side of a square that holds about so many descriptors."""
    return 2 * reach + max(step, 8) * math.ceil(math.sqrt(descriptors))
