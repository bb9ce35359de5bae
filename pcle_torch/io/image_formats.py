"""Decode PNG, JPEG, BMP and TIFF files into arrays at their stored depth."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from pcle_torch.errors import InputError

Array = NDArray[Any]

MAX_PIXELS = 250_000_000
BAND_PIXELS = 1 << 20

# Image.open would apply Pillow's own, lower limit on size, which only a global can raise.
PILLOW_READERS: dict[bytes, Callable[[BinaryIO], ImageFile.ImageFile]] = {
    b"\x89P": PngImageFile,
    b"\xff\xd8": JpegImageFile,
    b"BM": BmpImageFile,
}
PNG_BIT_DEPTH = 24  # the byte of the file that holds it
MICROMETRE = re.compile(r"microns?|micromet(er|re)s?|(u|µ|μ|\\u00b5)m", re.IGNORECASE)


@dataclass(frozen=True)
class Raster:
    """A file's one frame, as stored."""

    samples: Array  # (H, W) grey or (H, W, 3) RGB; 0 is black
    opacity: Array | None  # (H, W); 0 is hidden
    orientation: int  # EXIF's code
    pixel_size_um: float | None = None


def bands(shape: tuple[int, ...]) -> Iterator[slice]:
    """Cut the rows of an (H, W, ...) image into bands, so that temporary copies stay small."""
    step = max(1, BAND_PIXELS // shape[1])
    return (slice(top, min(top + step, shape[0])) for top in range(0, shape[0], step))


def decode(path: Path) -> Raster:
    """Decode a file by its content, whatever its suffix."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder, not an image. Name an image file in it.")
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and permissions.") from error
    with file:
        try:
            return _decode(file)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # on damaged files, decoders raise a dozen unrelated types
            raise InputError(
                f"{path}: the image is damaged or cut short ({error}). Copy or export it again."
            ) from error


def _decode(file: BinaryIO) -> Raster:
    header = file.read(PNG_BIT_DEPTH + 1)
    file.seek(0)
    if not header:
        raise InputError("the file is empty. Copy or export it again.")
    if header[:2] in (b"II", b"MM"):
        with tifffile.TiffFile(file) as tiff:
            return _decode_tiff(tiff)
    if header[:2] not in PILLOW_READERS:
        raise InputError("this is not a PNG, JPEG, TIFF or BMP image. Export it as PNG or TIFF.")
    image = PILLOW_READERS[header[:2]](file)
    _check_extent(image.width, image.height, getattr(image, "n_frames", 1))
    if image.format == "PNG" and header[PNG_BIT_DEPTH] == 16 and image.mode != "I;16":
        import imagecodecs  # Pillow keeps only the high byte of 16-bit colour

        file.seek(0)
        channels = imagecodecs.png_decode(file.read())
        exif = Image.Image.getexif(image)  # PNG's own method would decode the pixels again
    else:
        channels = _pillow_channels(image)
        exif = image.getexif()
    colours = 3 if channels.shape[2] >= 3 else 1
    return Raster(
        samples=channels[..., :3] if colours == 3 else channels[..., 0],
        opacity=channels[..., colours] if channels.shape[2] > colours else None,
        orientation=exif.get(ExifTags.Base.Orientation, 1),
    )


def _check_extent(width: int, height: int, frames: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"the image is {width:,} × {height:,} pixels, over the limit of {MAX_PIXELS:,}. "
            "Crop it or scale it down."
        )
    if frames > 1:
        raise InputError(
            f"the file holds {frames} frames or channels, not one still image. "
            "Save the one that you want as a file of its own."
        )


def _pillow_channels(image: Image.Image) -> Array:
    """Return (H, W, C) grey or RGB, followed by opacity if the file has any."""
    deep = image.mode == "I;16"
    mode = "I;16" if deep else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data and not deep:
        mode += "A"
    shape = (image.height, image.width, Image.getmodebands(mode))
    channels = np.empty(shape, np.uint16 if deep else np.uint8)
    for rows in bands(shape):
        band = image.crop((0, rows.start, image.width, rows.stop)).convert(mode)
        channels[rows] = np.atleast_3d(np.asarray(band))
    if deep and image.has_transparency_data:
        return np.dstack([channels, channels != image.info["transparency"]])
    return channels


def _decode_tiff(tiff: tifffile.TiffFile) -> Raster:
    page = tiff.pages.first
    stored = sum(series.size for series in tiff.series if not series.keyframe.is_reduced)
    frames = max(-(-stored // page.size), page.imagedepth)
    _check_extent(page.imagewidth, page.imagelength, frames)
    return replace(decode_tiff_page(page), pixel_size_um=tiff_pixel_size(tiff))


def decode_tiff_page(page: tifffile.TiffPage) -> Raster:
    """Decode one page of an open TIFF file."""
    if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
        raise EOFError("its pixels end early")

    colours = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}.get(
        PHOTOMETRIC(page.photometric), 1
    )
    has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if page.samplesperpixel > colours + 1 or (colours == 1 and not has_alpha):
        _check_extent(page.imagewidth, page.imagelength, page.samplesperpixel)
    planes = page.asarray(squeeze=False, buffersize=16 * BAND_PIXELS)[:, 0]  # (S, H, W, S)
    channels = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
    if channels.dtype == bool:
        channels = channels.astype(np.uint8)
    samples = _tiff_samples(page, channels)
    return Raster(
        samples=samples * np.uint8(255)
        if page.bitspersample == 1 and samples.ndim == 2
        else samples,
        opacity=channels[..., colours] if has_alpha else None,
        orientation=int(page.tags.valueof("Orientation", 1)),
    )


def _tiff_samples(page: tifffile.TiffPage, channels: Array) -> Array:
    """Turn (H, W, C) stored channels into (H, W) grey or (H, W, 3) RGB."""
    model, first = page.photometric, channels[..., 0]
    if model == PHOTOMETRIC.MINISBLACK:
        return first
    if model == PHOTOMETRIC.MINISWHITE:
        white = 2**page.bitspersample - 1 if first.dtype.kind == "u" else np.nanmax(first)
        np.subtract(white, first, out=first)
        return first
    if model == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette: Array = page.colormap.T
        if palette.max() > 255 and page.bitspersample <= 8:
            palette = palette >> 8
        return palette.astype(first.dtype)[first]
    if model == PHOTOMETRIC.RGB or (
        model == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG  # decoded to RGB
    ):
        return channels[..., :3]
    if model == PHOTOMETRIC.SEPARATED and channels.dtype.kind == "u":
        white = np.iinfo(channels.dtype).max
        for rows in bands(channels.shape):
            light = white - channels[rows]
            channels[rows, :, :3] = np.rint(light[..., :3] * (light[..., 3:4] / white))
        return channels[..., :3]
    raise InputError(
        f"the TIFF colour model {PHOTOMETRIC(model).name} is not supported. Save it as grey or RGB."
    )


def tiff_pixel_size(tiff: tifffile.TiffFile) -> float | None:
    """Micrometres a pixel, from OME or ImageJ metadata. Plain dpi describes a print, not tissue."""
    size, unit = 0.0, ""
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        if pixels is not None:
            size = float(pixels.get("PhysicalSizeX", 0))
            unit = pixels.get("PhysicalSizeXUnit", "µm")
    elif tiff.imagej_metadata:
        count, length = tiff.pages.first.tags.valueof("XResolution", (0, 0))
        size = length / count if count else 0.0
        unit = str(tiff.imagej_metadata.get("unit"))
    return size if 0 < size < np.inf and MICROMETRE.fullmatch(unit) else None
