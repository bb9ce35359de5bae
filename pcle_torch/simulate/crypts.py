"""The layout of the crypts: capsules that are packed, bent and pressed against each other."""

from dataclasses import dataclass

import numpy as np

from pcle_torch.simulate.drawing import Map, clouds, ramp
from pcle_torch.simulate.latent import Latent

RADIUS = 34.0
"""Of an average crypt, in µm."""


@dataclass(frozen=True, slots=True)
class Crypts:
    """Each pixel's place in its nearest crypt. Lengths are in µm."""

    depth: Map
    """Inwards from the crypt's outline; negative in the lamina propria."""
    from_axis: Map
    """Outwards from the crypt's centre, or its centre line if it is elongated."""
    around: Map
    """Along the crypt's outline. Columnar cells are strips of equal `around`."""
    direction: Map
    """Of the columnar cells, in radians."""
    rays: Map
    """1 on the arms of a star around the axis, 0 between them."""
    shade: Map
    """One standard normal number a crypt."""


def _pack(height: float, width: float, latent: Latent, rng: np.random.Generator) -> Map:
    """(N, 5) rows of y, x, angle, half-length and radius, covering the area and a margin."""
    # One crypt of the wrong shape would contradict the annotation, so absent means almost none.
    round_, elongated = ramp([latent["round_crypt"], latent["elongated_crypt"]], 0.4, 0.7)
    # A case with neither concept has large ovals, which count as neither.
    weights = np.array([round_, 0.6 * elongated, 0.3 * (1 - round_) * (1 - elongated)])
    count = int((height + 2 * RADIUS) * (width + 2 * RADIUS) / 50)
    kind = rng.choice(3, count, p=weights / weights.sum())
    half = np.array([2.0, 70.0, 15.0])[kind] * rng.uniform(0.6, 1.4, count)
    radius = RADIUS * np.array([1.0, 0.95, 1.25])[kind] * rng.uniform(0.85, 1.15, count)
    radius *= 1 + 0.25 * latent["star_shaped_opening"]  # serrated crypts are dilated
    y, x = rng.uniform(-RADIUS, [height + RADIUS, width + RADIUS], (count, 2)).T
    angle = rng.uniform(0, np.pi) + rng.normal(0, 0.3, count)
    # Round crypts fit into any gap and would take over, so the long ones are placed first.
    early = rng.random(count) < elongated * (1 - 0.995 * round_)
    order = np.argsort(-half * early, kind="stable")
    candidates = np.stack([y, x, angle, half, radius], axis=1)[order]
    y, x, angle, half, radius = candidates.T
    axes = (x + 1j * y)[:, None] + (half * np.exp(1j * angle))[:, None] * np.linspace(-1, 1, 5)
    placed = []
    free = np.arange(count)
    while len(free):
        first = free[0]
        placed.append(first)
        gaps = np.abs(axes[free, :, None] - axes[first]).min(axis=(1, 2))
        free = free[gaps > 0.95 * (radius[free] + radius[first])]
    return candidates[placed]


def lay_crypts(y: Map, x: Map, pixel: float, latent: Latent, rng: np.random.Generator) -> Crypts:
    """Fill the grid `y`, `x` ((H, W) each, in µm, `pixel` µm apart) with crypts."""
    shape = y.shape
    disorder = 1 - latent["round_crypt"]
    y, x = (
        axis
        + (4 + 9 * disorder) * clouds(shape, 85 / pixel, rng)
        + (0.9 + 1.3 * disorder) * clouds(shape, 22 / pixel, rng)
        for axis in (y, x)
    )
    capsules = _pack(shape[0] * pixel, shape[1] * pixel, latent, rng).astype(np.float32)

    # Only pixels within `reach` of a crypt are tested against it, so the cost is linear in area.
    reach = 3 * RADIUS
    nearest, second = np.full((2, *shape), reach, np.float32)
    owner = np.zeros(shape, np.intp)
    for index, (cy, cx, angle, half, radius) in enumerate(capsules):
        sin, cos = np.sin(angle), np.cos(angle)
        box = tuple(
            slice(max(0, int((centre - extent) / pixel)), int((centre + extent) / pixel))
            for centre, extent in ((cy, reach + half * abs(sin)), (cx, reach + half * abs(cos)))
        )
        dy, dx = y[box] - cy, x[box] - cx
        beyond = np.maximum(np.abs(dx * cos + dy * sin) - half, 0)
        outside = np.sqrt(beyond**2 + (dy * cos - dx * sin) ** 2) - radius
        owner[box][outside < nearest[box]] = index
        second[box] = np.minimum(second[box], np.maximum(nearest[box], outside))
        nearest[box] = np.minimum(nearest[box], outside)

    cy, cx, angle, half, radius = capsules.T[:, owner]
    along = (x - cx) * np.cos(angle) + (y - cy) * np.sin(angle)
    across = (y - cy) * np.cos(angle) - (x - cx) * np.sin(angle)
    on_axis = np.clip(along, -half, half)
    bearing = np.arctan2(across, along - on_axis)
    around = radius * bearing + np.sign(across) * (half - on_axis)
    # A soft minimum of the crypt's own outline and the line halfway to its neighbour.
    own, shared = 8 - nearest, (second - nearest) / 2 - 1.5
    depth = (own + shared - np.sqrt((own - shared) ** 2 + 30)) / 2
    arms = rng.integers(4, 7, len(capsules)).astype(np.float32)[owner]
    phase = arms * around / radius / 2 + 0.35 * clouds(shape, 16 / pixel, rng)
    return Crypts(
        depth=depth,
        from_axis=nearest + radius,
        around=around,
        direction=angle + bearing,
        rays=ramp(np.abs(np.sin(phase)), 1.4, -0.3) ** 1.5,
        shade=rng.standard_normal(len(capsules), np.float32)[owner],
    )
