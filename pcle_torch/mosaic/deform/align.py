"""From a rigid path to every frame's warp: match neighbours, fit, close loops, and fit again."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcle_torch.mosaic.deform.adjust import Adjustment
from pcle_torch.mosaic.deform.evidence import Evidence
from pcle_torch.mosaic.deform.patches import Matches, Overlaps, match
from pcle_torch.mosaic.deform.scan import Scan
from pcle_torch.mosaic.deform.warps import Array, Warps
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.registration import Pair, register
from pcle_torch.ops.batching import batch_size, in_batches, upload
from pcle_torch.ops.poses import knot_grid, sample
from pcle_torch.ops.registration import PATCH

RECENT = 8  # painted frames, between which the rigid path has not drifted far
NEIGHBOURS = 2  # recent frames that each is matched with
NEAR = 0.55  # of the field's diameter: frames further apart share too little
REACHES = (6, 3, 2)  # in cells, for each round of matching
STEPS = 2  # of fitting, in each round
LINK_ERROR = 3.0  # in cells, of the rigid path between neighbours
SAME_TISSUE = 0.15  # of correlation above chance, at which the path is taken to cross itself
HARMLESS = 0.1  # in cells: so much may neighbours lose, since loops are closed at their cost
DRIFT = 0.05  # of the way between two visits, by which the second may be out of place


class Alignment(NamedTuple):
    fit: Adjustment | None
    """None if the frames are to stay rigid: no patch matches, or bending them made it worse."""
    residual: float | None
    """The median distance in cells between matching patches of neighbouring frames."""


def align(bands: Tensor, probe: Probe, rigid: Warps, scan: Scan, known: Evidence) -> Alignment:
    """Align (K,h,w) frames, at least two, which are a scan's painted ones and start at `rigid`."""
    if min(probe.weight.shape) < PATCH:
        return Alignment(None, None)
    fit = Adjustment(rigid, scan, known)
    pairs, closest = neighbours(rigid.centres, probe.diameter)
    links, overlaps = _links(rigid, pairs[closest]), Overlaps.as_placed(pairs)

    def residual(warps: Warps) -> float | None:
        """From matches that are sought afresh, and so were not fitted."""
        found = match(bands, probe.weight, warps, Overlaps.as_placed(pairs[closest]), REACHES[0])
        distances = np.abs(found.surprise[found.weight > 0])
        return float(np.median(distances)) if len(distances) else None

    def improve(overlaps: Overlaps, reach: int) -> None:
        matches = match(bands, probe.weight, fit.warps, overlaps, reach)
        for step in range(STEPS):
            fit.step(matches, links, fresh=step == 0)
            if step or reach < REACHES[0]:
                fit.tighten()

    if (before := residual(rigid)) is None:
        return Alignment(None, None)
    for reach in REACHES[:-1]:
        improve(overlaps, reach)
    if loops := _loops(bands, probe, fit.warps):
        improve(overlaps + loops, REACHES[-2])
        overlaps += Overlaps.as_placed(loops.pairs)
    improve(overlaps, REACHES[-1])
    if (after := residual(fit.warps)) is None or after > before + HARMLESS:
        return Alignment(None, before)
    return Alignment(fit, after)


def neighbours(centres: Array, diameter: float) -> tuple[Array, Array]:
    """Pairs (P,2) of each frame with its nearest recent ones, and (P,) which are the nearest."""
    pairs, closest = [], []
    for frame in range(1, len(centres)):
        first = max(0, frame - RECENT)
        gaps = np.abs(centres[first:frame] - centres[frame])
        for rank, other in enumerate(np.argsort(gaps)[:NEIGHBOURS]):
            if rank == 0 or gaps[other] < NEAR * diameter:
                pairs.append((first + other, frame))
                closest.append(rank == 0)
    return np.array(pairs), np.array(closest)


def _links(rigid: Warps, pairs: Array) -> Matches:
    """The rigid path as weak matches, which hold frames together where no patch does."""
    first, second = (rigid[rows] for rows in pairs.T)
    middles = (first.centres + second.centres)[:, None] / 2
    places = middles + rigid.radius / 2 * np.array([1, 1j, -1, -1j])
    weight, none = np.full(places.shape, LINK_ERROR**-2), np.zeros_like(places)
    return Matches(pairs, first.backward(places), second.backward(places), weight, none, none)


def _loops(bands: Tensor, probe: Probe, warps: Warps) -> Overlaps | None:
    """Frames on the tissue of much earlier ones, found by registering them whole."""
    centres, found = warps.centres, []
    for frame in range(RECENT + 1, len(centres)):
        gaps = np.abs(centres[: frame - RECENT] - centres[frame])
        if gaps.min() < NEAR * probe.diameter:
            found.append((gaps.argmin(), frame))
    if not found:
        return None
    pairs, device, shape = np.array(found), bands.device, probe.weight.shape
    first, second = pairs.T
    offsets = centres[second] - centres[first]
    # Each later frame is given the shape of the earlier, so that the two differ by a pose alone.
    centred = Overlaps(pairs, np.ones(len(pairs)), np.zeros(len(pairs)), offsets)
    knots = upload(centred.knots(warps, shape), device)
    rows, nothing = upload(torch.from_numpy(second), device), torch.zeros_like(probe.weight)

    def work(part: slice) -> list[list[float]]:
        later = bands.index_select(0, rows[part])[:, None] * probe.weight
        bent = sample(later, knot_grid(knots[part], shape, shape))[:, 0]
        both = [Pair(bands[row], own, nothing) for row, own in zip(first[part], bent, strict=True)]
        return [[*each.pose.row, each.score] for each in register(both, probe.weight)]

    size = batch_size(device, 64 * nothing.nbytes, on_cpu=32, most=1024)
    x, y, angles, scores = np.concatenate(
        list(in_batches(work, len(pairs), size, "align frames"))
    ).T
    shifts, turns = x + 1j * y, np.exp(-1j * angles)
    drift = np.abs(warps[first].forward(shifts[:, None])[:, 0] - centres[second])
    way = np.r_[0, np.abs(np.diff(centres)).cumsum()]
    allowed = 0.1 * probe.diameter + DRIFT * (way[second] - way[first])
    sure = (scores > probe.chance + SAME_TISSUE) & (drift < allowed)
    loops = pairs, turns, -turns * shifts, offsets
    return Overlaps(*(each[sure] for each in loops)) if sure.any() else None
