"""The simulated probe: its round field of view, optics and noise, and the mosaic of its path."""

import numpy as np
from numpy.typing import NDArray

from pcle_torch.simulate.drawing import Map, blur
from pcle_torch.simulate.latent import Traits

BLACK_LEVEL = 0.04
"""The detector's offset, which keeps dark tissue apart from the black outside the field."""


def draw_path(field: int, steps: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """(steps + 1, 2) top-left corners, as row and column from 0, of frames along a bending path."""
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.7, steps))
    moves = field * rng.uniform(0.16, 0.34, steps) * np.stack([np.sin(heading), np.cos(heading)])
    corners = np.cumsum(np.concatenate([np.zeros((1, 2)), moves.T]), axis=0)
    return np.asarray(np.rint(corners - corners.min(axis=0)), np.intp)


def _squared_radius(field: int) -> Map:
    """(field, field), 0 at the centre and 1 on the rim."""
    offsets = (np.arange(field, dtype=np.float32) + 0.5) / (field / 2) - 1
    return np.asarray(offsets[:, None] ** 2 + offsets**2)


def capture(
    canvas: Map, corner: tuple[int, int], field: int, traits: Traits, rng: np.random.Generator
) -> Map:
    """The frame (field, field) whose top-left corner is at `corner`; 0 outside the disc."""
    top, left = corner
    radius2 = _squared_radius(field)
    light = blur(canvas[top : top + field, left : left + field], traits.blur) * (1 - 0.3 * radius2)
    # Neighbouring pixels share a fibre, so the speckle has a grain; it grows as shot noise does.
    speckle = blur(rng.standard_normal(light.shape, np.float32), 0.65)
    light += traits.noise * np.sqrt(light) * speckle / speckle.std()
    return np.asarray(np.maximum(light, 0) * (radius2 <= 1))


def in_field(field: int) -> NDArray[np.bool_]:
    """(field, field), true inside the probe's disc."""
    return _squared_radius(field) <= 1


def display(light: Map, typical: Map, traits: Traits) -> NDArray[np.uint8]:
    """Like the real display, stretch the contrast until the brightest `typical` light saturates."""
    low, high = np.quantile(typical, [0.002, 0.992])
    level = np.clip((light - 0.6 * low) / (high - 0.6 * low), 0, 1) ** traits.gamma
    return np.asarray(np.rint(255 * (BLACK_LEVEL + (1 - BLACK_LEVEL) * level)), np.uint8)


def record(
    canvas: Map, path: NDArray[np.intp], field: int, traits: Traits, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """The 8-bit mosaic (H, W) of the frames along `path`, on black; of one corner, a frame."""
    feather = np.maximum(1 - _squared_radius(field), 0) ** 2
    total, weight = np.zeros((2, *canvas.shape), np.float32)
    for top, left in path:
        window = np.s_[top : top + field, left : left + field]
        total[window] += feather * capture(canvas, (top, left), field, traits, rng)
        weight[window] += feather
    seen = weight > 0
    light = total[seen] / weight[seen]
    image = np.zeros(canvas.shape, np.uint8)
    image[seen] = display(light, light, traits)
    return image
