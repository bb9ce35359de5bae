"""A stretch whose frames are kept until it ends, and then aligned all at once and painted."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pcle_torch.mosaic.arrivals import Shot
from pcle_torch.mosaic.canvas import Box, Canvas, box_of, centre_of
from pcle_torch.mosaic.chain import Move
from pcle_torch.mosaic.deform.adjust import Adjustment
from pcle_torch.mosaic.deform.align import RECENT, align
from pcle_torch.mosaic.deform.evidence import Evidence
from pcle_torch.mosaic.deform.patches import as_knots
from pcle_torch.mosaic.deform.scan import Scan
from pcle_torch.mosaic.deform.warps import Array, Warps
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.stretch import Closed, Stretch
from pcle_torch.ops.batching import upload
from pcle_torch.ops.poses import Pose

MOST_FRAMES, MOST_BYTES = 256, 2**27  # that are kept; a new mosaic starts there
ROOM = 0.98  # of the canvas, which the rigid path may fill
KNOTS = 25  # along each side of a painted frame


@dataclass
class Scanner:
    """What the mosaics of one recording have shown of its scan."""

    evidence: Evidence = field(default_factory=Evidence)


class DeformableStretch(Stretch):
    """Its `canvas` is a rigid preview, which costs nothing until it is looked at."""

    STRIDE = 0.05  # the tissue deforms less between close frames, and a smooth warp can follow it

    def __init__(self, probe: Probe, move: Move, scanner: Scanner) -> None:
        self._scanner, self._pattern = scanner, move.pattern
        self._kept: list[Shot] = []
        self._steps: list[list[float]] = []
        super().__init__(probe, move)

    def fits(self, probe: Probe, pose: Pose, limit: int) -> bool:
        most = min(MOST_FRAMES, max(RECENT, MOST_BYTES // self.last.pixels.nbytes))
        return len(self._kept) < most and super().fits(probe, pose, int(ROOM * limit))

    def add(self, probe: Probe, move: Move, pose: Pose) -> None:
        self._steps.append((move.step or Pose()).row)
        self._pattern = move.pattern
        super().add(probe, move, pose)

    def _gap(self, pose: Pose) -> float:
        """Known ground is kept again, since two visits show how far the path has drifted."""
        return min(abs(pose.shift - painted.shift) for painted in self._painted[-RECENT:])

    def _paint(self, probe: Probe, shot: Shot, pose: Pose) -> None:
        # Copies, since a frame is a view of its whole round.
        self._kept.append(shot._replace(pixels=shot.pixels.clone(), band=shot.band.clone()))
        self._painted.append(pose)
        self.canvas.note(probe, self._kept[-1].pixels, pose)

    def _finish(self, probe: Probe) -> Closed:
        if len(self._kept) < 2:
            return super()._finish(probe)
        poses = np.array([pose.row for pose in self._poses])
        shifts, angles = poses[:, 0] + 1j * poses[:, 1], poses[:, 2]
        rows = np.searchsorted(self.frames, [shot.number for shot in self._kept])
        rigid = Warps.rigid(shifts[rows], angles[rows], np.abs(probe.outline).max() / probe.cell)
        height, width = probe.weight.shape
        scan = Scan(np.array(self.frames, float), np.array(self._steps), rows, (height, width))
        bands = torch.stack([shot.band for shot in self._kept]).sub_(self._pattern)
        fit, residual = align(bands, probe, rigid, scan, self._scanner.evidence)
        residual = None if residual is None else residual * probe.cell
        if fit is None:
            return super()._finish(probe)._replace(residual=residual)
        self._scanner.evidence = fit.evidence
        placed = _placed(shifts, angles, rows, scan, fit)
        self.region.moves = [(self._poses[row], placed[row]) for row in rows]
        closed = self._closed(probe, _painted(probe, [s.pixels for s in self._kept], fit.warps))
        return closed._replace(poses=placed, residual=residual, shear=fit.evidence.shear())


def _placed(shifts: Array, angles: Array, rows: Array, scan: Scan, fit: Adjustment) -> list[Pose]:
    """Every frame's final pose, from its rigid one in the nearest of the recent painted frames."""
    order = np.argsort(rows)
    after = np.searchsorted(rows[order], np.arange(len(shifts)))
    choices = order[(after[:, None] + np.arange(-RECENT, 1)[::-1]).clip(0, len(rows) - 1)]
    nearest = np.abs(shifts[rows[choices]] - shifts[:, None]).argmin(1)
    homes = choices[np.arange(len(shifts)), nearest]
    warps, home = fit.warps[homes], rows[homes]
    centres = warps.forward(((shifts - shifts[home]) * np.exp(-1j * angles[home]))[:, None])[:, 0]
    angles = angles - scan.false_turns(fit.evidence.shear(), scan.motion(fit.evidence.shear())[0])
    return list(map(Pose, centres.tolist(), (warps.angles + angles - angles[home]).tolist()))


def _painted(probe: Probe, frames: list[Tensor], warps: Warps) -> Canvas:
    origin, cell = centre_of(probe, Pose()), probe.cell
    boxes = [box_of(each) for each in warps.forward(_rim(probe) / cell) * cell + origin]
    left, top, right, bottom = np.array(boxes).T
    x, y = np.linspace(left, right - 1, KNOTS).T, np.linspace(top, bottom - 1, KNOTS).T
    places = (x[:, None] + 1j * y[:, :, None]).reshape(len(boxes), -1)
    knots = upload(as_knots(warps.backward((places - origin) / cell) * cell, KNOTS), probe.device)
    whole = Box(*map(int, (left.min(), top.min(), right.max(), bottom.max())))
    canvas = Canvas(whole, probe.device, frames[0].dtype)
    canvas.paint_bent(probe, frames, knots, boxes)
    return canvas


def _rim(probe: Probe) -> Array:
    """The field's outline, with its first and last rows, which may be long and come to bulge."""
    lefts, rights = probe.outline.reshape(2, -1)
    return np.concatenate([lefts, rights, *np.linspace(lefts[[0, -1]], rights[[0, -1]], 32)])
