"""Find which points of two overlapping frames show the same tissue."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.deform.warps import Array, Warps, real_pairs
from pcle_torch.ops.batching import batch_size, in_batches, upload
from pcle_torch.ops.registration import PATCH, correlate_patches, patch_corners

KNOTS = 9  # along each side of a bent frame
CHANCE, SURE = 0.45, 0.65  # correlations of a patch, between which it comes to count
FAR = 0.1  # of correlation, which a match loses by lying at the end of the reach
SAMPLES = 20  # independent ones in a patch of a band-passed frame, roughly


class Matches(NamedTuple):
    """N points in each of P pairs of frames. One of no `weight` only fills its row.

    An error r, along the fixed frame's axes, costs weight·|r|² + Re(conj(skew)·r²), so that a
    match on an edge holds only across it.
    """

    pairs: Array
    """(P,2): the fixed frame and the moving one."""
    fixed: Array
    moving: Array
    weight: Array
    skew: Array
    surprise: Array
    """How far from where it was sought each match was found."""

    def cost(self, errors: Array) -> Array:
        return np.asarray(self.weight * np.abs(errors) ** 2 + (self.skew.conj() * errors**2).real)

    def errors(self, warps: Warps) -> Array:
        """(P,N): from the moving point to the fixed one, in the mosaic."""
        first, second = (warps[rows] for rows in self.pairs.T)
        return np.asarray(first.forward(self.fixed) - second.forward(self.moving))


@dataclass(frozen=True)
class Overlaps:
    """P pairs of frames, and where each point of the fixed frame is expected in the moving one.

    That is where the warps have it, once it has been turned and then shifted in the fixed frame.
    """

    pairs: Array
    turns: Array
    """(P,), of modulus 1."""
    shifts: Array
    """(P,), in the fixed frame."""
    offsets: Array
    """(P,): a further shift, in the mosaic."""

    @classmethod
    def as_placed(cls, pairs: Array) -> "Overlaps":
        return cls(pairs, np.ones(len(pairs), complex), *np.zeros((2, len(pairs)), complex))

    def __add__(self, other: "Overlaps") -> "Overlaps":
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return Overlaps(*map(np.concatenate, both))

    def expected(self, warps: Warps, points: Array) -> Array:
        """(P,N) points of the moving frames, for (N,) or (P,N) of the fixed ones."""
        first, second = (warps[rows] for rows in self.pairs.T)
        moved = self.turns[:, None] * points + self.shifts[:, None]
        return second.backward(first.forward(moved) + self.offsets[:, None])

    def knots(self, warps: Warps, shape: torch.Size) -> Tensor:
        """(P,2,KNOTS,KNOTS), which bend each moving frame of (h,w) onto its fixed one."""
        y, x = (np.linspace(1 - size, size - 1, KNOTS) / 2 for size in shape)
        return as_knots(self.expected(warps, (x + 1j * y[:, None]).ravel()), KNOTS)


def as_knots(points: Array, side: int) -> Tensor:
    """Complex (B,side²) as float32 (B,2,side,side)."""
    return torch.from_numpy(real_pairs(points)).mT.float().reshape(-1, 2, side, side)


def match(bands: Tensor, weight: Tensor, warps: Warps, overlaps: Overlaps, reach: int) -> Matches:
    """Seek patches of (K,h,w) frames up to `reach` cells from where they are expected."""
    device, count = bands.device, len(overlaps.pairs)
    pairs = upload(torch.from_numpy(overlaps.pairs).int(), device)
    knots = upload(overlaps.knots(warps, weight.shape), device)

    def work(part: slice) -> Tensor:
        return _peaks(correlate_patches(bands, weight, pairs[part], knots[part], reach))

    size = batch_size(device, 64 * weight.nbytes, on_cpu=32, most=1024)
    peaks = torch.cat(list(in_batches(work, count, size, "align frames"))).cpu().double().numpy()
    y, x = (np.array(patch_corners(size)) + (PATCH - size) / 2 for size in weight.shape)
    found, weights, skews = _summits(peaks, reach)
    order = np.argsort(weights == 0, axis=1, kind="stable")[:, : (weights > 0).sum(1).max()]
    found, weights, skews = (np.take_along_axis(own, order, 1) for own in (found, weights, skews))
    fixed = (x + 1j * y[:, None]).ravel()[order]
    moving = overlaps.expected(warps, fixed + found)
    return Matches(overlaps.pairs, fixed, moving, weights, skews, found)


def _peaks(scores: Tensor) -> Tensor:
    """(P,N,10) from (P,N,s,s): the 3×3 scores about the best shift, and its place in the s×s."""
    side = scores.shape[-1]
    axis = torch.linspace(-1, 1, side, device=scores.device).square()
    best = torch.sub(scores, axis + axis[:, None], alpha=FAR).flatten(2).argmax(2, keepdim=True)
    near = torch.arange(3, device=scores.device)
    around = best + 2 * (best // side) + (near[:, None] * (side + 2) + near).flatten()
    return torch.cat([F.pad(scores, (1,) * 4).flatten(2).gather(2, around), best], 2)


def _summits(peaks: Array, reach: int) -> tuple[Array, Array, Array]:
    """The shift at the top of each of `_peaks`, with its `weight` and `skew`."""
    nw, north, ne, west, top, east, sw, south, se, best = np.moveaxis(peaks, 2, 0)
    row, column = np.divmod(best, 2 * reach + 1)
    slope = (east - west + 1j * (south - north)) / 2
    across, down = 2 * top - east - west, 2 * top - north - south
    mean = np.maximum((across + down) / 2, 1e-6)
    skew = (across - down) / 2 + 1j * (ne + sw - nw - se) / 4
    skew *= 0.9 * mean / np.maximum(np.abs(skew), 0.9 * mean)
    part = (mean * slope - skew * slope.conj()) / (mean**2 - np.abs(skew) ** 2)
    part /= np.maximum(np.abs(part), 1)
    # A peak counts only if it was seen from all sides: not at the end of the reach or the overlap.
    whole = np.clip(peaks[..., :9].min(2) / (0.1 * CHANCE), 0, 1)
    top = np.minimum(top + (slope.conj() * part).real / 2, 1)
    trust = whole * np.clip((top - CHANCE) / (SURE - CHANCE), 0, 1)
    trust *= SAMPLES / 2 * top / (1.02 - top)
    return column - reach + 1j * (row - reach) + part, trust * mean, trust * skew
