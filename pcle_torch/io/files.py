"""Writing files whole or not at all, and naming things by their content."""

import csv
import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pcle_torch.errors import InputError

ABANDONED_S = 3600
"""A scratch file untouched for this long is a killed writer's. A younger one may be in use."""
_COMPUTING = ("torch", "numpy", "scipy", "scikit-learn", "lightning", "numba")


@contextmanager
def naming(path: Path, scratch: Path | None = None) -> Iterator[None]:
    """Have the system's errors name `path`. A failed write names no file, or only its `scratch`."""
    try:
        yield
    except OSError as error:
        if error.filename and not (scratch and scratch.name in str(error)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """A scratch path that takes `path`'s place if the block ends well.

    With `durable` the bytes reach the disk first, so that they also survive a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with naming(path, scratch):
            yield scratch
            if durable:
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        with suppress(OSError):  # it would hide the error that came first
            scratch.unlink()


@lru_cache(maxsize=1024)  # once for each folder: a cache has many thousand files
def _remove_abandoned(folder: Path) -> None:
    for scratch in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        with suppress(OSError):
            if scratch.stat().st_mtime < time.time() - ABANDONED_S:
                scratch.unlink()


def write_bytes(path: Path, content: bytes, *, durable: bool = False) -> None:
    with replacing(path, durable=durable) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str, *, durable: bool = False) -> None:
    with replacing(path, durable=durable) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object, *, durable: bool = False) -> None:
    text = json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n", durable=durable)


def as_cell(value: object) -> object:
    """A value for a CSV file: text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_cell, header))
        writer.writerows(map(as_cell, row) for row in rows)


def bytes_digest(content: bytes) -> str:
    """A name for some bytes."""
    return hashlib.sha256(content).hexdigest()[:32]


def fingerprint(*parts: object) -> str:
    """A name for values that JSON can hold."""
    return bytes_digest(json.dumps(parts, sort_keys=True).encode())


@lru_cache
def code_digest(package: Path = Path(__file__).parents[1]) -> str:
    """A name for the package's source, and for the releases of the libraries that compute."""
    from importlib.metadata import version

    files = sorted(package.rglob("[!.]*.py"))
    sources = {file.relative_to(package).as_posix(): content_digest(file) for file in files}
    return fingerprint(sources, [version(name) for name in _COMPUTING])


def content_digest(path: Path) -> str:
    """A name for a file's bytes."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Correct the path, or restore the file.") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
