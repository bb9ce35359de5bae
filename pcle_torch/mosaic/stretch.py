"""One stable stretch of a video, from its first frame to its finished mosaic."""

import math
from typing import NamedTuple

from torch import Tensor

from pcle_torch.mosaic.arrivals import Shot
from pcle_torch.mosaic.canvas import Canvas, centre_of, footprint, to_pixels
from pcle_torch.mosaic.chain import Move
from pcle_torch.mosaic.deform.scan import Shear
from pcle_torch.mosaic.image import Mosaic, bounding_box, cut_out
from pcle_torch.mosaic.memory import Region
from pcle_torch.mosaic.pattern import smooth
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.quality import Quality, is_dark
from pcle_torch.ops.poses import Pose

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
    residual: float | None = None
    """The median distance in pixels between matching patches of neighbouring painted frames."""
    shear: Shear | None = None
    """That which was undone, or None if the mosaic is rigid."""


class Stretch:
    """Frames with their poses in the first one. Only those that add tissue are painted."""

    STRIDE = 0.15  # of the field's diameter: a frame nearer than this to a painted one adds little

    def __init__(self, probe: Probe, move: Move) -> None:
        self.region, shot = Region(), move.shot
        self.last, self.pose = shot, Pose()
        self._brightest = shot.quality
        self.frames, self._poses = [shot.number], [self.pose]
        self._box = self.view = footprint(probe, self.pose)
        """Where the last frame lies on the canvas, whether or not it was painted."""
        self.canvas = Canvas(self._box, probe.device, shot.pixels.dtype)
        self._painted: list[Pose] = []
        self._paint(probe, shot, self.pose)
        self._furthest: tuple[float, Shot, Pose] | None = None
        self._candidates, self._every = [shot.pixels.clone()], 1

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

    def add(self, probe: Probe, move: Move, pose: Pose) -> None:
        shot = move.shot
        if len(self.frames) % self._every == 0:
            self._candidates.append(shot.pixels.clone())
            if len(self._candidates) > CANDIDATES:
                self._candidates, self._every = self._candidates[::2], 2 * self._every
        self.last, self.pose = shot, pose
        self._brightest = max(self._brightest, shot.quality)
        self.frames.append(shot.number)
        self._poses.append(pose)
        self.view = footprint(probe, pose)
        self._box = self._box.union(self.view)

        stride, gap = self.STRIDE * probe.diameter, self._gap(pose)
        if gap > stride:
            self._paint(probe, shot, pose)
            self._furthest = None
        elif gap > (self._furthest[0] if self._furthest else 1):
            self._furthest = gap, shot, pose
        elif self._furthest and self._furthest[0] > stride / 2 > 2 * gap:
            self._paint(probe, *self._furthest[1:])  # the probe has turned back
            self._furthest = None

    def close(self, probe: Probe) -> "Closed":
        if self._furthest:
            self._paint(probe, *self._furthest[1:])
        return self._finish(probe)

    def _finish(self, probe: Probe) -> "Closed":
        return self._closed(probe, self.canvas)

    def _closed(self, probe: Probe, canvas: Canvas) -> "Closed":
        box, middle = canvas.box, self._candidates[len(self._candidates) // 2]
        corner, picture = complex(box.left, box.top), canvas.part(box)
        return Closed(picture, corner, probe, self.region, self.frames, self._poses, middle)

    def _gap(self, pose: Pose) -> float:
        """From a frame to the nearest painted one, in cells."""
        return min(abs(pose.shift - painted.shift) for painted in self._painted)

    def _paint(self, probe: Probe, shot: Shot, pose: Pose) -> None:
        self.canvas.paint(probe, shot.pixels, pose)
        self._painted.append(pose)


class Closed(NamedTuple):
    """A finished stretch, whose picture is still on the device."""

    picture: Mosaic
    corner: complex
    """The picture's first pixel, in those of the first frame."""
    probe: Probe
    region: Region
    frames: list[int]
    poses: list[Pose]
    middle: Tensor
    residual: float | None = None
    shear: Shear | None = None

    def stitched(self, picture: Mosaic) -> Stitched:
        """The result, given the picture on the CPU. The region must have all its links."""
        probe, middle, (rows, columns) = self.probe, self.middle, bounding_box(picture.mask)
        mosaic, corner = cut_out(*picture), self.corner + complex(columns.start, rows.start)
        centres = [centre_of(probe, pose) - corner for pose in self.poses]
        if probe.spacing is not None:
            middle = to_pixels(smooth(middle.float(), probe.mask, probe.spacing / 2), middle.dtype)
        return Stitched(
            mosaic,
            self.frames,
            [(centre.real, centre.imag) for centre in centres],
            [math.degrees(pose.angle) for pose in self.poses],
            cut_out(middle, probe.mask),
            self.region.close(mosaic.mask, corner - centre_of(probe, Pose()), probe.cell),
            self.residual,
            self.shear,
        )
