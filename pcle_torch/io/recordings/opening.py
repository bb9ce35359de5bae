"""Open a video, a stack, a DICOM or .mkt file, or a folder of frames, as a stream of frames."""

from pathlib import Path

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import PILLOW_READERS
from pcle_torch.io.recordings import containers, dicom, folders, mkt, stacks
from pcle_torch.io.recordings.clips import (
    Clip,
    Footage,
    reading,
)


def open_clip(path: Path, start: float | None = None, end: float | None = None) -> Clip | None:
    """Open a recording by its content, from `start` up to `end` seconds.

    Returns None for a still image, which `read_image` reads.
    """
    with reading(path):
        footage = _footage(path)
    return None if footage is None else Clip(path, footage, start, end)


def _footage(path: Path) -> Footage | None:
    if path.is_dir():
        return folders.open_folder(path)
    if path.exists() and not path.is_file():
        raise InputError("this is a pipe or a device. Save the recording as a file.")
    with path.open("rb") as file:
        header = file.read(containers.HEADER_BYTES)
        if not header:
            raise InputError("the file is empty. Copy or export it again.")
        if header.startswith(mkt.OPENING):
            return mkt.open_mkt(path)
        if dicom.is_dicom(header):  # before TIFF, whose header a DICOM preamble may hold
            return dicom.open_dicom(path)
        demuxer = containers.demuxer_of(header, file)
        if demuxer is not None:
            from pcle_torch.io.recordings.video import open_video

            containers.check_whole(demuxer, file)
            return open_video(lambda: path.open("rb"), demuxer)
    if stacks.is_tiff(header):
        return stacks.open_stack(path)
    if header[:2] in PILLOW_READERS:
        return None
    raise InputError(
        "this is not a PNG, JPEG, TIFF or BMP image, nor an mpg, m2ts, mp4, avi, mov, mkv, wmv, "
        "gif, DICOM or .mkt recording. Export it in one of these formats."
    )
