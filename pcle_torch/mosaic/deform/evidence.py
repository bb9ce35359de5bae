"""What a recording's matches say of its shear.

Two frames at different velocities are sheared differently, so that one is strained against the
other in proportion to s. A steady probe shears all frames alike, and so shows nothing.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from pcle_torch.mosaic.deform.patches import Matches
from pcle_torch.mosaic.deform.scan import Scan, Shear
from pcle_torch.mosaic.deform.warps import Array, Warps

SPREAD = 2.0  # of s, before any frame is seen
LARGEST = 1.1  # a scan takes at most a frame's time; this leaves room for error
CLEAR = 4.0  # standard errors from 0, at which a shear is believed
SLIGHT = 0.05  # a smaller s is taken for none
VELOCITY_ERROR = 0.2  # as a share of the difference between two frames' velocities
CREEP, CREEP_PAIRS = 0.004, 3  # the tissue's strain in a frame's time, believed as so many pairs


@dataclass(frozen=True)
class Evidence:
    """A Gaussian likelihood of s along x, and one of s along y, each with the other axis at 0."""

    precision: Array = field(default_factory=lambda: np.zeros(2))
    moment: Array = field(default_factory=lambda: np.zeros(2))
    """The precision times the most likely value."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.precision + other.precision, self.moment + other.moment)

    def shear(self) -> Shear:
        """The most likely one, or none if that is not clear."""
        precision = self.precision + SPREAD**-2
        values = self.moment / precision
        clarity = np.abs(values) * np.sqrt(precision)
        axis = int(clarity.argmax())
        if clarity[axis] < CLEAR or abs(values[axis]) < SLIGHT:
            return Shear()
        value = float(np.clip(values[axis], -LARGEST, LARGEST))
        return Shear(y=value) if axis else Shear(x=value)


def weigh(matches: Matches, warps: Warps, scan: Scan, shear: Shear) -> Evidence:
    """The evidence of each pair's own matches, by a model that is linear in s about `shear`."""
    turns = np.exp(1j * warps.angles)[:, None]

    def errors(trial: Shear) -> Array:
        maps = turns * scan.maps(trial, warps.radius)
        maps[:, 0] = warps.centres
        return np.asarray(matches.errors(replace(warps, coefficients=maps)) / turns[first])

    first, second = matches.pairs.T
    trials = shear, Shear(shear.x + 0.01, shear.y), Shear(shear.x, shear.y + 0.01)
    strains, noise = _strains(matches, np.stack([errors(each) for each in trials], 2), warps.radius)
    slopes = (strains[..., 1:] - strains[..., :1]) / 0.01
    at_none = strains[..., 0] - slopes @ np.array(shear)
    spans = np.abs(scan.times[scan.rows[second]] - scan.times[scan.rows[first]])
    fits = [_regress(-at_none, slopes[..., axis], noise, spans) for axis in (0, 1)]
    return Evidence(*np.transpose(fits))


def _strains(matches: Matches, errors: Array, radius: float) -> tuple[Array, Array]:
    """The strains (P,3,n) of the affine maps that fit (P,N,n) errors, and their variances (P,).

    A turn is no strain, since the probe may have made it.
    """
    z = matches.fixed / radius
    moves = np.stack([z, z.conj(), 1j * z.conj(), 1j * z, 1 + 0 * z, 1j + 0 * z], 2)
    pulls = matches.weight[..., None] * moves + matches.skew[..., None] * moves.conj()
    covariance = np.linalg.inv((pulls.conj().mT @ moves).real + 1e-6 * np.eye(6))[:, :3]
    strains = covariance @ (pulls.conj().mT @ errors).real
    return strains / radius, np.trace(covariance[:, :, :3], axis1=1, axis2=2) / (3 * radius**2)


def _regress(strains: Array, slopes: Array, noise: Array, spans: Array) -> tuple[float, float]:
    """The precision and moment of s in strains ≈ s·slopes, both (P,3), despite outliers."""
    squares, products = (slopes**2).sum(1), (slopes * strains).sum(1)
    known, value = noise + VELOCITY_ERROR**2 * squares, 0.0
    telling = noise < 0.02**2
    for _ in range(8):
        misses = ((strains - value * slopes) ** 2).mean(1)
        seen = np.median((misses / spans)[telling]) if telling.any() else 0
        creep = (telling.sum() * seen + CREEP_PAIRS * CREEP**2) / (telling.sum() + CREEP_PAIRS)
        # Creep moves frames too. A change of velocity that it could have made says nothing of s.
        weights = (squares > creep * spans) / (known + creep * spans + misses / 2)
        precision, moment = float(weights @ squares), float(weights @ products)
        value = moment / (precision + SPREAD**-2)
    return precision, moment
