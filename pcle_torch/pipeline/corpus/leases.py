"""The cache's size limit. Each run lists the keys that it uses, and pruning spares those."""

import re
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

# Only files named like this are ever removed: the user may have pointed `cache` at any folder.
_ENTRY = re.compile(r"[0-9a-f]{32}\.(json|safetensors)")
_DRAFT = re.compile(r"\.[0-9a-f]{32}\.part")
_LEASE = re.compile(r"[0-9a-f]{32}\.keys")
LEASES = ".in_use"

SLACK = 0.02
"""The share of the limit that a run writes between two prunings."""


class Lease:
    """A run's list of keys. It counts while its lock is held, so it ends with a killed run."""

    def __init__(self, folder: Path, limit_bytes: float) -> None:
        self._folder, self._limit, self._written = folder, limit_bytes, 0
        self._keys: set[str] = set()
        self._file = folder.parent / LEASES / f"{uuid.uuid4().hex}.keys"
        self._file.parent.mkdir(mode=0o700, exist_ok=True)
        lock = _lock(self._file)
        lock.acquire()
        self._file.touch()
        weakref.finalize(self, _end, self._file, lock, folder, limit_bytes)
        prune(folder, limit_bytes)

    def claim(self, key: str) -> None:
        if key not in self._keys:
            self._keys.add(key)
            # An entry that is pruned after all is computed again.
            with suppress(OSError), self._file.open("a", encoding="ascii") as file:
                file.write(f"{key}\n")

    def grew(self, size: int) -> None:
        self._written += size
        if self._written > SLACK * self._limit:
            self._written = 0
            prune(self._folder, self._limit)


def prune(folder: Path, limit_bytes: float) -> None:
    """Remove the least recently used entries that no run is using, until the rest fit."""
    entries = []
    for path in list(folder.iterdir()):
        with suppress(FileNotFoundError):
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
    excess, spared = sum(size for _, size, _ in entries) - limit_bytes, _in_use(folder)
    for _, size, path in sorted(entries):
        if excess > 0 and path.stem not in spared:
            path.unlink(missing_ok=True)
            excess -= size


def empty(folder: Path) -> bool:
    """Remove every entry and draft, if any. A run that needs one computes it again."""
    own = [x for x in folder.glob("*") if _ENTRY.fullmatch(x.name) or _DRAFT.fullmatch(x.name)]
    for path in own:
        path.unlink(missing_ok=True)
    return bool(own)


def _in_use(folder: Path) -> set[str]:
    keys: set[str] = set()
    for file in [
        path for path in (folder.parent / LEASES).glob("*") if _LEASE.fullmatch(path.name)
    ]:
        lock = _lock(file)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with suppress(FileNotFoundError):
                keys.update(file.read_text("ascii", "replace").split())
        else:
            _remove(file, lock)
    return keys


def _lock(file: Path) -> FileLock:
    return FileLock(file.with_suffix(".lock"), thread_local=False)


def _remove(file: Path, lock: FileLock) -> None:
    file.unlink(missing_ok=True)
    lock.release()
    file.with_suffix(".lock").unlink(missing_ok=True)


def _end(file: Path, lock: FileLock, folder: Path, limit_bytes: float) -> None:
    with suppress(OSError):  # the folder may be gone
        _remove(file, lock)
        prune(folder, limit_bytes)
