"""One stable stretch of a video, from its first frame to its finished mosaic."""

import math
from typing import NamedTuple

from torch import Tensor

from pcle_torch.mosaic.canvas import Canvas, centre_of, footprint, to_pixels
from pcle_torch.mosaic.image import Mosaic, cut_out
from pcle_torch.mosaic.memory import Region
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.quality import Quality, is_dark
from pcle_torch.mosaic.registration import Pose

STRIDE = 0.15  # of the field's diameter: a frame nearer than this to a painted one adds little
CANDIDATES = 16  # frames kept, evenly spaced, to take the middle one from


class Stitched(NamedTuple):
    """A finished mosaic, on the CPU."""

    mosaic: Mosaic
    frames: list[int]
    """Positions in the order pushed, from 0."""
    centres: list[tuple[float, float]]
    """The (x, y) of each frame's image centre, in the mosaic's pixels."""
    angles: list[float]
    """Degrees by which each frame is turned clockwise on screen to lie in the mosaic."""
    key_frame: Mosaic
    """One field of view from the middle of the stretch."""
    fresh: Tensor | None
    """(H,W) bool: the part of the mask that no earlier mosaic showed. None means all of it."""


class Shot(NamedTuple):
    """A frame with its band-passed cells."""

    number: int
    pixels: Tensor
    band: Tensor
    quality: Quality


class Stretch:
    """Frames with their poses in the first one. Only those that add tissue are painted."""

    def __init__(self, probe: Probe, shot: Shot) -> None:
        self.region = Region()
        self.last, self.pose = shot, Pose()
        self._brightest = shot.quality
        self.frames, self._poses = [shot.number], [self.pose]
        self._box = footprint(probe, self.pose)
        self.canvas = Canvas(self._box, shot.pixels.device, shot.pixels.dtype)
        self._painted: list[Pose] = []
        self._paint(probe, shot, self.pose)
        self._furthest: tuple[float, Shot, Pose] | None = None
        self._candidates, self._every = [shot.pixels], 1

    @property
    def paintings(self) -> int:
        """Rises whenever the canvas changes."""
        return len(self._painted)

    def is_before_contact(self, later: Quality) -> bool:
        """Whether this is one place, and so dark beside a later frame that it holds no tissue."""
        return len(self._painted) == 1 and is_dark(self._brightest, [later])

    def fits(self, probe: Probe, pose: Pose, limit: int) -> bool:
        """Whether a frame stays within the limit, which is at least 1.1 fields of view."""
        least = int(1.1 * footprint(probe, Pose()).side)
        return self._box.union(footprint(probe, pose)).side <= max(limit, least)

    def add(self, probe: Probe, shot: Shot, pose: Pose) -> None:
        if len(self.frames) % self._every == 0:
            self._candidates.append(shot.pixels)
            if len(self._candidates) > CANDIDATES:
                self._candidates, self._every = self._candidates[::2], 2 * self._every
        self.last, self.pose = shot, pose
        self._brightest = max(self._brightest, shot.quality)
        self.frames.append(shot.number)
        self._poses.append(pose)
        self._box = self._box.union(footprint(probe, pose))

        stride = STRIDE * probe.diameter
        gap = min(abs(pose.shift - painted.shift) for painted in self._painted)
        if gap > stride:
            self._paint(probe, shot, pose)
            self._furthest = None
        elif gap > (self._furthest[0] if self._furthest else 1):
            self._furthest = gap, shot, pose
        elif self._furthest and self._furthest[0] > stride / 2 > 2 * gap:
            self._paint(probe, *self._furthest[1:])  # the probe has turned back
            self._furthest = None

    def close(self, probe: Probe) -> Stitched:
        if self._furthest:
            self._paint(probe, *self._furthest[1:])
        mosaic, corner = self.canvas.picture()
        centres = [centre_of(probe, pose) - corner for pose in self._poses]
        middle = self._candidates[len(self._candidates) // 2]
        return Stitched(
            mosaic,
            self.frames,
            [(centre.real, centre.imag) for centre in centres],
            [math.degrees(pose.angle) for pose in self._poses],
            cut_out(to_pixels(probe.clean(middle), middle.dtype).cpu(), probe.mask.cpu()),
            self.region.close(mosaic.mask, corner - centre_of(probe, Pose()), probe.cell),
        )

    def _paint(self, probe: Probe, shot: Shot, pose: Pose) -> None:
        self.canvas.paint(probe, shot.pixels, pose)
        self._painted.append(pose)
