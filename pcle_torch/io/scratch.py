"""Temporary folders for patients' data, which the next process removes if theirs was killed."""

import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

PREFIX = "pcle-scratch-"
LOCK, READY = ".lock", ".ready"


class Scratch:
    """A private folder that is in use while its lock is held. It goes with this object."""

    def __init__(self) -> None:
        remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX))
        lock = FileLock(self.path / LOCK, thread_local=False)
        lock.acquire()
        (self.path / READY).touch()
        self.remove = weakref.finalize(self, _remove, self.path, lock)


def remove_abandoned() -> None:
    """Remove this user's scratch folders whose process has ended."""
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(Timeout, OSError):  # it is in use, or another user's
            if not folder.is_symlink() and (folder / READY).exists():
                lock = FileLock(folder / LOCK)
                lock.acquire(blocking=False)
                _remove(folder, lock)


def _remove(folder: Path, lock: FileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)
