"""Fit a circle to an outline of which only a part may lie on it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1.0  # how far from the circle a point on it may lie
MIN_SHARE = 0.4  # of the points; a disc that is half black keeps about 0.6
TRIALS = 96
MAX_POINTS = 600


class Circle(NamedTuple):
    """In pixels, with the centre of the first pixel at (0, 0)."""

    row: float
    column: float
    radius: float

    def scaled(self, factor: int) -> "Circle":
        """The same circle on a grid that is `factor` times as fine."""
        shift = (factor - 1) / 2
        return Circle(self.row * factor + shift, self.column * factor + shift, self.radius * factor)

    def draw(self, shape: tuple[int, ...], inset: float) -> NDArray[Any]:
        """The (H, W) bool mask of the pixels more than `inset` inside the circle."""
        rows, columns = (np.arange(size, dtype=np.float32) for size in shape)
        room = max(self.radius - inset, 0) ** 2 - (rows - self.row) ** 2
        return (columns - self.column) ** 2 < room[:, None]


def fit_circle(points: NDArray[Any]) -> Circle | None:
    """The circle through most of the (N, 2) rows and columns, by RANSAC; None if few are on one."""
    if len(points) < 16:
        return None
    generator = np.random.default_rng(0)
    points = generator.permutation(points)[:MAX_POINTS].astype(np.float64)
    # With p² = 2 p·centre + (radius² − centre²), the fit is linear.
    design = np.column_stack([2 * points, np.ones(len(points))])
    squares = (points**2).sum(axis=1)

    def on_circle(fits: NDArray[Any]) -> NDArray[Any]:
        # The residual is distance² − radius², or 2 × radius × the gap when that is small.
        radii = np.sqrt(fits[..., 2:] + (fits[..., :2] ** 2).sum(axis=-1, keepdims=True))
        close: NDArray[Any] = np.abs(squares - fits @ design.T) < 2 * TOLERANCE * radii
        return close

    triples = generator.integers(len(points), size=(TRIALS, 3))
    triples = triples[np.abs(np.linalg.det(design[triples])) > 1]  # not in a line
    if len(triples) == 0:
        return None
    votes = on_circle(np.linalg.solve(design[triples], squares[triples][..., None])[..., 0])
    chosen = votes[votes.sum(axis=1).argmax()]
    for _ in range(3):
        fit = np.linalg.lstsq(design[chosen], squares[chosen])[0]
        chosen = on_circle(fit)
        if chosen.mean() < MIN_SHARE:
            return None
    row, column, rest = fit.tolist()
    return Circle(row, column, (rest + row**2 + column**2) ** 0.5)


def circles_through(points: NDArray[Any]) -> NDArray[Any]:
    """(M,3) rows, columns and radii: circles through triples of the (N,2) points."""
    triples = points[np.random.default_rng(0).integers(len(points), size=(TRIALS, 3))]
    design = np.concatenate([2.0 * triples, np.ones((TRIALS, 3, 1))], axis=2)
    bent = np.abs(np.linalg.det(design)) > 1
    fits = np.linalg.solve(design[bent], (triples[bent] ** 2).sum(2, keepdims=True))[..., 0]
    fits[:, 2] = np.sqrt(fits[:, 2] + (fits[:, :2] ** 2).sum(1))
    return fits
