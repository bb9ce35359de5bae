"""The free outline of a finished mosaic on black.

Brightness alone cannot tell dark tissue from background, as both may be exactly black. Edges can:
what was imaged ends in a step, whereas tissue fades.
"""

import numpy as np
from scipy import ndimage

from pcle_torch.mosaic.field.cells import Cells, grow, reaching_border, shrink

OVERLAY = 40  # pixels; logos, scale bars and lines of text are thinner than this


def body_of(light: Cells, cell: int) -> Cells:
    """All that is lit or enclosed by light, less halos and overlays."""
    solid = without_ringing(~reaching_border(light == 0), light)
    reach = max(1, round(min(OVERLAY / cell, min(light.shape) / 8) / 2))
    return without_overlays(solid, reach, cell)


def ends_in_step(dark: Cells, light: Cells) -> bool:
    """Whether the light around a dark region is at once as strong as it is further away."""
    touching = grow(dark, 1)
    near = grow(touching, 1)
    between = grow(near, 3)
    close, far = near & ~touching, grow(between, 1) & ~between
    # Compare each stretch of the edge with its own hinterland, since mosaics are unevenly lit.
    total, count = (
        ndimage.uniform_filter(cells, 13, np.float32)[close] for cells in (light * far, far)
    )
    known = (count > 1e-3) & (total > 0)
    if not known.any():
        return True
    dim, typical = np.quantile(light[close][known] * count[known] / total[known], [0.25, 0.5])
    return bool(typical > 0.65 and dim > 0.35)


def without_ringing(body: Cells, light: Cells) -> Cells:
    """Peel off the faint halo that compression leaves beside a bright edge."""
    halo = light < 0.1 * grow(light, 3)
    for _ in range(4):
        body = body & ~(halo & grow(~body, 1))
    return body


def without_overlays(body: Cells, reach: int, cell: int) -> Cells:
    """Drop whatever is under 2 × `reach` cells thick, and pieces far slighter than the main one."""
    cores = shrink(np.pad(body, 1), reach)[1:-1, 1:-1]
    labels, count = ndimage.label(cores)
    if count > 1:
        areas = np.bincount(labels[cores])
        cores = (areas >= min(0.02 * areas.max(), (3 * OVERLAY / cell) ** 2))[labels]
    kept: Cells = body & grow(cores, reach)
    return kept


def unimaged_holes(body: Cells, light: Cells, cell: int) -> Cells:
    """Sizeable black regions within a mosaic that end in a step, as a lumen does not."""
    holes = np.zeros_like(body)
    dark = grow(shrink(body & (light == 0), 1), 1)
    if not dark.any():
        return holes
    labels, _ = ndimage.label(dark)
    boxes = ndimage.find_objects(labels)
    smallest = min(0.02 * body.sum(), (3 * OVERLAY / cell) ** 2)
    for label in np.flatnonzero(np.bincount(labels[dark]) >= smallest):
        around = tuple(slice(max(0, span.start - 8), span.stop + 8) for span in boxes[label - 1])
        hole = ~without_ringing(labels[around] != label, light[around])
        if ends_in_step(hole, light[around]):
            holes[around] |= hole
    return holes
