"""An atlas on disk: a JSON manifest, and the files that it names.

Every other file is named by its content and never changed, so replacing the manifest is the one
step that alters an atlas. A reader sees the old atlas or the new one, whenever a writer is killed.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.io.files import bytes_digest, replacing, write_bytes, write_json
from pcle_torch.io.images import read_image, read_mask, write_png
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.mosaic.track import Track

FORMAT = 3
"""Earlier formats lack some settings, which then take their defaults, and the mosaics' tracks."""
MANIFEST = "atlas.json"

_NAME = re.compile(r"[0-9a-f]{32}")
_OWN_FILE = re.compile(r"\.?([0-9a-f]{32})\.(safetensors|png|mask\.png|jpg|mp4|part)")


def locate(path: str | os.PathLike[str]) -> Path:
    """The atlas at `path`, which may also be the output folder of a training."""
    for folder in (Path(path), Path(path) / "atlas"):
        if (folder / MANIFEST).is_file():
            return folder.resolve()
    raise InputError(f"{path}: no atlas here (there is no {MANIFEST}). Make one with `pcle train`.")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Turn whatever a damaged atlas raises into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(
            f"{folder}: the atlas is damaged ({type(error).__name__}: {error}). "
            "Restore it from a copy, or train it again."
        ) from error


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder}: the atlas has format {manifest['format']}, and this version of pcle_torch "
            f"reads up to format {FORMAT}. Upgrade pcle_torch."
        )
    return manifest


def _with_added_marked(manifest: dict[str, Any], state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Formats 1 and 2 only tell how many cases were trained on, and put those first."""
    if manifest["format"] < 3:
        for key in filter(re.compile(r"strangeness\(.*/cases").fullmatch, state):
            for case in manifest["cases"][int(state[key]) :]:
                case["holding"]["added"] = True
    return manifest


def read_snapshot(
    folder: Path, device: torch.device
) -> tuple[dict[str, Any], dict[str, Tensor], dict[str, Tensor]]:
    """The manifest with its state and its index. Takes no lock, as the folder may be read-only."""
    manifest = read_manifest(folder)
    try:
        state, index = (read_tensors(folder, manifest[key], device) for key in ("state", "index"))
    except FileNotFoundError:
        if read_manifest(folder) == manifest:
            raise
        return read_snapshot(folder, device)  # a writer came in between
    return _with_added_marked(manifest, state), state, index


def check_target(folder: Path) -> None:
    """Refuse to write an atlas over something that is not one."""
    if (folder / MANIFEST).is_file() or not folder.exists():
        return
    if not folder.is_dir() or any(folder.iterdir()):
        raise InputError(f"{folder} exists and is not an atlas. Choose another place, or move it.")


@contextmanager
def writing(folder: Path) -> Iterator[Path]:
    """The folder to write into: an existing atlas under its lock, or a draft to move there."""
    check_target(folder)
    place = folder.resolve()
    if not (place / MANIFEST).is_file():
        with _only_founder(place):
            if not (place / MANIFEST).is_file():  # else another writer came first
                with _draft(place) as draft:
                    yield draft
                return
    with FileLock(folder / ".lock"):
        yield folder


@contextmanager
def _only_founder(folder: Path) -> Iterator[None]:
    """The lock of an atlas that does not exist yet."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = folder.with_name(f".{folder.name}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes no open file
                lock.unlink()


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    draft = folder.with_name(f".{folder.name}.part")
    shutil.rmtree(draft, ignore_errors=True)  # a killed writer's, with patients' images in it
    draft.mkdir()
    try:
        yield draft
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def commit(folder: Path, manifest: Mapping[str, Any], names: set[str]) -> None:
    """Swap the manifest in, then remove the atlas's own files that are not among `names`."""
    write_json(folder / MANIFEST, {"format": FORMAT, **manifest}, durable=True)
    _keep_only(folder, names)


def tidy(folder: Path) -> None:
    """Under the lock, remove the files that a killed writer left and the manifest does not name."""
    manifest = read_manifest(folder)
    names = {manifest["state"], manifest["index"]}
    for case in manifest["cases"]:
        names.update(*(case["holding"][kind] for kind in ("mosaics", "histology", "videos")))
    _keep_only(folder, names)


def _keep_only(folder: Path, names: set[str]) -> None:
    for path in [*folder.iterdir(), *folder.glob("*/*")]:
        if (match := _OWN_FILE.fullmatch(path.name)) and match[1] not in names:
            path.unlink(missing_ok=True)


def _file(folder: Path, kind: str, name: str, suffix: str) -> Path:
    if not _NAME.fullmatch(name):  # a manifest must not lead outside its folder
        raise InputError(f"{folder}: the atlas is damaged ({name!r} is not one of its files).")
    return folder / kind / f"{name}{suffix}"


def write_tensors(folder: Path, tensors: Mapping[str, Tensor]) -> str:
    content = save(
        {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    )
    name = bytes_digest(content)
    write_bytes(_file(folder, "tensors", name, ".safetensors"), content, durable=True)
    return name


def read_tensors(folder: Path, name: str, device: torch.device) -> dict[str, Tensor]:
    path = _file(folder, "tensors", name, ".safetensors")
    content = path.read_bytes()
    if bytes_digest(content) != name:
        raise ValueError(f"{path.name} does not match its checksum")
    return {key: value.to(device) for key, value in load(content).items()}


def mosaic_files(folder: Path, name: str) -> tuple[Path, Path]:
    return _file(folder, "mosaics", name, ".png"), _file(folder, "mosaics", name, ".mask.png")


def write_mosaic(folder: Path, name: str, mosaic: Mosaic) -> None:
    for path, pixels in zip(mosaic_files(folder, name), mosaic, strict=True):
        with replacing(path, durable=True) as scratch:
            write_png(scratch, pixels)


def read_mosaic(folder: Path, name: str) -> Mosaic:
    image, mask = mosaic_files(folder, name)
    pixels = read_image(image).pixels
    return Mosaic(pixels, read_mask(mask, (pixels.shape[0], pixels.shape[1])))


def write_track(folder: Path, name: str, track: Track) -> None:
    write_bytes(_file(folder, "tracks", name, ".safetensors"), save(track.tensors()), durable=True)


def read_track(folder: Path, name: str) -> Track | None:
    path = _file(folder, "tracks", name, ".safetensors")
    with reading(folder):
        return Track.of(load(path.read_bytes())) if path.is_file() else None


def histology_file(folder: Path, name: str) -> Path:
    return _file(folder, "histology", name, ".jpg")


def video_file(folder: Path, name: str) -> Path:
    return _file(folder, "videos", name, ".mp4")
