"""Turn a stream of frames into mosaics, in one pass and bounded memory."""

from collections import deque

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.mosaic.memory import Key, Memory
from pcle_torch.mosaic.pattern import FixedPattern
from pcle_torch.mosaic.probe import Probe, ProbeFinder
from pcle_torch.mosaic.quality import Judge, clipped, measure, shows_tissue
from pcle_torch.mosaic.registration import Match, Pose, polish, register, search
from pcle_torch.mosaic.settings import MosaicSettings
from pcle_torch.mosaic.stretch import Shot, Stitched, Stretch

__all__ = ["Stitched", "Stitcher"]

BATCH = 16
LOOK_AHEAD = 32  # frames seen, and learnt from, before one is placed
SMALLEST = 32  # pixels
KEY_REACH = 0.3  # of the field's diameter


class Stitcher:
    """Mosaics one video. `mask` (H,W) is the field of view, which is otherwise found.

    Every frame ends in one mosaic's `frames` or in one count of `left_out`.

    `hurried` is for frames that are flushed one by one. It learns the fixed pattern from fewer of
    them, refines poses less, and does not look for tissue that earlier mosaics showed.
    """

    def __init__(
        self,
        settings: MosaicSettings,
        device: torch.device,
        mask: Tensor | None = None,
        *,
        hurried: bool = False,
    ) -> None:
        self.left_out = {"blank": 0, "saturated": 0, "smeared": 0}
        self._limit, self._device = settings.canvas, device
        self._mask = None if mask is None else mask.to(device, torch.bool)
        self._finder = ProbeFinder(self._mask, settings.remove_fibres)
        self._pattern, self._judge = FixedPattern(), Judge()
        self._memory = Memory(self._pattern, linking=not hurried)
        self._hurried, self._unlearnt = hurried, 0
        self._format: tuple[torch.Size, torch.dtype] | None = None
        self._count = 0
        self._arrived: list[tuple[int, Tensor, Tensor]] = []
        self._waiting: deque[Shot] = deque()
        self._previous: Shot | None = None
        self._stray: Shot | None = None  # failed to register; the next frame settles its fate
        self._stretch: Stretch | None = None
        self._key: Key | None = None
        self._finished: list[Stitched] = []

    @property
    def field(self) -> Tensor | None:
        """The (H,W) field of view on the CPU, as far as it is known."""
        return None if self._finder.probe is None else self._finder.probe.mask.cpu()

    @property
    def stretch(self) -> Stretch | None:
        """The frames of the growing mosaic."""
        return self._stretch

    def push(self, pixels: Tensor) -> list[Stitched]:
        """Take an (H,W) uint8 or uint16 frame, and return the mosaics finished since."""
        self._check(pixels)
        pixels = pixels.to(self._device, copy=True)
        self._arrived.append((self._count, pixels, self._finder.add(pixels.float())))
        self._count += 1
        return self._advance(LOOK_AHEAD) if len(self._arrived) == BATCH else []

    def flush(self) -> list[Stitched]:
        """Place every frame pushed so far, and leave the mosaic open."""
        return self._advance(0)

    def finish(self) -> list[Stitched]:
        """Place every frame and close the last mosaic."""
        finished = self.flush()
        if (probe := self._finder.probe) is not None:
            if self._stray is not None:
                self._begin(probe, self._stray)
            self._close(probe)
        return finished + self._release()

    def _check(self, pixels: Tensor) -> None:
        found = f"Frame {self._count + 1} is {pixels.dtype} of shape {tuple(pixels.shape)}"
        if pixels.ndim != 2 or pixels.dtype not in (torch.uint8, torch.uint16):
            raise InputError(f"{found}. Give (H, W) grey frames of uint8 or uint16.")
        if min(pixels.shape) < SMALLEST:
            raise InputError(f"{found}. Give frames of at least {SMALLEST} pixels a side.")
        if self._mask is not None and self._mask.shape != pixels.shape:
            raise InputError(
                f"{found}, but the mask is {tuple(self._mask.shape)}. Give a mask of that shape."
            )
        self._format = self._format or (pixels.shape, pixels.dtype)
        if self._format != (pixels.shape, pixels.dtype):
            raise InputError(f"{found}, unlike those before it. Give frames of one size and depth.")

    def _release(self) -> list[Stitched]:
        finished, self._finished = self._finished, []
        return finished

    def _advance(self, keep: int) -> list[Stitched]:
        probe = self._finder.update()
        if self._arrived:
            self._admit(probe)
        while probe is not None and len(self._waiting) > keep:
            self._place_batch(probe, min(BATCH, len(self._waiting) - keep))
        return self._release()

    def _admit(self, probe: Probe | None) -> None:
        numbers, frames, reduced = zip(*self._arrived, strict=True)
        self._arrived, cells = [], torch.stack(reduced)
        if probe is None:
            for share in clipped(cells).float().mean((1, 2)).tolist():
                self.left_out["saturated" if share > 0.5 else "blank"] += 1
            return
        bands = probe.band(probe.logarithm(cells))
        qualities = measure(probe, cells, bands, self._pattern.remove(bands))
        usable = [i for i, quality in enumerate(qualities) if shows_tissue(quality)]
        self._unlearnt += len(usable)
        # The more places the pattern rests on, the less one adds, and the more it costs.
        if usable and (not self._hurried or self._unlearnt > len(self._pattern) // 2):
            self._unlearnt = 0
            self._pattern.learn(bands[usable], [1 / qualities[i].structure for i in usable])
        own = [band.clone() for band in bands]
        self._waiting.extend(map(Shot, numbers, frames, own, qualities))

    def _place_batch(self, probe: Probe, count: int) -> None:
        shots = [self._previous or self._waiting[0], *list(self._waiting)[:count]]
        bands = self._pattern.remove(torch.stack([shot.band for shot in shots]))
        for step in register(bands[:-1], bands[1:], probe.weight, 4 if self._hurried else 6):
            shot = self._waiting.popleft()
            matched = self._previous is not None and step.score > probe.chance
            travel = abs(step.pose.shift) if matched else None
            fault = self._judge.fault(shot.quality, [s.quality for s in self._waiting], travel)
            if fault is None:
                self._place(probe, shot, step)
            else:
                self.left_out[fault] += 1
            self._previous = shot

    def _place(self, probe: Probe, shot: Shot, step: Match) -> None:
        """Add a usable frame, whose `step` from the frame just before is known."""
        if (stretch := self._stretch) is None:
            self._begin(probe, shot)
            return
        match = step
        if stretch.last is not self._previous or step.score < probe.chance + 0.1:
            bands = (self._pattern.remove(s.band) for s in (stretch.last, shot))
            match = search(next(bands), next(bands), probe.weight)
            if stretch.last is self._previous and step.score > match.score - 0.05:
                match = step
        # Many more poses are tried across a gap or a turn, so chance scores higher there.
        if match.score > probe.chance + (0 if match is step else 0.05):
            if self._stray is not None:
                self.left_out["smeared"] += 1
                self._stray = None
            self._extend(probe, stretch, shot, stretch.pose.after(match.pose))
        elif self._stray is None:
            self._stray = shot
        else:
            self._begin(probe, self._stray)
            self._place(probe, shot, step)

    def _extend(self, probe: Probe, stretch: Stretch, shot: Shot, pose: Pose) -> None:
        if self._hurried and stretch.fits(probe, pose, self._limit) and len(stretch.frames) % 3:
            stretch.add(probe, shot, pose)
            return
        pose, held = self._anchor(probe, shot, pose)
        if not stretch.fits(probe, pose, self._limit):
            self._begin(probe, shot, pose)
            return
        stretch.add(probe, shot, pose)
        reach = KEY_REACH * probe.diameter
        if held and self._key and abs(pose.shift - self._key.pose.shift) < reach:
            return
        own = [key for key in self._memory.keys if key.region is stretch.region]
        nearest = min(own, key=lambda key: abs(pose.shift - key.pose.shift))
        if held and abs(pose.shift - nearest.pose.shift) < 0.7 * reach:
            self._key = nearest  # back on known ground
        else:
            self._key = Key(shot.band, pose, stretch.region)
            self._memory.add(self._key, probe)

    def _anchor(self, probe: Probe, shot: Shot, pose: Pose) -> tuple[Pose, bool]:
        """Correct a chained pose against the key frame, unless the tissue has deformed since."""
        if (key := self._key) is None:
            return pose, False
        chained = key.pose.inverse().after(pose)
        fixed, moving = self._pattern.remove(key.band), self._pattern.remove(shot.band)
        match = polish(fixed, moving, probe.weight, chained)
        if match.score < probe.chance:
            return pose, False
        turn = abs(match.pose.angle - chained.angle) * probe.diameter / 2
        agrees = abs(match.pose.shift - chained.shift) + turn < 1
        return key.pose.after(match.pose) if agrees or match.score > 0.85 else pose, True

    def _begin(self, probe: Probe, shot: Shot, pose: Pose | None = None) -> None:
        """Start a mosaic. `pose` is that of the frame in the last one, if it is known."""
        earlier = self._stretch
        if earlier is not None and pose is None and earlier.is_before_contact(shot.quality):
            self.left_out["blank"] += len(earlier.frames)
            self._memory.forget(earlier.region)
            self._stretch = None
        self._close(probe)
        self._stretch, self._stray = Stretch(probe, shot), None
        if earlier is not None and pose is not None:
            self._stretch.region.link(earlier.region, pose)
        self._key = Key(shot.band, Pose(), self._stretch.region)
        self._memory.add(self._key, probe)

    def _close(self, probe: Probe) -> None:
        if self._stretch is not None:
            self._finished.append(self._stretch.close(probe))
        self._stretch = self._key = None
