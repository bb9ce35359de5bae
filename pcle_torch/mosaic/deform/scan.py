"""How the scan shears a moving frame (Vercauteren et al. 2006).

The point p of a frame is read at the time delay·p from the frame's centre, in frames, where the
delay is s/H along the scan's slow axis. The probe has moved on by then.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcle_torch.mosaic.deform.warps import Array, identity


class Shear(NamedTuple):
    """The share of a frame's time that the scan takes along each axis. One at least is 0.

    `y` is positive if rows are read from the top down, and `x` if columns are read from the left.
    """

    x: float = 0.0
    y: float = 0.0


@dataclass(frozen=True)
class Scan:
    """The motion of a probe over F frames, at least two, each of `shape` cells."""

    times: Array
    """(F,), in frames."""
    steps: Array
    """(F-1,3): each frame's pose in the one before, as rigid registration finds it."""
    rows: Array
    """(K,): the frames that are painted."""
    shape: tuple[int, int]

    def motion(self, shear: Shear) -> tuple[Array, Array, Array]:
        """Each frame's velocity, acceleration and rate of turn (F,), along its own axes."""
        delay, spans, turns = self._delay(shear), np.diff(self.times), self.steps[:, 2]
        shifts = (self.steps[:, 0] + 1j * self.steps[:, 1]) * np.exp(-0.5j * turns)
        # One frame reads the tissue that both show late and the other early, or the reverse.
        between = shifts / np.maximum(spans - (delay.conjugate() * shifts).real, spans / 2)
        change = np.diff(between) / ((spans[1:] + spans[:-1]) / 2)
        acceleration = np.pad(change, 1, "edge") if len(change) else np.zeros(2, complex)
        velocity = np.r_[between - acceleration[:-1] * spans / 2, 0]
        velocity[-1] = between[-1] + acceleration[-1] * spans[-1] / 2
        rates = np.pad((turns - np.diff(self.false_turns(shear, velocity))) / spans, 1, "edge")
        return velocity, acceleration, (rates[1:] + rates[:-1]) / 2

    def false_turns(self, shear: Shear, velocity: Array) -> Array:
        """The part of the shear at each velocity that rigid registration takes for a turn."""
        return np.asarray((self._delay(shear).conjugate() * velocity).imag / 2)

    def maps(self, shear: Shear, radius: float) -> Array:
        """(K,TERMS): the coefficients, as in `Warps`, that undo the painted frames' shear."""
        velocity, acceleration, rate = (each[self.rows] for each in self.motion(shear))
        delay = self._delay(shear) * radius
        x, y, spin = delay.real, delay.imag, 1j * rate * radius
        maps = np.tile(identity(radius), (len(self.rows), 1))
        maps[:, 1:3] += np.outer(velocity, [x, y])
        maps[:, 3:6] += np.outer(acceleration, [x * x / 2, x * y, y * y / 2])
        maps[:, 3:6] += np.outer(spin, [x, y + 1j * x, 1j * y])
        return maps

    def _delay(self, shear: Shear) -> complex:
        return complex(shear.x / self.shape[1], shear.y / self.shape[0])
