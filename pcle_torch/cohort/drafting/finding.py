"""Which of a folder's files, and which of its subfolders, are recordings."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pcle_torch.cohort.drafting.names import names_a_class
from pcle_torch.errors import InputError
from pcle_torch.io.recordings.dicom import is_dicom_file
from pcle_torch.io.recordings.folders import FRAME_SUFFIXES, frame_files, open_folder
from pcle_torch.io.recordings.names import NUMBER, in_order, pattern
from pcle_torch.io.recordings.stacks import stack_files

VIDEO = re.compile(r"\.(mpe?g|m[12]v|m2ts|m?ts|mp4|m4v|avi|mov|mkv|webm|wmv|asf|gif|mkt)")
LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|cases\.csv", re.IGNORECASE | re.DOTALL)
COMPANION = re.compile(r"(?<![a-z])(masks?|histo(logy)?|thumbnails?)(?![a-z])", re.IGNORECASE)
UNWRITABLE = re.compile(r'[\\\x00-\x1f\ud800-\udfff]|["\s]$')
LEAST_FRAMES = 10
"""Fewer numbered images are taken for stills, unless their names say that they are frames."""


@dataclass
class Found:
    recordings: list[Path] = field(default_factory=list)
    """Relative to the folder, in the order of their names."""
    sequences: list[Path] = field(default_factory=list)
    """Folders of numbered images, whether they were taken for frames or for stills."""
    left_out: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """By cause."""


def find_recordings(root: Path, frames: bool | None) -> Found:
    """`frames` says whether a folder of images is one video. None decides for each folder."""
    found, seen, in_series = Found(), {root.resolve()}, set[Path]()

    def visit(folder: Path) -> None:
        entries = sorted(x for x in folder.iterdir() if not LITTER.fullmatch(x.name))
        for entry in (entries[i] for i in in_order([x.name for x in entries])):
            path = entry.relative_to(root)
            if cause := _obstacle(entry, seen):
                found.left_out[cause].append(path)
            elif entry.is_dir():
                seen.add(entry.resolve())
                images = frame_files(entry)
                only = bool(images[1:]) and _holds_only(entry, images)
                if numbered := only and _is_sequence(images):
                    found.sequences.append(path)
                if (numbered and _is_video(entry, images)) if frames is None else (frames and only):
                    found.recordings.append(path)
                else:
                    visit(entry)
            elif entry in in_series:
                found.left_out["further files of an OME-TIFF series that is listed"].append(path)
            else:
                found.recordings.append(path)
                with suppress(InputError):  # `pcle check` names a damaged file
                    in_series.update(stack_files(entry) if ".tif" in entry.suffix.lower() else ())

    visit(root)
    return found


def _obstacle(entry: Path, seen: set[Path]) -> str | None:
    if UNWRITABLE.search(entry.name):
        return "a table cannot hold the name"
    if not os.access(entry, os.R_OK | (os.X_OK if os.path.isdir(entry) else 0)):  # noqa: PTH112
        return "cannot be opened"
    if entry.is_dir():
        if entry.resolve() in seen:
            return "a second way to a folder"
        if os.path.exists(entry / "atlas.json") or os.path.exists(entry / "config.yaml"):  # noqa: PTH110
            return "results of pcle"
        companion = COMPANION.fullmatch(entry.name)
    elif _is_recording(entry):
        companion = None if VIDEO.fullmatch(entry.suffix.lower()) else COMPANION.search(entry.stem)
    else:
        return "not a video or an image"
    return "masks, histology or thumbnails, by the name" if companion else None


def _is_recording(file: Path) -> bool:
    suffix = file.suffix.lower()
    known = suffix in FRAME_SUFFIXES or VIDEO.fullmatch(suffix)
    return file.is_file() and bool(known or is_dicom_file(file))


def _holds_only(folder: Path, images: list[Path]) -> bool:
    others = {x for x in folder.iterdir() if not LITTER.fullmatch(x.name)} - set(images)
    return not any(other.is_dir() or _is_recording(other) for other in others)


def _is_sequence(images: list[Path]) -> bool:
    """Whether the names differ in one number and nothing else."""
    if len({pattern(image.name) for image in images}) > 1:
        return False
    numbers = zip(*(NUMBER.findall(image.name) for image in images), strict=False)
    return sum(len(set(place)) > 1 for place in numbers) == 1


def _is_video(folder: Path, images: list[Path]) -> bool:
    """A class's folder holds stills. A video's has a number or says so, and frames of one size."""
    said = re.search(r"frame|video|clip|seq", f"{folder.name} {images[0].stem}", re.IGNORECASE)
    many = len(images) >= LEAST_FRAMES and re.search(r"\d", folder.name)
    if names_a_class(folder.name) or not (said or many):
        return False
    try:
        open_folder(folder)
    except InputError:
        return False
    return True
