"""Read Cellvizio .mkt files. Unverified: it follows third-party readers, not a real file.

The metadata names the patient. Only five numbers are taken from it, and no message quotes it.
"""

import re
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array
from pcle_torch.io.pixel_shape import positive, shape_warnings
from pcle_torch.io.recordings.clips import (
    MAX_FRAMES,
    Footage,
    Stream,
    check_size,
    damaged,
)

OPENING, CLOSING = b"\n<CSTA", b"<CEND"
MARKER_BYTES = 16
FRAME, METADATA = 2, 5
INDEX_RECORD_BYTES = 12
MAX_METADATA_BYTES = 1 << 24
SETTING = re.compile(rb"^[ \t]*(width|height|framerate|fovx|fovy)[ \t]*=(.{0,40})$", re.MULTILINE)


def open_mkt(path: Path) -> Footage:
    """Check every chunk's markers, and read the metadata and the first frame."""
    with path.open("rb") as file:
        frames, settings = _chunks(file)
        if not frames:
            raise InputError("the .mkt file holds no frames. Export it again.")
        if not settings:
            raise damaged("the metadata at its end is missing")
        height, width = (settings.get(key, 0.0) for key in ("height", "width"))
        if not (height and width and height.is_integer() and width.is_integer()):
            raise damaged("its metadata gives no width and height")
        shape = (int(height), int(width))
        check_size(*shape, len(frames))
        if any(length != 2 * height * width for _, length in frames):
            raise InputError(
                f"its frames are not {shape[1]} × {shape[0]} plain 16-bit pixels, so they may be "
                "compressed. Export it as a video from the Cellvizio viewer."
            )
        offsets = [offset for offset, _ in frames]
        return Footage(
            stream=partial(_stream, path, offsets, shape),
            first=_frame(file, offsets[0], shape),
            count=len(offsets),
            rate=settings.get("framerate"),
            pixel_size_um=settings["fovx"] / width if "fovx" in settings else None,
            warnings=[
                "the .mkt reader is unverified on real files, so look at its mosaics",
                *shape_warnings(settings.get("fovx", 0) / width, settings.get("fovy", 0) / height),
            ],
        )


def _chunks(file: BinaryIO) -> tuple[list[tuple[int, int]], dict[str, float]]:
    """The offset and length of each frame, and the numeric settings."""
    frames: list[tuple[int, int]] = []
    settings: dict[str, float] = {}
    listed = 0
    while len(frames) <= MAX_FRAMES and (header := file.read(MARKER_BYTES)):
        offset = file.tell()
        if settings and not OPENING.startswith(header[: len(OPENING)]):
            break  # padding or a trailer
        kind, length = int.from_bytes(header[8:10]), int.from_bytes(header[10:14])
        file.seek(offset + length)
        closing = file.read(MARKER_BYTES)
        if not header.startswith(OPENING) or len(closing) < MARKER_BYTES or CLOSING not in closing:
            raise damaged(f"the chunk at byte {offset - len(header):,} is not whole")
        if kind == FRAME:
            frames.append((offset, length))
        elif kind == METADATA:
            file.seek(offset)
            listed, found = _metadata(file.read(min(length, MAX_METADATA_BYTES)))
            settings |= found
            file.seek(offset + length + MARKER_BYTES)
    check_size(0, 0, len(frames))
    if listed > len(frames):
        raise damaged(f"it holds {len(frames):,} of the {listed:,} frames in its index")
    return frames, settings


def _metadata(payload: bytes) -> tuple[int, dict[str, float]]:
    """The number of frames in the index, and the settings that are positive numbers."""
    end = 4 + INDEX_RECORD_BYTES * int.from_bytes(payload[:4], "little")
    if end > len(payload):
        raise damaged("its index is not whole")
    kinds = np.frombuffer(payload[4:end], "<u4")[::3]
    pairs = SETTING.findall(payload[end:].replace(b"\0", b"\n"))
    values = {
        key.decode(): positive(text.decode("latin-1").replace(",", ".")) for key, text in pairs
    }
    return int((kinds == FRAME).sum()), {key: value for key, value in values.items() if value}


def _stream(path: Path, offsets: list[int], shape: tuple[int, int]) -> Stream:
    with path.open("rb") as file:
        for offset in offsets:
            yield None, partial(_frame, file, offset, shape)


def _frame(file: BinaryIO, offset: int, shape: tuple[int, int]) -> Array:
    file.seek(offset)
    signed = np.frombuffer(file.read(2 * shape[0] * shape[1]), "<i2").reshape(shape)
    return signed.clip(min=0).astype(np.uint16)
