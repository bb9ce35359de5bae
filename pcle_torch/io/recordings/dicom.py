"""Read single- and multi-frame DICOM files with pydicom, a frame at a time."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array
from pcle_torch.io.recordings.clips import (
    Footage,
    Stream,
    channel_of,
    check_size,
    damaged,
    positive,
    sampled,
)

DEFERRED_BYTES = 1 << 18  # longer elements, which are the pixels, stay in the file
UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_TAGS = (0x7FE00010, 0x7FE00008, 0x7FE00009)  # integer, float and double


def is_dicom(header: bytes) -> bool:
    return header[128:132] == b"DICM"


def open_dicom(path: Path) -> Footage:
    """Read the header and a few frames, among them the last."""
    try:
        import pydicom
    except ImportError:
        raise InputError(
            "reading DICOM needs pydicom. Install it with: pip install 'pcle_torch[dicom]'"
        ) from None
    header = pydicom.dcmread(path, defer_size=DEFERRED_BYTES)
    tag = next((tag for tag in PIXEL_TAGS if tag in header), None)
    if tag is None:
        raise InputError("the DICOM file holds no pixels, or is cut short. Export it again.")
    count = int(header.get("NumberOfFrames") or 1)
    check_size(header.Rows, header.Columns, count)
    syntax = header.file_meta.TransferSyntaxUID
    _check_decoder(syntax)
    pixels: Any = header.get_item(tag, keep_deferred=True)
    has_length = not syntax.is_deflated and pixels.length != UNDEFINED_LENGTH
    if has_length and pixels.value_tell + pixels.length > path.stat().st_size:
        raise damaged("its pixels end early")
    (first,) = _frames(path, header, [0])
    spacing = _spacing(header)
    warnings = []
    if spacing and abs(spacing[0] / spacing[1] - 1) > 0.02:
        warnings.append("its pixels are not square, and are read as if they were")
    return Footage(
        stream=partial(_stream, path, header, count),
        first=first,
        count=count,
        rate=_rate(header),
        pixel_size_um=1000 * spacing[1] if spacing else None,
        channel=channel_of(_frames(path, header, sampled(count))),
        warnings=warnings,
    )


def _check_decoder(syntax: Any) -> None:
    from pydicom.pixels.decoders.base import get_decoder

    try:
        available = get_decoder(syntax).is_available
    except NotImplementedError:
        raise InputError(
            f"DICOM pixels stored as {syntax.name} cannot be read. Export them uncompressed, "
            "or as a video."
        ) from None
    if not available:
        raise InputError(
            f"DICOM pixels stored as {syntax.name} need a decoder. Export them uncompressed, or "
            "install one with: pip install 'pylibjpeg[all]'"
        )


def _stream(path: Path, header: Any, count: int) -> Stream:
    frames = _frames(path, header, None)
    for number in range(count):
        frame = next(frames, None)
        if frame is None:
            raise damaged(f"it holds {number:,} of its {count:,} frames")
        yield None, partial(np.asarray, frame)


def _frames(path: Path, header: Any, numbers: list[int] | None) -> Iterator[Array]:
    """(H, W) grey with black at 0, or (H, W, 3) RGB."""
    from pydicom.pixels.processing import apply_color_lut
    from pydicom.pixels.utils import iter_pixels

    model = header.PhotometricInterpretation
    with path.open("rb") as file:
        is_deflated = header.file_meta.TransferSyntaxUID.is_deflated  # then it has no offsets
        for frame in iter_pixels(header if is_deflated else file, indices=numbers):
            frame = frame.astype(frame.dtype.newbyteorder("="), copy=False)
            if model == "PALETTE COLOR":
                frame = apply_color_lut(frame, header)[..., :3]
            elif model == "MONOCHROME1":
                is_unsigned = frame.dtype.kind == "u"
                frame = (2**header.BitsStored - 1 if is_unsigned else -1) - frame
            yield frame


def _rate(header: Any) -> float | None:
    milliseconds = positive(header.get("FrameTime"))
    if milliseconds is None and np.size(steps := header.get("FrameTimeVector")) > 1:
        milliseconds = positive(np.mean(steps[1:]))
    if milliseconds is not None:
        return 1000 / milliseconds
    return positive(header.get("CineRate")) or positive(header.get("RecommendedDisplayFrameRate"))


def _spacing(header: Any) -> tuple[float, float] | None:
    """Millimetres between rows and between columns."""
    groups = header.get("SharedFunctionalGroupsSequence") or []
    for holder in (
        header,
        *(m for group in groups for m in group.get("PixelMeasuresSequence", [])),
    ):
        if np.size(spacing := holder.get("PixelSpacing")) == 2:
            rows, columns = map(positive, spacing)
            if rows and columns:
                return rows, columns
    return None
