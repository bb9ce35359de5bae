"""Smooth maps from frames to their mosaic, which never fold.

Points are complex numbers in cells, as in `ops/poses.py`. There are a few numbers for each frame,
so they stay on the host, in float64.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DEGREE = 3
POWERS = [(degree - down, down) for degree in range(DEGREE + 1) for down in range(degree + 1)]
"""Of x and y in each term of a cubic: 1, x, y, x², xy, y², …"""
TERMS = len(POWERS)
MOST_STRAIN = 0.65  # of a map's linear part, against a turn
MOST_BENDING = 0.5  # the slope of the other terms, against the linear part
INVERSE_STEPS = 8


def terms(points: Array, radius: float) -> Array:
    """The terms (…,TERMS) of points. Beyond the radius, only the linear ones go on growing."""
    unit = points / radius
    held = unit / np.maximum(np.abs(unit), 1)
    x, y = np.ascontiguousarray(held.real), np.ascontiguousarray(held.imag)
    rows = np.empty((TERMS, *x.shape))
    rows[0], rows[1], rows[2] = 1, x, y
    for degree in range(2, DEGREE + 1):
        first = degree * (degree + 1) // 2
        np.multiply(rows[first - degree : first], x, out=rows[first : first + degree])
        np.multiply(rows[first - 1], y, out=rows[first + degree])
    rows[1], rows[2] = unit.real, unit.imag
    return np.moveaxis(rows, 0, -1)


def identity(radius: float) -> Array:
    """The coefficients (TERMS,) of the map that moves nothing."""
    return np.array([0, radius, 1j * radius, *[0] * (TERMS - 3)])


def real_pairs(values: Array) -> Array:
    """Complex (…) as real (…,2)."""
    return np.ascontiguousarray(values)[..., None].view(np.float64)


def from_pairs(values: Array) -> Array:
    return np.ascontiguousarray(values).view(np.complex128)[..., 0]


@dataclass(frozen=True)
class Warps:
    """For each of K frames, a cubic in the pixel's place that gives its place in the mosaic."""

    coefficients: Array
    """(K,TERMS), complex."""
    angles: Array
    """(K,): the turn of the probe, which is part of the coefficients."""
    radius: float
    """That of the circle about a frame's centre which holds its field of view."""

    @classmethod
    def rigid(cls, shifts: Array, angles: Array, radius: float) -> "Warps":
        coefficients = np.exp(1j * angles)[:, None] * identity(radius)
        coefficients[:, 0] = shifts
        return cls(coefficients, angles, radius)

    def __getitem__(self, rows: Array | slice) -> "Warps":
        return Warps(self.coefficients[rows], self.angles[rows], self.radius)

    @property
    def centres(self) -> Array:
        return self.coefficients[:, 0]

    def forward(self, points: Array) -> Array:
        """Where points (K,N) or (N,) of the frames lie in the mosaic."""
        return from_pairs(terms(points, self.radius) @ real_pairs(self.coefficients))

    def backward(self, places: Array) -> Array:
        """The points of the frames that show places (K,N) of the mosaic."""
        points = self.unstretch(places - self.centres[:, None])
        for _ in range(INVERSE_STEPS):
            points += self.unstretch(places - self.forward(points))
        return points

    def unstretch(self, offsets: Array) -> Array:
        """Offsets (K,N) in the mosaic as offsets in the frames, by the linear parts alone."""
        across, down = self.coefficients[:, 1:2], self.coefficients[:, 2:3]
        plain, mirrored = _split(across / self.radius, down / self.radius)
        area = np.abs(plain) ** 2 - np.abs(mirrored) ** 2
        return np.asarray((plain.conj() / area) * offsets - (mirrored / area) * offsets.conj())

    def unfolded(self) -> "Warps":
        """With each map weakened, if need be, until it is one to one and `backward` converges."""
        turned = np.exp(1j * self.angles)[:, None] * identity(self.radius)
        change = (self.coefficients - turned) / self.radius
        strain = _norm(change[:, 1], change[:, 2])
        change[:, 1:3] *= (MOST_STRAIN / np.maximum(strain, MOST_STRAIN))[:, None]
        slopes = replace(self, coefficients=turned + change * self.radius).unstretch
        bending = _norm(*(slopes(change[:, 3:] @ each) for each in _SLOPES)).max(1)
        change[:, 3:] *= (MOST_BENDING / np.maximum(bending, MOST_BENDING))[:, None]
        return replace(self, coefficients=turned + change * self.radius)


def _split(across: Array, down: Array) -> tuple[Array, Array]:
    """The a and b of the linear map z ↦ a·z + b·conj(z) that has these slopes along x and y."""
    return (across - 1j * down) / 2, (across + 1j * down) / 2


def _norm(across: Array, down: Array) -> Array:
    plain, mirrored = _split(across, down)
    return np.asarray(np.abs(plain) + np.abs(mirrored))


def _slopes() -> Array:
    """(2,TERMS-3,N): those of the curved terms along x and y, at points all over the unit disc."""
    points = np.outer([0.5, 1], np.exp(2j * np.pi * np.arange(24) / 24)).ravel()
    x, y = points.real, points.imag
    across = [a * x ** max(a - 1, 0) * y**b for a, b in POWERS[3:]]
    return np.array([across, [b * x**a * y ** max(b - 1, 0) for a, b in POWERS[3:]]])


_SLOPES = _slopes()
