"""Decode PNG, JPEG, BMP and TIFF files into arrays at their stored depth."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from pcle_torch.errors import InputError
from pcle_torch.io.pixel_shape import shape_warnings
from pcle_torch.io.tiff_layout import TiffLayout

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
RAMP_STEP = 16  # of 255; neighbours in a table of false colours differ by less


@dataclass(frozen=True)
class Raster:
    """A file's one frame, as stored."""

    samples: Array  # (H, W) grey or (H, W, 3) RGB; 0 is black
    opacity: Array | None  # (H, W); 0 is hidden
    orientation: int  # EXIF's code
    pixel_size_um: float | None = None
    warnings: tuple[str, ...] = ()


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
            return _decode(file, path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # on damaged files, decoders raise a dozen unrelated types
            raise InputError(
                f"{path}: the image is damaged or cut short ({error}). Copy or export it again."
            ) from error


def _decode(file: BinaryIO, path: Path) -> Raster:
    header = file.read(PNG_BIT_DEPTH + 1)
    file.seek(0)
    if not header:
        raise InputError("the file is empty. Copy or export it again.")
    if header[:2] in (b"II", b"MM"):
        with tifffile.TiffFile(file) as tiff:
            return _decode_tiff(TiffLayout(tiff, path))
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
    across, down = next(
        (image.info[key] for key in ("jfif_density", "dpi", "aspect") if key in image.info), (0, 0)
    )
    return Raster(
        samples=channels[..., :3] if colours == 3 else channels[..., 0],
        opacity=channels[..., colours] if channels.shape[2] > colours else None,
        orientation=exif.get(ExifTags.Base.Orientation, 1),
        warnings=tuple(shape_warnings(down, across)),  # pixels to a length, so the other way round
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
    if image.mode == "P" and not image.has_transparency_data:
        table = np.reshape(image.getpalette() or [], (-1, 3))
        if _is_false_colour(table):
            return np.array(image)[..., None]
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


def _is_false_colour(table: Array) -> bool:
    """Whether (N, 3) 8-bit colours are a smooth ramp through several hues, such as Fire or jet.

    Its indices are then intensities. Those of a picture's own palette mean nothing.
    """
    if len(table) != 256 or _steps(table).max() > RAMP_STEP:
        return False
    strengths = np.linalg.svd(table - table.mean(axis=0), compute_uv=False)
    return bool(strengths[1] > 0.1 * strengths[0])


def _steps(table: Array) -> Array:
    return np.asarray(np.abs(np.diff(table.astype(int), axis=0)).max(axis=1))


def _decode_tiff(layout: TiffLayout) -> Raster:
    page = layout.first
    frames = max(len(layout.pages), math.prod(layout.sizes()), page.imagedepth)
    _check_extent(page.imagewidth, page.imagelength, frames)
    raster, (size, warnings) = decode_tiff_page(page), layout.pixel_size()
    return replace(raster, pixel_size_um=size, warnings=(*raster.warnings, *warnings))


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
        warnings=_table_warnings(page),
    )


def _table(page: tifffile.TiffPage) -> Array | None:
    """The (N, 3) colours of a page's values, at their depth."""
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    table: Array = page.colormap.T
    return table >> 8 if table.max() > 255 and len(table) <= 256 else table


def _table_warnings(page: tifffile.TiffPage) -> tuple[str, ...]:
    table = _table(page) if page.parent.is_imagej else None
    if table is None:
        return ()
    used = table[: 1 + np.flatnonzero(table.any(axis=1)).max(initial=1)]  # the rest is padding
    if np.median(_steps(used)) <= RAMP_STEP:
        return ()
    return (
        "its ImageJ colour table is no ramp, and was ignored. If this is an 8-bit colour picture, "
        "save it as RGB",
    )


def _tiff_samples(page: tifffile.TiffPage, channels: Array) -> Array:
    """Turn (H, W, C) stored channels into (H, W) grey or (H, W, 3) RGB."""
    model, first = page.photometric, channels[..., 0]
    # ImageJ's tables, of which min-is-white is the inverted one, only say how values are shown.
    is_shown = page.parent.is_imagej and model in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
    if model == PHOTOMETRIC.MINISBLACK or is_shown:
        return first
    if model == PHOTOMETRIC.MINISWHITE:
        white = 2**page.bitspersample - 1 if first.dtype.kind == "u" else np.nanmax(first)
        np.subtract(white, first, out=first)
        return first
    if (table := _table(page)) is not None:
        is_intensity = page.parent.is_ome or _is_false_colour(table)
        return first if is_intensity else table.astype(first.dtype)[first]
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
