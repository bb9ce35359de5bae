"""Read single- and multi-frame DICOM files a frame at a time, be they pictures or a video."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pcle_torch.advice import Advice
from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array
from pcle_torch.io.pixel_shape import positive, shape_warnings
from pcle_torch.io.recordings import containers
from pcle_torch.io.recordings.clips import (
    Footage,
    Stream,
    channel_of,
    check_size,
    damaged,
    sampled,
)
from pcle_torch.io.recordings.fragments import find_fragments, open_fragments

DEFERRED_BYTES = 1 << 18  # longer elements, which are the pixels, stay in the file
UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_TAGS = (0x7FE00010, 0x7FE00008, 0x7FE00009)  # integer, float and double


def is_dicom(header: bytes) -> bool:
    return header[128:132] == b"DICM"


def is_dicom_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return is_dicom(file.read(132))


def read_header(path: Path) -> Any:
    """A file's data set, less its pixels."""
    try:
        import pydicom
    except ImportError:
        raise InputError(str(Advice.INSTALL_DICOM)) from None
    return pydicom.dcmread(path, defer_size=DEFERRED_BYTES)


def open_dicom(path: Path) -> Footage:
    """Read the header and a few frames, among them the last."""
    header = read_header(path)
    tag = next((tag for tag in PIXEL_TAGS if tag in header), None)
    if tag is None:
        raise InputError("the DICOM file holds no pixels, or is cut short. Export it again.")
    count = int(header.get("NumberOfFrames") or 1)
    check_size(header.Rows, header.Columns, count)
    syntax = header.file_meta.TransferSyntaxUID
    pixels: Any = header.get_item(tag, keep_deferred=True)
    has_length = not syntax.is_deflated and pixels.length != UNDEFINED_LENGTH
    if has_length and pixels.value_tell + pixels.length > path.stat().st_size:
        raise damaged("its pixels end early")
    spacing = _spacing(header)
    height, width = spacing or _pair(header.get("PixelAspectRatio")) or (1, 1)
    warnings = shape_warnings(width, height)
    pixel_size_um = 1000 * spacing[1] if spacing else None
    if "MPEG" in syntax.name or "HEVC" in syntax.name:
        footage = _video(path, header, pixels.value_tell, count)
        footage.pixel_size_um = pixel_size_um
        footage.warnings[:] = dict.fromkeys([*footage.warnings, *warnings])
        return footage
    frames = partial(_frames, path, header, pixels.value_tell, count)
    (first,) = frames([0])
    return Footage(
        stream=partial(_stream, frames, count),
        first=first,
        count=count,
        rate=_rate(header),
        pixel_size_um=pixel_size_um,
        channel=channel_of(frames(sampled(count))),
        warnings=warnings,
    )


def _video(path: Path, header: Any, offset: int, count: int) -> Footage:
    """The pixels are a video file, or a bare stream whose times only the header knows."""
    from pcle_torch.io.recordings.video import open_video

    opener = partial(open_fragments, path, find_fragments(path, offset))
    with opener() as file:
        demuxer = containers.demuxer_of(file.read(containers.HEADER_BYTES), file)
        if demuxer:
            containers.check_whole(demuxer, file)
    is_bare = demuxer in (None, "mpegvideo")
    is_hevc = "HEVC" in header.file_meta.TransferSyntaxUID.name
    video = open_video(opener, demuxer or ("hevc" if is_hevc else "h264"))
    rate = _rate(header) if is_bare else None

    def stream() -> Stream:
        found = 0
        for found, (time, load) in enumerate(video.stream(), 1):  # noqa: B007
            yield None if is_bare else time, load
        short = f"its video holds only {found:,} of the {count:,} frames that its header states"
        if found < count and short not in video.warnings:
            video.warnings.append(short)

    length = count if is_bare or not video.count else video.count
    return replace(video, stream=stream, count=length, rate=rate or video.rate)


def _stream(read: Callable[[None], Iterator[Array]], count: int) -> Stream:
    frames = read(None)
    for number in range(count):
        frame = next(frames, None)
        if frame is None:
            raise damaged(f"it holds {number:,} of its {count:,} frames")
        yield None, partial(np.asarray, frame)


def _frames(
    path: Path, header: Any, offset: int, count: int, numbers: list[int] | None
) -> Iterator[Array]:
    """(H, W) grey with black at 0, or (H, W, 3) RGB."""
    from pydicom.encaps import generate_frames, get_frame
    from pydicom.pixels.processing import apply_color_lut
    from pydicom.pixels.utils import iter_pixels

    frames: Any
    model, syntax = header.PhotometricInterpretation, header.file_meta.TransferSyntaxUID
    with path.open("rb") as file:
        if codec := _codec(header):
            file.seek(offset)
            coded = (
                generate_frames(file, number_of_frames=count)
                if numbers is None
                else (get_frame(file, number, number_of_frames=count) for number in numbers)
            )
            frames = (_as_stored(codec(data), header) for data in coded)
        else:  # a deflated file has no offsets
            frames = iter_pixels(header if syntax.is_deflated else file, indices=numbers)
        with closing(frames):  # before the file
            for frame in frames:
                frame = frame.astype(frame.dtype.newbyteorder("="), copy=False)
                if model == "PALETTE COLOR":
                    frame = apply_color_lut(frame, header)[..., :3]
                elif model == "MONOCHROME1":
                    is_unsigned = frame.dtype.kind == "u"
                    frame = (2**header.BitsStored - 1 if is_unsigned else -1) - frame
                yield frame


def _codec(header: Any) -> Callable[[bytes], Array] | None:
    """imagecodecs' decoder for the kinds of JPEG that pydicom cannot read with Pillow."""
    import imagecodecs
    from pydicom import uid

    syntax = header.file_meta.TransferSyntaxUID
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        return imagecodecs.jpeg8_decode if header.BitsStored > 8 else None
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        return imagecodecs.jpeg8_decode
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_decode
    if syntax in (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K):
        return imagecodecs.jpeg2k_decode
    if syntax in (
        *uid.UncompressedTransferSyntaxes,
        uid.RLELossless,
        uid.JPEG2000Lossless,
        uid.JPEG2000,
    ):
        return None
    raise InputError(
        f"DICOM pixels stored as {syntax.name} cannot be read. Export them uncompressed, "
        "or as a video."
    )


def _as_stored(frame: Array, header: Any) -> Array:
    """JPEG knows no sign, and its lossless kinds leave colours as they are stored."""
    from pydicom.pixels.processing import convert_color_space

    if frame.ndim == 3 and frame.shape[2] != 3:
        frame = np.moveaxis(frame, 0, 2)
    if header.PhotometricInterpretation == "YBR_FULL" and frame.dtype == np.uint8:
        return convert_color_space(frame, "YBR_FULL", "RGB")
    if header.PixelRepresentation and frame.dtype.kind == "u":
        spare = 8 * frame.itemsize - header.BitsStored
        return np.asarray((frame << spare).view(f"i{frame.itemsize}") >> spare)
    return frame


def _rate(header: Any) -> float | None:
    milliseconds = positive(header.get("FrameTime"))
    if milliseconds is None and np.size(steps := header.get("FrameTimeVector")) > 1:
        milliseconds = positive(np.mean(steps[1:]))
    if milliseconds is not None:
        return 1000 / milliseconds
    return positive(header.get("CineRate")) or positive(header.get("RecommendedDisplayFrameRate"))


def _spacing(header: Any) -> tuple[float, float] | None:
    """Millimetres between rows and between columns."""
    groups = [
        *(header.get("SharedFunctionalGroupsSequence") or []),
        *(header.get("PerFrameFunctionalGroupsSequence") or [])[:1],
    ]
    holders = [header, *(m for group in groups for m in group.get("PixelMeasuresSequence", []))]
    return next(filter(None, (_pair(holder.get("PixelSpacing")) for holder in holders)), None)


def _pair(values: Any) -> tuple[float, float] | None:
    first, second = map(positive, values) if np.size(values) == 2 else (None, None)
    return (first, second) if first and second else None
