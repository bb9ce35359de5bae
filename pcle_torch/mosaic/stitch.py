"""Turn a stream of frames into mosaics, in one pass and bounded memory."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from pcle_torch.advice import Advice
from pcle_torch.errors import InputError
from pcle_torch.mosaic.arrivals import Arrivals
from pcle_torch.mosaic.canvas import download
from pcle_torch.mosaic.chain import Chain, Move
from pcle_torch.mosaic.deform.stretch import DeformableStretch, Scanner
from pcle_torch.mosaic.field import Field
from pcle_torch.mosaic.memory import Key, Memory
from pcle_torch.mosaic.probe import Probe, ProbeFinder
from pcle_torch.mosaic.stretch import Closed, Stitched, Stretch
from pcle_torch.ops.batching import batch_size, in_batches, upload
from pcle_torch.ops.poses import Pose
from pcle_torch.ops.precision import full_precision
from pcle_torch.ops.registration import ANCHOR, BEGIN, CHAIN, KEYS, follow
from pcle_torch.settings.groups import MosaicSettings

__all__ = ["Stitched", "Stitcher"]

SMALLEST = 32  # pixels


class Stitcher:
    """Mosaics one video. `mask` (H,W) is the field of view, which is otherwise found.

    Every frame ends in one mosaic's `frames` or in one count of `left_out`.

    `hurried` is for frames that are flushed one by one. It learns the fixed pattern from fewer of
    them, refines poses less, keeps them rigid, and does not look for tissue that earlier mosaics
    showed.
    """

    def __init__(
        self,
        settings: MosaicSettings,
        device: torch.device,
        mask: Tensor | None = None,
        *,
        hurried: bool = False,
    ) -> None:
        self._left_out = Counter(blank=0, saturated=0, smeared=0)
        self._limit, self._device, self._hurried = settings.canvas, device, hurried
        self._mask = None if mask is None else mask.to("cpu", torch.bool)
        self._finder = ProbeFinder(self._mask, settings.remove_fibres)
        self._scanner = None if hurried or settings.motion == "rigid" else Scanner()
        self._arrivals: Arrivals | None = None
        self._chain = Chain(self._left_out, 4 if hurried else 6, rigid=settings.motion == "rigid")
        self._memory = Memory()
        self._format: tuple[torch.Size, torch.dtype] | None = None
        self._count = 0
        self._stretch: Stretch | None = None
        self._keys: deque[Key] = deque(maxlen=KEYS)  # of the growing mosaic
        self._key: Key | None = None
        self._later: list[Callable[[], None] | Closed] = []
        """What the memory is to be told, in order, once a whole batch is placed."""

    @property
    def left_out(self) -> dict[str, int]:
        return dict(self._left_out)

    @property
    def field(self) -> Tensor | None:
        """The (H,W) field of view on the CPU, as far as it is known."""
        return None if self._finder.probe is None else self._finder.probe.mask

    @property
    def found(self) -> Field | None:
        """The latest finding of the field, with any doubt about it. None if it was given."""
        return self._finder.found

    @property
    def stretch(self) -> Stretch | None:
        """The frames of the growing mosaic."""
        return self._stretch

    def push(self, pixels: Tensor) -> list[Stitched]:
        """Take an (H,W) uint8 or uint16 frame, and return the mosaics finished since."""
        self._check(pixels)
        self._count += 1
        self._arrivals = self._arrivals or Arrivals(
            pixels, self._device, self._finder, self._left_out, self._hurried
        )
        self._arrivals.add(pixels)
        return self._advance() if self._arrivals.is_full else []

    def flush(self) -> list[Stitched]:
        """Place every frame pushed so far, and leave the mosaic open."""
        return self._advance(everything=True)

    def finish(self) -> list[Stitched]:
        """Place every frame and close the last mosaic."""
        return self._advance(everything=True, close=True)

    def _check(self, pixels: Tensor) -> None:
        found = f"Frame {self._count + 1} is {pixels.dtype} of shape {tuple(pixels.shape)}"
        if pixels.ndim != 2 or pixels.dtype not in (torch.uint8, torch.uint16):
            raise InputError(f"{found}. Give (H, W) grey frames of uint8 or uint16.")
        if min(pixels.shape) < SMALLEST:
            height, width = pixels.shape
            raise InputError(
                f"Frame {self._count + 1} is only {width}×{height} pixels. "
                f"Give frames of at least {SMALLEST} pixels a side."
            )
        if self._mask is not None and self._mask.shape != pixels.shape:
            raise InputError(
                f"{found}, but the mask is {tuple(self._mask.shape)}. Give a mask of that shape."
            )
        self._format = self._format or (pixels.shape, pixels.dtype)
        if self._format != (pixels.shape, pixels.dtype):
            raise InputError(f"{found}, unlike those before it. Give frames of one size and depth.")

    @full_precision()
    def _advance(self, everything: bool = False, close: bool = False) -> list[Stitched]:
        if (arrivals := self._arrivals) is None:
            return []
        try:
            for probe, due in arrivals.release(everything):
                self._place(probe, list(self._chain.link(probe, due)))
            if close and (last := self._finder.probe):
                self._place(last, self._chain.cut(arrivals.pattern))
                self._close(last)
            return self._settle()
        except torch.OutOfMemoryError:  # batches halve themselves, but a canvas cannot
            raise InputError(
                f"The device has too little free memory to make mosaics. {Advice.FREE_MEMORY}"
            ) from None

    def _place(self, probe: Probe, moves: list[Move]) -> None:
        while moves:
            done = 0
            for move, pose, key in self._follow(probe, moves):
                done, stretch = done + 1, self._stretch
                if move.step is None or stretch is None:
                    self._begin(probe, move)
                elif not stretch.fits(probe, pose, self._limit):
                    self._begin(probe, move, pose)
                    break  # the later poses rest on the old mosaic's key frames
                else:
                    stretch.add(probe, move, pose)
                    self._key = key or self._add_key(probe, move, pose, stretch)
            moves = moves[done:]

    def _follow(self, probe: Probe, moves: list[Move]) -> Iterator[tuple[Move, Pose, Key | None]]:
        """The first moves with their poses, and their key frames unless they become one."""
        keys, stretch = list(self._keys), self._stretch
        known = [*(key.pose.row for key in keys), (stretch.pose if stretch else Pose()).row]
        steps, length = [], len(stretch.frames) if stretch else 0
        for move in moves:
            action = BEGIN if not move.step else CHAIN if self._hurried and length % 3 else ANCHOR
            steps.append([*(move.step or Pose()).row, action])
            length = length + 1 if move.step else 1

        def work(part: slice) -> Tensor:
            bands = torch.stack([*(k.band for k in keys), *(m.shot.band for m in moves[part])])
            poses, chosen = follow(
                bands,
                torch.stack([move.pattern for move in moves[part]]),
                probe.weight,
                upload(torch.tensor(known), self._device),
                upload(torch.tensor(steps[part]), self._device),
                keys.index(self._key) if self._key else 0,
                probe.diameter,
                probe.chance,
            )
            return torch.cat([poses, chosen[:, None]], 1)

        size = batch_size(self._device, 2 * probe.weight.nbytes, on_cpu=64, most=len(moves))
        rows = next(in_batches(work, len(moves), size, "register frames")).tolist()
        by_row: dict[int, Key | None] = dict(enumerate(keys))
        for move, row in zip(moves, rows, strict=False):
            yield move, Pose.of(row), by_row.get(int(row[-1]))
            by_row[int(row[-1])] = self._key

    def _begin(self, probe: Probe, move: Move, pose: Pose | None = None) -> None:
        """Start a mosaic. `pose` is that of the frame in the last one, if it is known."""
        earlier = self._stretch
        if earlier is not None and pose is None and earlier.is_before_contact(move.shot.quality):
            self._left_out["blank"] += len(earlier.frames)
            self._later.append(partial(self._memory.forget, earlier.region))
            self._stretch = None
        self._close(probe)
        scanner = self._scanner
        stretch = DeformableStretch(probe, move, scanner) if scanner else Stretch(probe, move)
        self._stretch = stretch
        if earlier is not None and pose is not None and not self._hurried:
            self._later.append(partial(stretch.region.link, earlier.region, pose))
        self._key = self._add_key(probe, move, Pose(), stretch)

    def _add_key(self, probe: Probe, move: Move, pose: Pose, stretch: Stretch) -> Key:
        self._keys.append(key := Key(move.shot.band.clone(), pose, stretch.region))
        if not self._hurried:
            self._memory.expect(key, move.pattern, probe)
            self._later.append(partial(self._memory.add, key))
        return key

    def _close(self, probe: Probe) -> None:
        if self._stretch is not None:
            self._later.append(self._stretch.close(probe))
        self._stretch = self._key = None
        self._keys.clear()

    def _settle(self) -> list[Stitched]:
        later, self._later, finished = self._later, [], []
        pictures = iter(download([each.picture for each in later if isinstance(each, Closed)]))
        for each in later:
            if isinstance(each, Closed):
                finished.append(each.stitched(next(pictures)))
            else:
                each()
        return finished
