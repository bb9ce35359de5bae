"""A lesion that is only part of a recording: a long sweep over mucosa, and a band across it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pcle_torch.simulate.drawing import Map, Shape, clouds, mix, ramp
from pcle_torch.simulate.latent import Latent, Traits
from pcle_torch.simulate.probe import in_field
from pcle_torch.simulate.tissue import render_tissue
from pcle_torch.simulate.video import Motion

BORDERS = ("sweep", "lift", "jump")
"""How the probe meets the lesion: sliding over its edge, after a lift, or between two frames."""

LENGTH = 1.5  # fields of view that the probe travels over the lesion
PACE = 0.05  # fields of view a frame
LEAP = 1.3  # fields of view that a lift or a jump passes over, with the lesion's edge half way
LIFTED = 3  # frames
EDGE = 0.03  # fields of view: how far the edge winds, and half the width over which it fades


@dataclass(frozen=True)
class Sweep:
    """A path that runs roughly along x, over a lesion that lies between two values of x."""

    motion: Motion
    left: float
    right: float

    def opacity(self, shape: Shape, field: int, rng: np.random.Generator) -> Map:
        """(H, W): 1 on the lesion, 0 on the mucosa."""
        x = np.arange(shape[1], dtype=np.float32) + EDGE * field * clouds(shape, field / 4, rng)
        return ramp(np.minimum(x - self.left, self.right - x), -EDGE * field, EDGE * field)


def draw_sweep(field: int, share: float, border: str, rng: np.random.Generator) -> Sweep:
    """A path on which about `share` of the frames are centred on the lesion, at a random time."""
    inside = round(LENGTH / PACE)
    count = max(round(inside / share), inside + 2)
    first = int(rng.integers(1, count - inside))
    heading = 0.35 * clouds((1, count), 15, rng)[0].clip(-2, 2)
    steps = PACE * field * rng.uniform(0.6, 1.4, count) * np.exp(1j * heading)
    turns = rng.normal(0, 0.3, count)
    edges, contact = np.array([first, first + inside]), np.ones(count, bool)
    if border != "sweep":
        steps[edges] = LEAP * field
    places, angles = steps.cumsum(), rng.uniform(0, 360) + turns.cumsum()
    places += (1 + 1j) * (field / 2 + 2) - complex(places.real.min(), places.imag.min())
    left, right = (places[edges] + places[edges - 1]).real / 2
    if border == "lift":
        at = edges.repeat(LIFTED)
        places, angles = np.insert(places, at, places[at]), np.insert(angles, at, angles[at])
        contact = np.insert(contact, at, False)
    return Sweep(Motion(np.column_stack([places.real, places.imag]), angles, contact), left, right)


def render_lesion(mucosa: Map, opacity: Map, latent: Latent, traits: Traits, seed: int) -> Map:
    """The canvas `mucosa`, with tissue of another kind wherever `opacity` is not 0."""
    columns = np.flatnonzero(opacity.any(0))
    band = np.s_[:, columns[0] : columns[-1] + 1]
    canvas = mucosa.copy()
    lesion = render_tissue(canvas[band].shape, latent, traits, seed)
    canvas[band] = mix(canvas[band], lesion, opacity[band])
    return canvas


def shares_seen(opacity: Map, motion: Motion, field: int) -> NDArray[np.float64]:
    """(T,) the share of each frame's field of view that is lesion; 0 without contact."""
    disc, corners = in_field(field), np.rint(motion.centres - (field - 1) / 2).astype(int)
    shares = [opacity[y : y + field, x : x + field][disc].mean() for x, y in corners]
    return np.asarray(np.array(shares, float) * motion.contact)
