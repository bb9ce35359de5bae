"""Frames and mosaics that wait on disk, in files with no name.

The system frees such a file when its process ends, however it ends, so no image is left behind.
"""

import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from pcle_torch.io.recordings.clips import Frame
from pcle_torch.pipeline.corpus.cache import MemoryCache

IN_MEMORY = 16  # frames
PER_FILE = 256  # frames; a file is freed when its last one has been read


def _nameless() -> IO[bytes]:
    return tempfile.TemporaryFile(prefix="pcle-")


class _Written(NamedTuple):
    file: IO[bytes]
    offset: int
    number: int
    time: float | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class FrameSpool:
    """A queue between two threads that loses no frame, and never makes the giver wait."""

    def __init__(self) -> None:
        self._waiting: deque[Frame | _Written] = deque()
        self._files: deque[IO[bytes]] = deque()
        self._changed, self._ended = threading.Condition(), False
        self._written, self._held = 0, False
        self._error: OSError | None = None

    def put(self, frame: Frame, hold: bool = False) -> None:
        """With `hold`, the taker waits for a later frame without it, or for the end.

        A frame that cannot be written ends the queue, and the taker gets the error.
        """
        with self._changed:
            if self._ended:
                return
            self._held = hold
            try:
                self._waiting.append(self._write(frame) if self._is_long() else frame)
            except OSError as error:
                self._error = error
                self.discard()
            self._changed.notify()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()

    def discard(self) -> None:
        """End, and forget the frames that wait."""
        with self._changed:
            self.end()
            self._waiting.clear()
            while self._files:
                _close(self._files.pop())

    def __iter__(self) -> Iterator[Frame]:
        while (frame := self._take()) is not None:
            yield frame

    def _is_long(self) -> bool:
        return len(self._waiting) >= IN_MEMORY

    def _write(self, frame: Frame) -> _Written:
        if self._written % PER_FILE == 0:
            self._files.append(_nameless())
        self._written += 1
        file, pixels = self._files[-1], np.ascontiguousarray(frame.pixels.numpy())
        offset = file.seek(0, 2)
        file.write(pixels.data)
        return _Written(file, offset, frame.number, frame.time, pixels.shape, pixels.dtype)

    def _take(self) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: (self._waiting and not self._held) or self._ended)
            if self._error:
                raise self._error
            entry = self._waiting.popleft() if self._waiting else None
            if not isinstance(entry, _Written):
                return entry
            while self._files[0] is not entry.file:
                self._files.popleft().close()
            pixels = np.empty(entry.shape, entry.dtype)
            entry.file.seek(entry.offset)
            pixels.data.cast("B")[:] = entry.file.read(pixels.nbytes)
            return Frame(entry.number, entry.time, torch.from_numpy(pixels))


class SpoolCache(MemoryCache):
    """For one long query: its tensors go to one file, so that memory does not grow with them."""

    def __init__(self) -> None:
        super().__init__()
        self._file, self._lock = _nameless(), threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}

    def tensors(self, key: str, rows: int | None = None) -> dict[str, Tensor] | None:
        if key not in self._places:
            return None
        offset, size = self._places[key]
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(size)
        return {name: x[:rows] if x.ndim else x for name, x in load(content).items()}

    def put_tensors(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        content = save({name: x.cpu().contiguous() for name, x in tensors.items()})
        with self._lock:
            self._places[key] = self._file.seek(0, 2), self._file.write(content)

    def close(self) -> None:
        _close(self._file)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, what it still buffers is lost, as is meant
        file.close()
