"""Where each structure of a simulated mucosa lies, before any dye makes it visible."""

from dataclasses import dataclass

import numpy as np

from pcle_torch.simulate.crypts import Crypts, lay_crypts
from pcle_torch.simulate.drawing import Map, Shape, clouds, honeycomb, ramp, spots
from pcle_torch.simulate.latent import Latent, Traits

VESSEL_SPACING = 190.0
"""In µm; less than the default field of view, so that a frame seldom misses every vessel."""


@dataclass(frozen=True, slots=True)
class Anatomy:
    """How much of each pixel a structure covers, 0 to 1, as (H, W) maps."""

    pixel: float
    """The size of a pixel in µm of an average patient's tissue."""
    depth: Map
    """Not a coverage: µm inwards from the base of the epithelium."""
    shade: Map
    """Not a coverage: how much dye each cell and crypt takes up, around 0."""
    epithelium: Map
    walls: Map
    goblets: Map
    nuclei: Map
    abnormal_nuclei: Map
    crowding: Map
    lumen: Map
    star: Map
    stromal_cells: Map
    vessels: Map
    red_cells: Map


def _from_vessel(y: Map, x: Map, pixel: float, rng: np.random.Generator) -> Map:
    """About the distance in µm to the nearest of a family of winding lines."""
    angle = rng.uniform(0, np.pi)
    across = y * float(np.cos(angle)) + x * float(np.sin(angle)) + rng.uniform(0, VESSEL_SPACING)
    across += 24 * clouds(y.shape, 90 / pixel, rng) + 3 * clouds(y.shape, 25 / pixel, rng)
    return np.abs(across % VESSEL_SPACING - VESSEL_SPACING / 2)


def _columns(
    crypts: Crypts, pixel: float, width: float, rng: np.random.Generator
) -> tuple[Map, Map]:
    """The walls between columnar cells, and a standard normal number for each cell."""
    shape = crypts.depth.shape
    cell = crypts.around / width + 0.22 * clouds(shape, 9 / pixel, rng) + 40 * crypts.shade
    shades = rng.standard_normal(251, np.float32)[np.floor(cell).astype(np.intp) % 251]
    walls = ramp(np.abs(cell - np.rint(cell)), 0.3, 0.0)
    # The cells taper towards the axis, where they are too thin to tell apart.
    resolved = ramp(crypts.from_axis, 5, 20)
    return walls * resolved, shades * resolved


def grow(shape: Shape, pixel_size_um: float, latent: Latent, traits: Traits, seed: int) -> Anatomy:
    """A patch of colon mucosa, `shape` pixels large, cut across its crypts."""
    pixel = pixel_size_um / traits.scale
    # Two streams, so that the cells' random numbers do not depend on the number of crypts.
    layout, rng = np.random.default_rng(seed).spawn(2)
    y, x = np.indices(shape, np.float32) * pixel
    crypts = lay_crypts(y, x, pixel, latent, layout)
    # A weak concept leaves no trace; one just short of "present" leaves a faint one.
    shown = {name: float(ramp(strength, 0.15, 0.75)) for name, strength in latent.items()}

    def scatter(
        chance: Map, spacing: float, long: float, short: float, variation: float = 0.15
    ) -> Map:
        radii = (long / pixel, short / pixel)
        return spots(chance, spacing / pixel, radii, rng, crypts.direction, variation)

    calibre = shown["blood_vessel"] * (9 + 1.5 * clouds(shape, 50 / pixel, rng))
    outside_vessel = _from_vessel(y, x, pixel, rng) - calibre
    vessels = ramp(outside_vessel, 1, -1) * shown["blood_vessel"]
    # Crypts give way to a vessel.
    depth = np.minimum(crypts.depth, outside_vessel - 2 + 60 * (1 - shown["blood_vessel"]) ** 2)
    depth += 0.6 * clouds(shape, 5 / pixel, rng)
    epithelium = ramp(depth, -1.5, 2)

    inside = ramp(depth, 7, 13)
    opening = 1.5 + shown["lumen"] * (11 + 2 * crypts.shade) + clouds(shape, 8 / pixel, rng)
    lumen = ramp(crypts.from_axis - opening, 2, -2) * inside
    folded = float(ramp(latent["star_shaped_opening"], 0.35, 0.6))
    arms = 6 + 0.5 * opening + (26 + 4 * clouds(shape, 14 / pixel, rng)) * crypts.rays
    star = ramp(crypts.from_axis - arms, 2, -2) * inside * folded
    cells = epithelium * (1 - np.maximum(lumen, star))

    columns, shades = _columns(crypts, pixel, traits.cell_width, rng)
    surface = ramp(clouds(shape, 70 / pixel, rng) + 2 * traits.surface, 1.2, 2.4)
    polygons = honeycomb(shape, 1.25 * traits.cell_width / pixel, rng)

    crowding = shown["abnormal_nuclei_density"] * cells * ramp(depth, 30, 16)
    basal = cells * ramp(np.abs(depth - 5), 3.5, 2)
    return Anatomy(
        pixel=pixel,
        depth=depth,
        shade=0.6 * shades * (1 - surface) + 0.8 * crypts.shade,
        epithelium=epithelium,
        walls=cells * (columns * (1 - surface) + polygons * surface),
        goblets=cells * scatter(0.9 * shown["normal_goblet_cell"] * cells * inside, 16, 6.8, 5.4),
        nuclei=cells * scatter(np.maximum(basal, crowding), 5.5, 3.8, 1.8),
        abnormal_nuclei=scatter(
            0.8 * shown["abnormal_nuclei"] * cells * ramp(depth, 20, 10), 12, 7.5, 3, 0.3
        ),
        crowding=crowding,
        lumen=lumen,
        star=star,
        stromal_cells=spots(0.7 * (1 - epithelium), 7.5 / pixel, (2.9 / pixel, 2.1 / pixel), rng),
        vessels=vessels,
        red_cells=spots(0.85 * vessels, 7 / pixel, (3.4 / pixel, 2.3 / pixel), rng) * vessels,
    )
