"""Read a folder of numbered images as one recording."""

import re
from functools import partial
from pathlib import Path

from pcle_torch.errors import InputError
from pcle_torch.io.files import content_digest, fingerprint
from pcle_torch.io.image_formats import Array, Raster, decode
from pcle_torch.io.images import oriented
from pcle_torch.io.recordings.clips import (
    Footage,
    NamedError,
    Stream,
    channel_of,
    check_alike,
    check_size,
    reading,
    sampled,
)
from pcle_torch.io.recordings.dicom import open_dicom

FRAME_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm")


def frame_files(folder: Path) -> list[Path]:
    """The folder's image files in natural order: im_2.png comes before im_10.png."""
    with reading(folder):
        files = [
            file
            for file in folder.iterdir()
            if file.suffix.lower() in FRAME_SUFFIXES
            and not file.name.startswith(".")
            and not file.is_dir()
        ]
    return sorted(files, key=_natural)


def open_folder(folder: Path) -> Footage:
    """List the frames and read a few."""
    files = frame_files(folder)
    if not files:
        raise InputError(
            "the folder holds no PNG, JPEG, TIFF, BMP or DICOM frames. "
            "Name the folder that holds the frames, or a video file."
        )
    check_size(0, 0, len(files))
    raster = _raster(files[0])
    first = oriented(raster.samples, raster.orientation)
    check_size(first.shape[0], first.shape[1], len(files))
    return Footage(
        stream=partial(_stream, files, first),
        first=first,
        count=len(files),
        pixel_size_um=raster.pixel_size_um,
        channel=channel_of(_samples(files[number], first) for number in sampled(len(files))),
    )


def _natural(file: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", file.stem.casefold())
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], file.name


def _stream(files: list[Path], first: Array) -> Stream:
    for file in files:
        yield None, partial(_samples, file, first)


def _samples(file: Path, first: Array) -> Array:
    raster = _raster(file)
    samples = oriented(raster.samples, raster.orientation)
    check_alike(file.name, samples, first)
    return samples


def _raster(file: Path) -> Raster:
    if file.suffix.lower() == ".dcm":
        with reading(file):
            footage = open_dicom(file)
            if footage.count != 1:
                raise InputError("it holds several frames. Name the file, not its folder.")
        return Raster(footage.first, None, 1, footage.pixel_size_um)
    try:
        return decode(file)
    except InputError as error:
        raise NamedError(*error.args) from error


def recording_digest(path: Path) -> str:
    """A name for the bytes of a file, or of a folder's frames."""
    if path.is_dir():
        return fingerprint([content_digest(file) for file in frame_files(path)])
    return content_digest(path)
