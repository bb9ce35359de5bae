"""Read a folder of numbered images as one recording."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from pcle_torch.errors import InputError, listing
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
from pcle_torch.io.recordings.dicom import is_dicom_file, open_dicom
from pcle_torch.io.recordings.dicom_series import in_series_order
from pcle_torch.io.recordings.names import in_order, pattern
from pcle_torch.io.recordings.stacks import open_stack, stack_files

FRAME_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm")


def frame_files(folder: Path) -> list[Path]:
    """The folder's image files in the order of their names. DICOM files need no suffix."""
    with reading(folder):
        files = [
            file
            for file in folder.iterdir()
            if not file.name.startswith(".")
            and not file.is_dir()
            and (file.suffix.lower() in FRAME_SUFFIXES or is_dicom_file(file))
        ]
    files.sort()
    return [files[index] for index in in_order([_stem(file) for file in files])]


def open_folder(folder: Path) -> Footage:
    """List the frames and read a few."""
    files = frame_files(folder)
    check_size(0, 0, len(files))
    if dicoms := list(filter(_is_dicom, files)):
        others = len(files) - len(dicoms)
        files, warnings = in_series_order(dicoms)
        if others:
            warnings.append(f"only its DICOM files are read, and not its {others:,} other images")
        if len(files) == 1:
            with reading(files[0]):
                footage = open_dicom(files[0])
            footage.warnings += warnings
            return footage
    elif files and (series := _ome_series(files)):
        return series
    else:
        warnings = _name_warnings(files)
    if not files:
        raise InputError(
            "the folder holds no PNG, JPEG, TIFF, BMP or DICOM frames. "
            "Name the folder that holds the frames, or a video file."
        )
    raster = _raster(files[0])
    first = oriented(raster.samples, raster.orientation)
    check_size(first.shape[0], first.shape[1], len(files))
    return Footage(
        stream=partial(_stream, files, first),
        first=first,
        count=len(files),
        pixel_size_um=raster.pixel_size_um,
        channel=channel_of(_samples(files[number], first) for number in sampled(len(files))),
        warnings=[*warnings, *raster.warnings],
    )


def _stem(file: Path) -> str:
    return file.stem if file.suffix.lower() in FRAME_SUFFIXES else file.name


def _is_dicom(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix == ".dcm" or suffix not in FRAME_SUFFIXES


def _ome_series(files: list[Path]) -> Footage | None:
    """The frames in the order of the first file's metadata, if that names other files."""
    members = set(stack_files(files[0]))
    if len(members) == 1:
        return None
    if strangers := [file.name for file in files if file not in members]:
        raise InputError(
            f"the folder holds an OME-TIFF series and other images ({listing(strangers, ', ', 3)})"
            ". Name one file of the series that you want."
        )
    with reading(files[0]):
        return open_stack(files[0])


def _name_warnings(files: list[Path]) -> list[str]:
    kinds = {(pattern(file.stem), file.suffix.lower()): file.name for file in reversed(files)}
    if len(kinds) < 2:
        return []
    return [
        f"its files are not named as one sequence ({listing(sorted(kinds.values()), ', ', 3)}), "
        "but are read as one video. If they are separate stills or recordings, give each by itself"
    ]


def _stream(files: list[Path], first: Array) -> Stream:
    for file in files:
        yield None, partial(_samples, file, first)


def _samples(file: Path, first: Array) -> Array:
    raster = _raster(file)
    samples = oriented(raster.samples, raster.orientation)
    check_alike(file.name, samples, first)
    return samples


def _raster(file: Path) -> Raster:
    if _is_dicom(file):
        with reading(file):
            footage = open_dicom(file)
            if footage.count != 1:
                raise InputError("it holds several frames. Name the file, not its folder.")
        return Raster(footage.first, None, 1, footage.pixel_size_um, tuple(footage.warnings))
    try:
        return decode(file)
    except InputError as error:
        raise NamedError(*error.args) from error


def recording_digest(path: Path) -> str:
    """A name for the bytes of a file, or of all the files of a folder's or a series' frames."""
    if path.is_dir():
        return fingerprint([content_digest(file) for file in frame_files(path)])
    if path.is_file():
        with suppress(InputError):  # which opening it reports
            if len(files := stack_files(path)) > 1:
                return fingerprint([content_digest(file) for file in files])
    return content_digest(path)
