"""Mosaics as small pictures inside a page."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from pcle_torch.mosaic.image import Mosaic, rescale

THUMBNAIL = 320


def picture(mosaic: Mosaic, size: int = THUMBNAIL) -> Image.Image:
    """An 8-bit picture at most `size` across, with the tissue's grey levels stretched."""
    small = rescale(mosaic, min(1.0, size / max(mosaic.image.shape)))
    image, mask = small.image.cpu().numpy(), small.mask.cpu().numpy()
    low, high = np.percentile(image[mask], [0.2, 99.8]) if mask.any() else (0, 1)
    return Image.fromarray(
        (np.clip((image - low) / max(high - low, 1), 0, 1) * 255).astype(np.uint8)
    )


def largest(mosaics: Iterable[Mosaic]) -> Mosaic | None:
    """The mosaic that stands for a case."""
    return max(mosaics, key=lambda mosaic: int(mosaic.mask.count_nonzero()), default=None)


def jpeg_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=82)
    return buffer.getvalue()


def data_url(image: Image.Image) -> str:
    return jpeg_url(jpeg_bytes(image))


def jpeg_url(content: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()


def thumbnail(mosaics: Iterable[Mosaic]) -> str | None:
    mosaic = largest(mosaics)
    return None if mosaic is None else data_url(picture(mosaic))
