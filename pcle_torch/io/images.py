"""Read still images and masks as grey tensors, and write them losslessly."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array, Raster, bands, decode

LUMINANCE = (0.299, 0.587, 0.114)  # ITU-R BT.601
STRAY_COLOUR = 0.25  # what a white logo and JPEG's bleeding may put in the unused channels


@dataclass(frozen=True)
class Still:
    """A grey image, the right way up."""

    pixels: Tensor  # (H, W) uint8 or uint16, on the CPU
    alpha: Tensor | None  # (H, W) bool, True where visible; None if the file hides nothing
    pixel_size_um: float | None
    warnings: tuple[str, ...] = ()


def read_image(path: Path) -> Still:
    """Read a PNG, JPEG, TIFF or BMP file of one frame, keeping its bit depth."""
    return still_of(decode(path))


def still_of(raster: Raster) -> Still:
    grey = raster.samples if raster.samples.ndim == 2 else to_grey(raster.samples)
    visible = _visible(raster)
    return Still(
        pixels=_upright(_to_unsigned(grey), raster.orientation),
        alpha=None if visible is None else _upright(visible, raster.orientation),
        pixel_size_um=raster.pixel_size_um,
        warnings=raster.warnings,
    )


def read_mask(path: Path, shape: tuple[int, ...]) -> Tensor:
    """Read the mask of an image of `shape` (H, W) as (H, W) bool: visible non-zero is tissue."""
    raster = decode(path)
    tissue = np.empty(raster.samples.shape[:2], bool)
    for rows in bands(tissue.shape):
        marked = np.nan_to_num(raster.samples[rows]) != 0
        tissue[rows] = marked if marked.ndim == 2 else marked.any(axis=2)
    if (visible := _visible(raster)) is not None:
        tissue &= visible
    mask = _upright(tissue, raster.orientation)
    if mask.shape != tuple(shape):
        raise InputError(
            f"{path}: the mask is {mask.shape[1]} × {mask.shape[0]} pixels, but its image is "
            f"{shape[1]} × {shape[0]}. Save the mask at the size of the image."
        )
    if not mask.any():
        raise InputError(
            f"{path}: the mask is empty. Paint the tissue white, or give no mask to have it found."
        )
    return mask


def write_png(target: Path | BinaryIO, pixels: Tensor) -> None:
    """Write (H, W) uint8, uint16 or bool pixels losslessly, favouring speed over size."""
    if pixels.ndim != 2 or pixels.dtype not in (torch.uint8, torch.uint16, torch.bool):
        raise InputError(
            f"Cannot write {pixels.dtype} pixels of shape {tuple(pixels.shape)} as a PNG. "
            "Give (H, W) uint8, uint16 or bool."
        )
    Image.fromarray(pixels.cpu().numpy()).save(target, format="PNG", compress_level=1)


def to_grey(colour: Array) -> Array:
    """Turn (H, W, 3) RGB into (H, W) grey of the same dtype.

    Grey shown in one primary colour is that channel, so it keeps its full range. Anything else
    becomes luminance, which leaves grey stored as RGB unchanged.
    """
    return grey_from(colour, shown_channel(colour[::7, ::7]))


def shown_channel(colours: Array) -> int | None:
    """The one primary in which (..., 3) RGB samples show grey, if there is one."""
    sample = np.nan_to_num(colours.reshape(-1, 3).T.astype(np.float32, order="C"))
    signal = sample.mean(axis=1, dtype=np.float64) - sample.min()
    _, second, strongest = np.argsort(signal)
    return int(strongest) if signal[second] < STRAY_COLOUR * signal[strongest] else None


def grey_from(colour: Array, channel: int | None) -> Array:
    """One channel of (H, W, 3) RGB, or with None its luminance, as (H, W) of the same dtype."""
    if channel is not None:
        return colour[..., channel].copy()
    weights = np.array(LUMINANCE, np.result_type(colour.dtype, np.float32))
    grey = np.empty(colour.shape[:2], colour.dtype)
    for rows in bands(grey.shape):
        luminance = colour[rows] @ weights
        grey[rows] = luminance if grey.dtype.kind == "f" else np.rint(luminance)
    return grey


def _to_unsigned(grey: Array) -> Array:
    """Keep whole numbers that fit 16 bits; stretch anything else over them. Non-finite is 0."""
    if grey.dtype in (np.uint8, np.uint16):
        return grey
    return rescaled(grey, *unsigned_scale([grey]))


def unsigned_scale(planes: Iterable[Array]) -> tuple[float, float]:
    """The zero and the gain that bring all of some (H, W) planes into 16 bits."""
    low, high, whole = 0.0, 0.0, True
    for grey in planes:
        for rows in bands(grey.shape):
            values = grey[rows][np.isfinite(grey[rows])]
            low = min(low, float(values.min(initial=0)))
            high = max(high, float(values.max(initial=0)))
            whole = whole and bool((values == np.rint(values)).all())
    return low, 1.0 if whole and high - low <= 65535 else 65535 / (high - low)


def rescaled(grey: Array, low: float, gain: float) -> Array:
    """(H, W) values less `low`, times `gain`, as uint16. Non-finite is 0."""
    unsigned = np.empty(grey.shape, np.uint16)
    for rows in bands(grey.shape):
        scaled = (grey[rows].astype(np.float64) - low) * gain
        unsigned[rows] = np.rint(np.nan_to_num(scaled, posinf=0, neginf=0))
    return unsigned


def _visible(raster: Raster) -> Array | None:
    return None if raster.opacity is None or raster.opacity.all() else raster.opacity.astype(bool)


def oriented(plane: Array, orientation: int) -> Array:
    """View an (H, W, ...) array under an EXIF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        plane = plane.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        plane = plane[:, ::-1]
    if orientation in (3, 4, 7, 8):
        plane = plane[::-1]
    return plane


def _upright(plane: Array, orientation: int) -> Tensor:
    plane = oriented(plane, orientation)
    return torch.from_numpy(plane if orientation == 1 and plane.flags.carray else plane.copy())


def preview(path: Path, size: int = 640) -> bytes:
    """A still in its own colours, as a JPEG at most `size` across, without its metadata."""
    raster = decode(path)
    stride = max(1, max(raster.samples.shape[:2]) // (4 * size))
    samples = np.nan_to_num(raster.samples[::stride, ::stride])
    if samples.dtype != np.uint8:
        samples = (samples.clip(0) * (255 / max(samples.max(), 1e-30))).astype(np.uint8)
    image = Image.fromarray(oriented(samples, raster.orientation)).convert("RGB")
    image.thumbnail((size, size))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return file.getvalue()
