"""Take in a video's frames: reduce them, find the probe, measure them and learn the pattern.

All of that goes by rounds of 16 frames on every device. A GPU is given several rounds before it is
waited for, which changes no result.
"""

from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.mosaic.pattern import FixedPattern
from pcle_torch.mosaic.probe import Probe, ProbeFinder, Sighting, cell_size, evidence_of, motion_of
from pcle_torch.mosaic.quality import Quality, clipped, measure, quality_of, shows_tissue
from pcle_torch.ops.batching import batch_size, in_batches, staging, upload
from pcle_torch.ops.frames import add_frames, reduce_frames

ROUND = 16
LOOK_AHEAD = 32  # frames seen, and learnt from, before one is placed
HELD_BYTES = 2**27  # of frames that wait on the host for a GPU's next batch


class Shot(NamedTuple):
    """A frame (H,W) on the CPU, with its cells (h,w), plain and band-passed, on the device."""

    number: int
    pixels: Tensor
    cells: Tensor
    band: Tensor
    quality: Quality


class Due(NamedTuple):
    """A frame to be placed, with what was known when its turn came."""

    shot: Shot
    pattern: Tensor
    coming: list[Quality]
    following: Shot | None
    usual: Tensor
    """As `ProbeFinder` has it."""


class _Round(NamedTuple):
    first: int
    frames: Tensor
    cells: Tensor
    total: Tensor
    evidence: Tensor


class Arrivals:
    """Holds frames of the shape and type of `like` until they are due."""

    def __init__(
        self,
        like: Tensor,
        device: torch.device,
        finder: ProbeFinder,
        left_out: Counter[str],
        hurried: bool,
    ) -> None:
        self._shape, self._dtype, self._device = like.shape, like.dtype, device
        self._finder, self._left_out, self._hurried = finder, left_out, hurried
        self._cell = cell_size(like.shape)
        height, width = (size // self._cell for size in like.shape)
        self._pattern, self._unlearnt = FixedPattern((height, width), device), 0
        most = min(16, HELD_BYTES // (ROUND * like.nbytes))
        self._batch = batch_size(device, 16 * ROUND * like.numel(), on_cpu=1, most=most)
        self._block, self._filled, self._count = like, 0, 0
        self._rounds: list[_Round] = []
        self._waiting: deque[Shot] = deque()
        self._latest = torch.full(
            (3, height, width), torch.nan, device=device
        )  # for motion across rounds

    @property
    def pattern(self) -> Tensor:
        return self._pattern.estimate

    @property
    def is_full(self) -> bool:
        return len(self._rounds) >= self._batch

    def add(self, pixels: Tensor) -> None:
        if not self._filled:
            self._block = staging((ROUND, *self._shape), self._dtype, self._device)
        self._block[self._filled] = pixels
        self._filled += 1
        if self._filled == ROUND:
            self._send()

    def release(self, everything: bool) -> Iterator[tuple[Probe, list[Due]]]:
        """The frames that are due, in a batch for each field of view that was found."""
        if everything and self._filled:
            self._send()
        rounds, self._rounds = self._rounds, []
        due: list[Due] = []
        for each, seen in zip(rounds, self._sightings(rounds), strict=True):
            probe = self._finder.probe
            self._finder.add(seen)
            if probe and due and probe is not self._finder.probe:
                yield probe, due
                due = []
            if probe and self._finder.probe and not probe.is_like(self._finder.probe.mask):
                self._start_again()
            self._admit(each.first, each.frames, each.cells)
            if len(each.frames) == ROUND:
                due += self._take(LOOK_AHEAD)
        due += self._take(0) if everything else []
        if due and self._finder.probe:
            yield self._finder.probe, due

    def _send(self) -> None:
        """Start the device on a round, without waiting for it."""
        frames, self._filled = self._block[: self._filled], 0

        def work(part: slice) -> tuple[Tensor, Tensor, Tensor]:
            pixels = upload(frames[part], self._device)
            cells = reduce_frames(pixels, self._cell)
            evidence = evidence_of(cells)
            return cells, add_frames(pixels, evidence), evidence.sum()

        parts = in_batches(work, len(frames), ROUND, "read a video's frames")
        cells, total, evidence = next(parts)
        for more in parts:
            cells, total, evidence = (
                torch.cat([cells, more[0]]),
                total + more[1],
                evidence + more[2],
            )
        self._rounds.append(_Round(self._count, frames, cells, total, evidence))
        self._count += len(frames)

    def _sightings(self, rounds: list[_Round]) -> list[Sighting]:
        if not rounds:
            return []
        cells = torch.cat([self._latest, *(each.cells for each in rounds)])
        self._latest = cells[-3:].clone()
        motions = motion_of(cells, len(rounds), len(rounds[0].frames))
        evidence = torch.stack([each.evidence for each in rounds])
        sums = torch.stack([evidence, motions[:, 0].sum((1, 2))], 1).tolist()
        return [
            Sighting(each.total, motion, len(each.frames), *amounts)
            for each, motion, amounts in zip(rounds, motions, sums, strict=True)
        ]

    def _start_again(self) -> None:
        """Measure the waiting frames anew, and forget the pattern: the field was another."""
        shots, self._waiting = list(self._waiting), deque()
        height, width = self.pattern.shape
        self._pattern = FixedPattern((height, width), self._device)
        for first in range(0, len(shots), ROUND):
            part = shots[first : first + ROUND]
            frames = torch.stack([shot.pixels for shot in part])
            self._admit(part[0].number, frames, torch.stack([shot.cells for shot in part]))

    def _admit(self, first: int, frames: Tensor, cells: Tensor) -> None:
        probe, pattern = self._finder.probe, self._pattern
        if probe is None:
            shares = clipped(cells).float().mean((1, 2)).tolist()
            self._left_out.update("saturated" if share > 0.5 else "blank" for share in shares)
            return

        def work(part: slice) -> tuple[Tensor, Tensor]:
            logarithms = probe.logarithm(cells[part])
            bands = probe.band(logarithms)
            return bands, measure(probe, cells[part], logarithms, bands, pattern.estimate)

        parts = in_batches(work, len(cells), ROUND, "judge a video's frames")
        bands, measures = (x[0] if len(x) == 1 else torch.cat(x) for x in zip(*parts, strict=True))
        rows = torch.cat([measures, pattern.likeness(bands)], 1).tolist()
        qualities = [quality_of(row) for row in rows]
        noise = {i: 1 / each.structure for i, each in enumerate(qualities) if shows_tissue(each)}
        self._unlearnt += len(noise)
        # The more places the pattern rests on, the less one adds, and the more it costs.
        if noise and (not self._hurried or self._unlearnt > len(pattern) // 2):
            self._unlearnt = 0
            pattern.learn(bands, [row[measures.shape[1] :] for row in rows], noise)
        numbers = range(first, first + len(cells))
        self._waiting.extend(map(Shot, numbers, frames, cells, bands, qualities))

    def _take(self, keep: int) -> Iterator[Due]:
        usual = self._finder.usual
        while len(self._waiting) > keep:
            shot = self._waiting.popleft()
            coming = [other.quality for other in self._waiting]
            yield Due(shot, self.pattern, coming, self._waiting[0] if coming else None, usual)
