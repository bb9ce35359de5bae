"""Fit all frames' warps to the matches at once.

Matches fix only how frames lie in each other: they fit any warp of the whole mosaic equally well.
What holds it to the tissue is the prior, that each frame is a turn, the scan's shear at the probe's
velocity, and a deformation that is as small as the matches allow.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from pcle_torch.mosaic.deform.evidence import Evidence, weigh
from pcle_torch.mosaic.deform.patches import Matches
from pcle_torch.mosaic.deform.scan import Scan
from pcle_torch.mosaic.deform.warps import (
    POWERS,
    TERMS,
    Array,
    Warps,
    from_pairs,
    real_pairs,
    terms,
)

SIZE = 2 * TERMS  # the unknowns of a frame
DEGREES = np.array([sum(powers) for powers in POWERS])
SHARES = np.array([math.comb(sum(powers), powers[0]) for powers in POWERS])
"""Of each term in its degree's variance, so that no direction is preferred."""
LOOSE = 0.04  # of the radius: the linear deformation first allowed, which halves with each degree
TIGHT = 3e-4  # of the radius: the least that is allowed
GAIN = 1.0
MOST = 2.0
OUTLIER = 2.0  # times the usual error, at which a match counts half
PEERS = 6.0  # the terms' worth of say that the other frames have in one frame's variance


class Adjustment:
    """Gauss-Newton steps on the `warps` of a scan's painted frames.

    `known` is what the recording's earlier mosaics said of the shear, and `evidence` includes it.
    """

    def __init__(self, warps: Warps, scan: Scan, known: Evidence) -> None:
        self.warps, self.evidence, self._scan, self._known = warps, known, scan, known
        loose = (LOOSE * warps.radius / 2.0 ** (DEGREES[1:] - 1)) ** 2 * SHARES[1:]
        self._variances = np.tile(loose, (len(scan.rows), 1))
        self._most = MOST**2 * loose

    def step(self, matches: Matches, links: Matches, *, fresh: bool) -> None:
        """`fresh` matches are judged by their surprise, as the warps have not yet met them.

        `links` tie all frames together, and are never outliers.
        """
        turns = np.exp(-1j * self.warps.angles[matches.pairs[:, :1]])
        costs = matches.cost(matches.surprise if fresh else matches.errors(self.warps) * turns)
        live = costs[matches.weight > 0]
        usual = max(float(np.median(live)), 1.0) if len(live) else 1.0
        trust = 1 / (1 + costs / (OUTLIER**2 * usual))
        trusted = matches._replace(weight=matches.weight * trust, skew=matches.skew * trust)
        self.evidence = self._known + weigh(trusted, self.warps, self._scan, self.evidence.shear())
        self._solve([trusted, links])

    def tighten(self) -> None:
        """Allow each frame about the deformation that it and the others have shown.

        What the matches do not bear out shrinks at each call, so that plain tissue becomes rigid.
        """
        turned = self.warps.coefficients * np.exp(-1j * self.warps.angles)[:, None]
        powers = np.abs(turned - self._maps())[:, 1:] ** 2
        usual = np.minimum(GAIN * powers.mean(0), self._most) + (TIGHT * self.warps.radius) ** 2
        own = GAIN * (powers / usual).mean(1, keepdims=True)
        self._variances = usual * (PEERS + (TERMS - 1) * own) / (PEERS + TERMS - 1)

    def _maps(self) -> Array:
        return self._scan.maps(self.evidence.shear(), self.warps.radius)

    def _solve(self, matches: Sequence[Matches]) -> None:
        warps, maps = self.warps, self._maps()
        turns, count = np.exp(1j * warps.angles)[:, None], len(maps)
        precisions = np.zeros((count, TERMS))
        precisions[:, 1:] = 1 / self._variances
        # A frame may turn freely. The first may neither turn nor move, which fixes the mosaic.
        prior = np.repeat(precisions, 2, 1)[:, :, None] * np.eye(SIZE)
        turning = _flat(1j * turns * maps)[:, :, None]
        pull = prior @ turning
        prior[1:] -= (pull @ pull.mT / (turning.mT @ pull))[1:]
        prior[0, :2, :2] = np.eye(2)
        side = (prior @ _flat(turns * maps - warps.coefficients)[:, :, None])[:, :, 0]

        blocks, slopes = zip(*(_normal_equations(each, warps) for each in matches), strict=True)
        pairs = np.concatenate([each.pairs for each in matches])
        np.subtract.at(side, pairs, np.concatenate(slopes).reshape(-1, 2, SIZE))
        change = _solve_blocks(prior, pairs, np.concatenate(blocks), side)
        coefficients = warps.coefficients + from_pairs(change.reshape(count, TERMS, 2))
        fit = (precisions * coefficients * (turns * maps).conj()).sum(1)
        angles = warps.angles + np.angle(fit)
        upright = (coefficients - coefficients[0, 0] * (DEGREES == 0)) * np.exp(-1j * angles[0])
        self.warps = replace(warps, coefficients=upright, angles=angles - angles[0]).unfolded()


def _flat(coefficients: Array) -> Array:
    return real_pairs(coefficients).reshape(len(coefficients), -1)


def _normal_equations(matches: Matches, warps: Warps) -> tuple[Array, Array]:
    """The curvature (P,2·SIZE,2·SIZE) and slope (P,2·SIZE) of each pair's cost in its two warps."""
    errors, (first, second) = matches.errors(warps), matches.pairs.T
    # Both warps are varied at one place of the mosaic. Otherwise shrinking it would lower the cost.
    moving = matches.moving + warps[second].unstretch(errors)
    basis = np.concatenate([terms(matches.fixed, warps.radius), -terms(moving, warps.radius)], 2)
    weight, skew = matches.weight, matches.skew * np.exp(2j * warps.angles[first, None])
    blocks = np.empty((len(basis), 2 * TERMS, 2, 2 * TERMS, 2))
    for a, b, part in ((0, 0, weight + skew.real), (0, 1, skew.imag), (1, 1, weight - skew.real)):
        blocks[:, :, a, :, b] = blocks[:, :, b, :, a] = (basis * part[:, :, None]).mT @ basis
    gradients = basis.mT @ real_pairs(weight * errors + skew * errors.conj())
    return blocks.reshape(-1, 2 * SIZE, 2 * SIZE), gradients.reshape(-1, 2 * SIZE)


def _solve_blocks(own: Array, pairs: Array, blocks: Array, side: Array) -> Array:
    """Solve for a (K,SIZE) side, with the matrix of (K,SIZE,SIZE) blocks plus those of pairs.

    The frames are ordered so that those of a pair are close, and only that band is stored.
    """
    count = len(own)
    graph = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    order = reverse_cuthill_mckee(graph)
    places = np.argsort(order)[pairs]
    width = SIZE * (int(np.ptp(places, axis=1).max()) + 1)
    # Row i holds the matrix from the diagonal block of i on, and room to be skewed below.
    rows = np.zeros((count, SIZE, width + SIZE))
    rows[:, :, :SIZE] = own[order]
    for (a, b), block in zip(places.tolist(), blocks, strict=True):
        rows[a, :, :SIZE] += block[:SIZE, :SIZE]
        rows[b, :, :SIZE] += block[SIZE:, SIZE:]
        start = abs(a - b) * SIZE
        across = block[:SIZE, SIZE:] if a < b else block[SIZE:, :SIZE]
        rows[min(a, b), :, start : start + SIZE] += across
    band = np.stack([rows[:, row, row : row + width] for row in range(SIZE)], 1)
    flat = side[order].ravel()
    solved = linalg.solveh_banded(
        band.reshape(-1, width).T, flat, overwrite_ab=True, lower=True, check_finite=False
    )
    return np.asarray(solved.reshape(side.shape)[np.argsort(order)])
