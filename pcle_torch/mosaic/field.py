"""Find the tissue in an image: a probe's disc, a mosaic on black, or the full frame.

Brightness alone cannot tell dark tissue from background, as both may be exactly black. Edges can:
the field of view ends in a step, whereas tissue fades. All the work is done on a reduced copy,
whose pixels are called cells here, and every threshold is relative to the image's own contrast.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.mosaic.circle import Circle, fit_circle

Cells = NDArray[Any]

RIM = 4  # pixels given up along every outline
OVERLAY = 40  # pixels; logos, scale bars and lines of text are thinner than this
FAINT = 0.004  # of the contrast: one grey level of a well-exposed 8-bit image
MAX_CELLS = 2_000_000


def tissue_mask(image: Tensor) -> Tensor:
    """Return the (H, W) bool tissue mask of an (H, W) image of any real dtype, on its device.

    The rim and anything burned in around the tissue are outside; dark tissue within the outline
    is inside. A blank image gives all False.
    """
    if image.ndim != 2 or image.numel() == 0:
        raise InputError(f"Cannot mask an image of shape {tuple(image.shape)}. Give (H, W) grey.")
    if image.dtype == torch.bfloat16:  # NumPy lacks it
        image = image.float()
    return torch.from_numpy(_find_tissue(image.detach().cpu().numpy())).to(image.device)


def _find_tissue(pixels: Cells) -> Cells:
    short = min(pixels.shape)
    cell = max(min(4, math.ceil(short / 200)), math.ceil(math.sqrt(pixels.size / MAX_CELLS)))
    cell = min(cell, short)
    values = _reduce(pixels, cell)
    if values.min() == values.max():
        return np.full(pixels.shape, np.fmin.reduce(pixels, None) < np.fmax.reduce(pixels, None))
    light = _above_background(values)
    if light is None:
        return np.ones(pixels.shape, bool)

    solid = _without_ringing(~_reaching_frame(light == 0), light)
    reach = max(1, round(min(OVERLAY, short / 8) / cell / 2))
    body = _without_overlays(solid, reach, cell)
    rim = math.ceil(RIM / cell) + 1
    if (disc := _find_disc(body, light)) is not None:
        mask = disc.scaled(cell).draw(pixels.shape, inset=RIM + cell / 2)
        covered = _covered_by_labels(disc, light, cell)
        covered |= _clipped_caps(disc, body, light, RIM / cell + 0.5)
        if covered.any():
            mask &= _enlarge(~covered, cell, pixels.shape)
        return mask
    if _is_dark_tissue(~solid, light):
        return np.ones(pixels.shape, bool)
    body &= ~_unimaged_holes(body, light, cell)
    return _enlarge(_shrink(body, rim), cell, pixels.shape)


def _reduce(pixels: Cells, cell: int) -> Cells:
    """Sum blocks of `cell` × `cell` pixels, leaving out the last partial ones."""
    height, width = (size // cell for size in pixels.shape)
    rows = np.zeros((height, width * cell), np.float32)
    for offset in range(cell):
        rows += pixels[offset : height * cell : cell, : width * cell]
    values = rows[:, ::cell].copy()
    for offset in range(1, cell):
        values += rows[:, offset::cell]
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)


def _enlarge(cells: Cells, cell: int, shape: tuple[int, ...]) -> Cells:
    for axis in (1, 0):
        counts = np.full(cells.shape[axis], cell)
        counts[-1] += shape[axis] % cell
        cells = cells.repeat(counts, axis)
    return cells


def _above_background(values: Cells) -> Cells | None:
    """Brightness above the background and its noise, else 0. None if there is no background."""
    frame = _frame(values)
    low = np.quantile(frame, 0.02)
    brighter = values[values > low]
    if brighter.size == 0:
        return None
    contrast = float(np.quantile(brighter[:: 1 + brighter.size // 4096], 0.99) - low)
    faint = FAINT * contrast

    # A background is a peak at the dark end of the frame's histogram: broad if it is noisy,
    # or a mere spike among dark tissue.
    darkest = frame[frame <= low + 0.06 * contrast]
    beyond = np.count_nonzero(frame <= low + 0.12 * contrast) - darkest.size
    if darkest.size >= max(0.1 * frame.size, 6 * beyond):
        black = float(np.median(darkest))
        # Differences measure the noise even where the background has two levels.
        jitter = np.abs(darkest - np.roll(darkest, 3))
        ceiling = black + max(faint, 3 * float(np.quantile(jitter, 0.75)))  # about five σ
    else:
        black, count = _commonest(darkest, faint / 4)
        if count < max(0.03 * frame.size, 0.3 * darkest.size):
            return None
        ceiling = black + faint
    lit = values > ceiling
    if np.count_nonzero(values < 2 * black - ceiling) > 0.5 * np.count_nonzero(lit):
        return None  # the darkest part of the frame is no darker than the rest

    # Turning or padding an image with a lifted background puts a second, true black around it.
    inner = _shrink(np.pad(lit, 1), 2)[1:-1, 1:-1]
    unsaturated = values < black + 0.9 * contrast
    shore = values[inner & ~_shrink(inner, 3) & unsaturated]
    if shore.size:
        lifted, count = _commonest(shore, faint / 4)
        ringing = max(3 * faint, 0.15 * (lifted - black))
        if (
            count > 0.1 * shore.size
            and np.mean(values[inner] < lifted - ringing) < 0.005
            and np.mean(values[inner] > lifted + faint) > 0.1
        ):
            ceiling = lifted + faint
    light: Cells = np.maximum(values - ceiling, 0)
    return light


def _commonest(values: Cells, width: float) -> tuple[float, int]:
    """The start of the interval of this width that holds most values, and how many it holds."""
    ordered = np.sort(values)
    counts = np.searchsorted(ordered, ordered + width, side="right") - np.arange(ordered.size)
    return float(ordered[counts.argmax()]), int(counts.max())


def _is_dark_tissue(outside: Cells, light: Cells) -> bool:
    """Whether the black that meets the frame is only tissue: scattered, or fading into the rest."""
    if _frame(outside).mean() >= 0.6:
        return False
    black = light == 0
    patches = np.count_nonzero(np.bincount(ndimage.label(black)[0][black]) > 8)
    scattered = patches > 16 and np.count_nonzero(black & ~outside) > 0.3 * outside.sum()
    return bool(scattered) or not _ends_in_step(outside, light)


def _ends_in_step(dark: Cells, light: Cells) -> bool:
    """Whether the light around a dark region is at once as strong as it is further away."""
    touching = _grow(dark, 1)
    near = _grow(touching, 1)
    between = _grow(near, 3)
    close, far = near & ~touching, _grow(between, 1) & ~between
    # Compare each stretch of the edge with its own hinterland, since mosaics are unevenly lit.
    total, count = (
        ndimage.uniform_filter(cells, 13, np.float32)[close] for cells in (light * far, far)
    )
    known = (count > 1e-3) & (total > 0)
    if not known.any():
        return True
    dim, typical = np.quantile(light[close][known] * count[known] / total[known], [0.25, 0.5])
    return bool(typical > 0.65 and dim > 0.35)


def _without_ringing(body: Cells, light: Cells) -> Cells:
    """Peel off the faint halo that compression leaves beside a bright edge."""
    halo = light < 0.1 * _grow(light, 3)
    for _ in range(4):
        body = body & ~(halo & _grow(~body, 1))
    return body


def _without_overlays(body: Cells, reach: int, cell: int) -> Cells:
    """Drop whatever is under 2 × `reach` cells thick, and pieces far slighter than the main one."""
    cores = _shrink(np.pad(body, 1), reach)[1:-1, 1:-1]
    labels, count = ndimage.label(cores)
    if count > 1:
        areas = np.bincount(labels[cores])
        cores = (areas >= min(0.02 * areas.max(), (3 * OVERLAY / cell) ** 2))[labels]
    kept: Cells = body & _grow(cores, reach)
    return kept


def _find_disc(body: Cells, light: Cells) -> Circle | None:
    """The probe's disc, if the outline is a circle wherever the tissue is bright enough to tell."""
    edge = body & ~_shrink(body, 1)
    circle = fit_circle(np.argwhere(edge))
    if circle is None or circle.radius > math.hypot(*body.shape):
        return None
    if np.count_nonzero(body & ~circle.draw(body.shape, inset=-2)) > 0.01 * body.sum():
        return None
    inside = circle.draw(body.shape, inset=2)
    dark = _grow(_shrink(inside & (light == 0), 1), 1)
    if dark.sum() > 0.15 * inside.sum() and _ends_in_step(~_without_ringing(~dark, light), light):
        return None  # a mosaic that loops
    return circle


def _covered_by_labels(disc: Circle, light: Cells, cell: int) -> Cells:
    """Where bright lettering on black runs into the disc from outside, as time stamps do."""
    bright = light > 0.3 * light.max()
    lettering = bright & ~disc.draw(light.shape, inset=-2)
    if not lettering.any():
        return np.zeros(light.shape, bool)
    gap = math.ceil(OVERLAY / 5 / cell)  # between letters, and from them to the edge of their box
    box = (light == 0) & _grow(bright, gap) & disc.draw(light.shape, inset=1)
    labels, _ = ndimage.label(_grow(lettering | box, gap // 2 + 1))
    return _grow(box & np.isin(labels, np.unique(labels[lettering])), gap)


def _clipped_caps(disc: Circle, body: Cells, light: Cells, inset: float) -> Cells:
    """Caps of the disc beyond a straight step: a frame clipped it, and was then padded."""
    centre = np.array([disc.row, disc.column])
    angles = np.radians(np.arange(360))
    directions = np.stack([np.sin(angles), np.cos(angles)])
    along = (np.argwhere(body & ~_shrink(body, 1)) - centre) @ directions
    outline = np.argwhere(body & ~_shrink(np.pad(body, 1), 1)[1:-1, 1:-1])
    reach = ((outline - centre) @ directions).max(0)
    chord = 2 * np.sqrt(np.maximum(disc.radius**2 - reach**2, 0))
    straight = (along > reach - 1.2).sum(0) > 0.7 * chord
    rows, columns = np.ogrid[: body.shape[0], : body.shape[1]]
    caps = np.zeros_like(body)
    for cut in np.flatnonzero(straight & (reach < disc.radius - 1)):
        down, across = directions[:, cut]
        depth = reach[cut] - (rows - disc.row) * down - (columns - disc.column) * across
        close, far = (light[body & (abs(depth - at) < 0.75)].mean() for at in (1.5, 6))
        if close > max(0.65 * far, 0.3 * light[body].mean()):  # dark tissue fades instead
            caps |= depth < inset
    return caps


def _unimaged_holes(body: Cells, light: Cells, cell: int) -> Cells:
    """Sizeable black regions within a mosaic that end in a step, as a lumen does not."""
    holes = np.zeros_like(body)
    dark = _grow(_shrink(body & (light == 0), 1), 1)
    if not dark.any():
        return holes
    labels, _ = ndimage.label(dark)
    boxes = ndimage.find_objects(labels)
    smallest = min(0.02 * body.sum(), (3 * OVERLAY / cell) ** 2)
    for label in np.flatnonzero(np.bincount(labels[dark]) >= smallest):
        around = tuple(slice(max(0, span.start - 8), span.stop + 8) for span in boxes[label - 1])
        hole = ~_without_ringing(labels[around] != label, light[around])
        if _ends_in_step(hole, light[around]):
            holes[around] |= hole
    return holes


def _frame(cells: Cells) -> Cells:
    return np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])


def _reaching_frame(region: Cells) -> Cells:
    labels, count = ndimage.label(region)
    reaches = np.zeros(count + 1, bool)
    reaches[_frame(labels)] = True
    reaches[0] = False
    reaching: Cells = reaches.take(labels)
    return reaching


def _grow(cells: Cells, reach: int) -> Cells:
    """The maximum within `reach` cells. On small arrays, shifts are far quicker than SciPy."""
    cells = cells.copy()
    for view in (cells, cells.T):
        for _ in range(reach):
            np.maximum(view[1:], view[:-1], out=view[1:])
            np.maximum(view[:-1], view[1:], out=view[:-1])
    return cells


def _shrink(region: Cells, reach: int) -> Cells:
    """Erode a region, except from the edges of the image."""
    return ~_grow(~region, reach)
