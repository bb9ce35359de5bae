"""Soft-edged drawing on float maps. Lengths are in pixels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, sparse

Map = NDArray[np.floating]
"""One value a pixel, (H, W)."""

Shape = tuple[int, ...]


def ramp(values: ArrayLike, low: float, high: float) -> Map:
    """A smooth step from 0 at `low` to 1 at `high`, which may be the smaller of the two."""
    t: Map = np.clip((np.asarray(values) - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


def mix(under: Map, over: Map | float, opacity: Map) -> Map:
    """Paint `over` on `under`."""
    return under + (over - under) * opacity


def blur(values: Map, sigma: float) -> Map:
    """A Gaussian blur."""
    return np.asarray(ndimage.gaussian_filter(values, sigma, truncate=3))


def clouds(shape: Shape, size: float, rng: np.random.Generator) -> Map:
    """Smooth noise of mean 0 and variance 1, whose blobs are about `size` across."""

    def weights(length: int) -> Map:
        knots = np.arange(-2, length / size + 2) + rng.random()
        offsets = np.arange(length)[:, None] / size - knots
        bumps = np.exp(-(offsets**2)) * (np.abs(offsets) < 3)
        return np.asarray(bumps / np.linalg.norm(bumps, axis=1, keepdims=True), np.float32)

    rows, columns = weights(shape[0]), weights(shape[1])
    heights = rng.standard_normal((rows.shape[1], columns.shape[1]), np.float32)
    # Sparse products, as the rounding of dense ones changes with the number of BLAS threads.
    return np.asarray(sparse.csr_array(rows) @ (sparse.csr_array(columns) @ heights.T).T)


def lattice(shape: Shape, spacing: float, rng: np.random.Generator) -> NDArray[np.intp]:
    """(2, N) rows and columns of a jittered hexagonal lattice: random, but seldom touching."""
    y, x = np.meshgrid(
        np.arange(0, shape[0], 0.87 * spacing), np.arange(0, shape[1], spacing), indexing="ij"
    )
    x[::2] += spacing / 2
    points = np.stack([y.ravel(), x.ravel()])
    points = np.rint(points + rng.normal(0, 0.22 * spacing, points.shape)).astype(np.intp)
    inside = ((points >= 0) & (points < np.array(shape)[:, None])).all(axis=0)
    return np.compress(inside, points, axis=1)


def spots(
    chance: Map,
    spacing: float,
    radii: tuple[float, float],
    rng: np.random.Generator,
    direction: Map | None = None,
    variation: float = 0.15,
) -> Map:
    """Ellipses on a lattice, each kept with the `chance` at its centre; their opacity, 0 to 1.

    The first radius lies along `direction` (radians; random without it). `variation` is the
    spread of each radius, as a share of it.
    """
    y, x = lattice(chance.shape, spacing, rng)
    angle = rng.uniform(0, np.pi, len(y))
    if direction is not None:
        angle = direction[y, x] + variation * (angle - np.pi / 2)
    sizes = np.array(radii)[:, None] * (1 + variation * rng.uniform(-1.7, 1.7, (2, len(y))))
    opacity = rng.uniform(0.65, 1, len(y))
    kept = rng.random(len(y)) < chance[y, x]
    y, x, angle, long, short, opacity = (
        values[kept, None, None] for values in (y, x, angle, sizes[0], sizes[1], opacity)
    )
    reach = int(1.2 * sizes.max(initial=0)) + 1
    dy, dx = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    along = (dx * np.cos(angle) + dy * np.sin(angle)) / long
    across = (dy * np.cos(angle) - dx * np.sin(angle)) / short
    stamps = (opacity * ramp(np.hypot(along, across), 1.2, 0.7)).astype(np.float32)
    padded: Map = np.zeros(np.add(chance.shape, 2 * reach), np.float32)
    pixels = (y + dy + reach) * padded.shape[1] + x + dx + reach
    np.maximum.at(padded.ravel(), pixels.ravel(), stamps.ravel())
    return padded[reach:-reach, reach:-reach]


def honeycomb(shape: Shape, spacing: float, rng: np.random.Generator) -> Map:
    """The walls between polygonal cells, 0 to about 1."""
    empty = np.ones(shape, bool)
    empty[tuple(lattice(shape, spacing, rng))] = False
    y, x = ndimage.distance_transform_edt(empty, return_distances=False, return_indices=True)
    cell = y * shape[1] + x
    walls = (cell != np.roll(cell, 1, axis=0)) | (cell != np.roll(cell, 1, axis=1))
    return 1.5 * blur(walls.astype(np.float32), 0.7)
