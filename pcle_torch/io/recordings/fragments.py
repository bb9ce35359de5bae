"""The fragments into which DICOM cuts a video, as one file that can be read and sought."""

import io
import os
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from pcle_torch.io.recordings.clips import damaged

ITEM, END = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"


def find_fragments(path: Path, offset: int) -> list[tuple[int, int]]:
    """The offset and the length of each fragment of the pixel data that begins at `offset`."""
    items = []
    with path.open("rb") as file:
        file.seek(offset)
        while (head := file.read(8)).startswith(ITEM):
            items.append((file.tell(), int.from_bytes(head[4:], "little")))
            file.seek(items[-1][1], os.SEEK_CUR)
    if not head.startswith(END):
        raise damaged("its pixels end early")
    return items[1:]  # the first is a table of offsets


def open_fragments(path: Path, fragments: list[tuple[int, int]]) -> BinaryIO:
    return io.BufferedReader(_Joined(path.open("rb"), fragments))


class _Joined(io.RawIOBase):
    def __init__(self, file: BinaryIO, fragments: list[tuple[int, int]]) -> None:
        self._file, self._fragments, self._at = file, fragments, 0
        self._starts = [0, *accumulate(length for _, length in fragments)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._starts[-1])[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._starts[-1]:
            return 0
        index = bisect_right(self._starts, self._at) - 1
        self._file.seek(self._fragments[index][0] + self._at - self._starts[index])
        data = self._file.read(min(len(buffer), self._starts[index + 1] - self._at))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
