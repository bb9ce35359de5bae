"""A masked image of tissue: what every descriptor works on."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.ops.masks import rectangle_inside


class Mosaic(NamedTuple):
    """`image` (H,W) is uint8 or uint16, and 0 wherever `mask` (H,W) is false."""

    image: Tensor
    mask: Tensor


def bounding_box(mask: Tensor) -> tuple[slice, slice]:
    """The rows and columns that a mask (H,W) reaches; all of them if it is empty."""
    rows, columns = (mask.view(torch.uint8).amax(dim).nonzero()[:, 0] for dim in (1, 0))
    if not len(rows):
        return slice(0, None), slice(0, None)
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def cut_out(image: Tensor, mask: Tensor) -> Mosaic:
    """The masked pixels within their bounding box. Burned-in text goes no further than this."""
    box = bounding_box(mask)
    image, mask = image[box], mask[box].contiguous()
    # torch has few kernels for uint16; zeroing the same bits as int16 is equivalent.
    bits = image.view(torch.int16) if image.dtype == torch.uint16 else image
    return Mosaic((bits * mask).view(image.dtype), mask)


def scaled_shape(shape: tuple[int, ...], factor: float) -> tuple[int, int]:
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def rescale(mosaic: Mosaic, factor: float) -> Mosaic:
    """Resize by `factor`, antialiased. Pixels that would mix with the background leave the mask."""
    size = scaled_shape(mosaic.image.shape, factor)
    if size == mosaic.image.shape:
        return mosaic

    def resize(plane: Tensor) -> Tensor:
        return F.interpolate(plane[None, None], size, mode="bilinear", antialias=True)[0, 0]

    mask = resize(mosaic.mask.to(torch.uint8).mul_(255)) == 255
    if mosaic.image.dtype == torch.uint8:
        return cut_out(resize(mosaic.image), mask)
    return cut_out(resize(mosaic.image.float()).round_().to(torch.uint16), mask)


def region_of_interest(mosaic: Mosaic) -> Mosaic:
    """That of Gu et al. 2016: the largest upright rectangle inside the mask."""
    box = rectangle_inside(mosaic.mask)
    return Mosaic(mosaic.image[box].contiguous(), mosaic.mask[box].contiguous())
