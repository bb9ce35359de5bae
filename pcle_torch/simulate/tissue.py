"""The tissue as its dyes show it: fluorescein in the living patient, H&E under the microscope."""

import numpy as np
from numpy.typing import NDArray

from pcle_torch.simulate.anatomy import grow
from pcle_torch.simulate.drawing import Map, Shape, blur, clouds, mix, ramp
from pcle_torch.simulate.latent import Latent, Traits

PIXEL_SIZE_UM = 0.85
HISTOLOGY_PIXEL_SIZE_UM = 1.2

# Optical densities in red, green and blue.
HAEMATOXYLIN = (0.65, 0.85, 0.30)
EOSIN = (0.09, 0.80, 0.32)


def render_tissue(shape: Shape, latent: Latent, traits: Traits, seed: int) -> Map:
    """A float32 canvas (H, W) of fluorescence, mostly in 0 to 1, at `PIXEL_SIZE_UM`.

    It holds all that stays with the tissue when the probe moves, and nothing of the probe.
    Fluorescein fills vessels and the lamina propria, seeps between cells, and enters neither
    mucin, nuclei nor red cells.
    """
    anatomy = grow(shape, PIXEL_SIZE_UM, latent, traits, seed)
    rng = np.random.default_rng(seed)

    def patches(size_um: float, spread: float) -> Map:
        return np.asarray(np.exp(spread * clouds(shape, size_um / anatomy.pixel, rng)))

    seepage = np.exp(-np.maximum(anatomy.depth, 0) / 9)
    cells = (0.37 + 0.10 * seepage) * np.exp(0.11 * anatomy.shade) * (1 - 0.3 * anatomy.crowding)
    cells += (0.08 + 0.2 * traits.leak) * anatomy.walls * (0.6 + seepage) * patches(14, 0.45)
    cells *= 1 - 0.35 * anatomy.nuclei
    cells *= 1 - 0.7 * anatomy.abnormal_nuclei
    cells *= 1 - 0.72 * anatomy.goblets
    cells = mix(cells, 0.09 * patches(10, 0.3), np.maximum(anatomy.lumen, anatomy.star))
    stroma = 0.7 * patches(35, 0.2) * patches(5, 0.13) * (1 - 0.5 * anatomy.stromal_cells)
    canvas = mix(stroma, cells, anatomy.epithelium)
    canvas = mix(canvas, 1.05 - 0.85 * anatomy.red_cells, anatomy.vessels)
    canvas *= patches(2.5, 0.07)

    # The mucosa is not flat: parts of it sink below the focal plane, and turn hazy and dim.
    haze = blur(canvas, 4.5)
    sunk = ramp(clouds(shape, 80 / anatomy.pixel, rng), -0.2, 2.0)
    canvas = mix(canvas, haze, 0.15 + 0.7 * sunk) * (1 - 0.3 * sunk) * patches(90, 0.22)
    return canvas.astype(np.float32)


def render_histology(shape: Shape, latent: Latent, traits: Traits, seed: int) -> NDArray[np.uint8]:
    """An H&E-like section (H, W, 3) at `HISTOLOGY_PIXEL_SIZE_UM`, by the Beer–Lambert law."""
    anatomy = grow(shape, HISTOLOGY_PIXEL_SIZE_UM, latent, traits, seed)
    rng = np.random.default_rng(seed)
    stroma = (1 - anatomy.epithelium) * (1 - anatomy.vessels)
    solid = (1 - np.maximum(anatomy.lumen, anatomy.star)) * (1 - 0.95 * anatomy.goblets)
    nuclei = np.maximum(anatomy.nuclei, 1.3 * anatomy.abnormal_nuclei)
    blue = anatomy.epithelium * solid * (0.25 + 0.25 * anatomy.crowding + 1.25 * nuclei)
    blue += stroma * (0.06 + 1.3 * anatomy.stromal_cells)
    pink = anatomy.epithelium * solid * (0.42 + 0.05 * anatomy.shade + 0.2 * anatomy.walls)
    pink += 0.5 * stroma * np.exp(0.35 * clouds(shape, 4, rng))
    pink += 0.15 * anatomy.vessels + 1.9 * anatomy.red_cells
    density = np.full((*shape, 3), 0.04)
    for amount, colour in ((blue, HAEMATOXYLIN), (pink, EOSIN)):
        uptake = rng.uniform(0.8, 1.2) * np.exp(0.15 * clouds(shape, 1.5, rng))
        density += blur(amount * uptake, 0.5)[..., None] * colour
    light = 255 * np.exp(-density) + rng.normal(0, 2, density.shape)
    return np.asarray(np.clip(np.rint(light), 0, 255), np.uint8)
