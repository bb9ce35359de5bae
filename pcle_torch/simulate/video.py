"""Simulated probe videos: known motion, a fixed fibre pattern, noise and loss of contact."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pcle_torch.simulate.drawing import Map, blur
from pcle_torch.simulate.latent import Traits
from pcle_torch.simulate.probe import capture, display, draw_path, in_field
from pcle_torch.simulate.scan import Scan

RATE = 12
FRAMES_PER_LEG = 5


@dataclass(frozen=True)
class Motion:
    """Where the probe is in each of T frames."""

    centres: NDArray[np.float64]
    """(T, 2) x and y on the canvas."""
    angles: NDArray[np.float64]
    """(T,) degrees from +x towards +y by which the frame's axes are turned on the canvas."""
    contact: NDArray[np.bool_]
    """(T,) false where the probe sees no tissue."""

    def canvas_shape(self, field: int) -> tuple[int, int]:
        width, height = np.ceil(self.centres.max(0) + field / 2 + 2).astype(int).tolist()
        return height, width


def draw_motion(field: int, legs: int, rng: np.random.Generator) -> Motion:
    """A bending path at an uneven pace. The probe rests once, and in a third of them lifts off."""
    corners = draw_path(field, legs, rng)[:, ::-1] + field / 2 + 2
    pace = rng.uniform(0.6, 1.4, legs * FRAMES_PER_LEG)
    pace = np.insert(pace, rng.integers(len(pace)), np.zeros(4))
    along = np.concatenate([[0], pace.cumsum()]) * legs / pace.sum()
    centres = np.stack([np.interp(along, np.arange(legs + 1), axis) for axis in corners.T], 1)
    turns = np.concatenate([[0], pace * rng.normal(rng.normal(0, 0.3), 0.3, len(pace))])
    contact = np.ones(len(centres), bool)
    if rng.random() < 1 / 3:
        start = int(rng.integers(4, len(centres) - 6))
        contact[start : start + 3] = False
    return Motion(centres, turns.cumsum(), contact)


def film(
    canvas: Map,
    motion: Motion,
    field: int,
    traits: Traits,
    rng: np.random.Generator,
    scan: Scan | None = None,
) -> Iterator[NDArray[np.uint8]]:
    """The 8-bit frames, (field, field), of a probe that moves over a canvas."""
    # Each fibre has its own gain, which stays where it is in the frame.
    fibres = blur(rng.standard_normal((field, field), np.float32), 1.0)
    fibres = 1 + 0.06 * fibres / fibres.std()
    typical = canvas[::4, ::4] * 0.9
    places = (scan or Scan()).places(motion.centres, motion.angles, field, rng)
    for place, contact in zip(places, motion.contact, strict=True):
        seen = ndimage.map_coordinates(canvas, [place.imag, place.real], order=1)
        light = capture(seen if contact else np.full_like(seen, 0.01), (0, 0), field, traits, rng)
        yield display(light * fibres, typical, traits) * in_field(field)
