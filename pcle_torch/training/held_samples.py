"""The cases' samples of descriptors, kept on the device so that a batch uploads only indices."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.batching import upload

Sample = tuple[Tensor, Tensor]
"""(n,N,D) descriptors of n cases in one view, and (n,N) 1 for each real one and 0 for padding."""


class HeldSamples:
    """`read(view, row)` gives a sample on the host, (N,D) in random order.

    Samples are kept in one buffer while its `room` bytes last, and the others are read each time.
    Which are kept changes no result.
    """

    _buffer: Tensor | None
    _used: int

    def __init__(self, read: Callable[[int, int], Tensor], room: int, device: torch.device) -> None:
        self.read, self.room, self.device = read, room, device
        self._empty()

    def hold(self, views: int, rows: Iterable[int]) -> None:
        """Upload these rows' samples, until one does not fit."""
        for row in rows:
            for view in range(views):
                if (view, row) not in self._places and (self._full or not self._keep(view, row)):
                    return

    def shrink(self) -> bool:
        """Let go of everything and halve the room. False if there was nothing to give back."""
        had = self._buffer is not None
        self.room //= 2
        self._empty()
        return had

    def windows(self, view: int, rows: list[int], count: int, starts: Sequence[float]) -> Sample:
        """`count` descriptors of each row, from a share of the way in and wrapping round."""
        loose = {
            place: self.read(view, row)
            for place, row in enumerate(rows)
            if (view, row) not in self._places
        }
        spans = [
            (0, *loose[place].shape) if place in loose else self._places[view, row]
            for place, row in enumerate(rows)
        ]
        firsts, lengths, widths = np.array(spans).T[:, :, None]
        steps, width = np.arange(min(count, lengths.max())), int(widths[0, 0])
        begins = (np.array(starts)[:, None] * lengths).astype(np.int64)
        within = torch.from_numpy((begins + steps) % lengths)
        if self._buffer is None:
            stacked = torch.empty(*within.shape, width, device=self.device)
        else:
            table = self._buffer[: len(self._buffer) // width * width].view(-1, width)
            places = within + torch.from_numpy(firsts)
            places[list(loose)] = 0
            stacked = torch.embedding(table, upload(places, self.device))
        for place, sample in loose.items():
            stacked[place] = upload(sample.index_select(0, within[place]), self.device)
        ends = upload(torch.from_numpy(lengths.copy()), self.device)
        return stacked, (torch.arange(len(steps), device=self.device) < ends).float()

    def _keep(self, view: int, row: int) -> bool:
        sample = self.read(view, row)
        length, width = sample.shape
        first = -(-self._used // width)  # each view sees the buffer as rows of its own width
        while self._buffer is None and 4 * sample.numel() <= self.room:
            try:
                self._buffer = torch.empty(self.room // 4, device=self.device)
            except torch.OutOfMemoryError:
                self.room //= 2
        if self._buffer is None or (first + length) * width > len(self._buffer):
            self._full = True
            return False
        self._used = (first + length) * width
        self._buffer[first * width : self._used] = upload(sample.flatten(), self.device)
        self._places[view, row] = first, length, width
        return True

    def _empty(self) -> None:
        self._buffer = None
        self._places: dict[tuple[int, int], tuple[int, int, int]] = {}
        self._used, self._full = 0, False
