"""Mosaics as small pictures inside a page."""

import base64
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pcle_torch.mosaic.image import Mosaic, scaled_shape

THUMBNAIL = 320


def picture(mosaic: Mosaic, size: int = THUMBNAIL) -> Image.Image:
    """An 8-bit picture at most `size` across, with the tissue's grey levels stretched.

    It spans the whole mosaic, so that shares of the mosaic's sides are shares of its own.
    """
    image, tissue = shrunk(mosaic.image, size), shrunk(mosaic.mask.to(torch.uint8) * 255, size)
    inner = tissue == tissue.max()  # not mixed with the background
    low, high = np.percentile(image[inner], [0.2, 99.8])
    return Image.fromarray(
        (np.clip((image - low) / max(high - low, 1), 0, 1) * 255).astype(np.uint8)
    )


def shrunk(plane: Tensor, size: int) -> NDArray[Any]:
    """(H,W) uint8 or uint16, at most `size` across."""
    shape = scaled_shape(plane.shape, min(1.0, size / max(plane.shape)))
    plane = plane.cpu() if plane.dtype == torch.uint8 else plane.cpu().float()
    if shape != plane.shape:
        plane = F.interpolate(plane[None, None], shape, mode="bilinear", antialias=True)[0, 0]
    return plane.numpy()


def largest(mosaics: Iterable[Mosaic]) -> Mosaic | None:
    """The mosaic that stands for a case."""
    return max(mosaics, key=lambda mosaic: int(mosaic.mask.count_nonzero()), default=None)


def jpeg_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=82)
    return buffer.getvalue()


def data_url(image: Image.Image) -> str:
    """A JPEG or, for a layer that lets the tissue through, a WebP."""
    if image.mode != "RGBA":
        return jpeg_url(jpeg_bytes(image))
    image.save(buffer := io.BytesIO(), "WEBP", quality=70, alpha_quality=60, method=2)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def jpeg_url(content: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()


def thumbnail(mosaics: Iterable[Mosaic]) -> str | None:
    mosaic = largest(mosaics)
    return None if mosaic is None else data_url(picture(mosaic))
