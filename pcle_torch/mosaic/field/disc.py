"""Find a probe's disc by its rim: light reaches it from within, and does not cross it.

What lies inside or far outside has no say, so dark tissue and a second picture do no harm.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pcle_torch.mosaic.field.cells import Cells, box_around, grow, pieces, shrink
from pcle_torch.mosaic.field.circle import Circle, circles_through, fit_circle
from pcle_torch.mosaic.field.outline import OVERLAY, without_ringing

SMALLEST = 0.12  # radius, as a share of the picture's short side
CROSSED = 0.2  # of the rim that is seen: a time stamp may cross so much of it
PANEL = 0.88  # of its box, which a second picture fills and a disc does not
RAYS = np.exp(2j * np.pi * np.arange(180) / 180)


class Disc(NamedTuple):
    circle: Circle
    seen: float
    """The share of the rim, as far as it is in the picture, at which the light ends."""


def outlined_disc(body: Cells) -> Disc | None:
    """The disc on whose rim much of a body's outline lies, if none of the body lies beyond."""
    circle = fit_circle(np.argwhere(body & ~shrink(body, 1)))
    if circle is None or circle.radius > math.hypot(*body.shape):
        return None
    if np.count_nonzero(body & ~circle.draw(body.shape, inset=-2)) > 0.01 * body.sum():
        return None
    return Disc(circle, float(_rims(body, np.array([circle]))[0][0]))


def search_disc(light: Cells, flat: Cells) -> Disc | None:
    """The disc with the longest clean rim, if little but panels and text lies outside it."""
    lit = without_ringing(light > 0, light)
    drawn = lit & grow(flat & lit, 2)  # other shades of a screen, or saturated tissue
    textured, short = lit & ~drawn, min(lit.shape)
    groups = [each for gap in (0, 2, 8) for each in pieces(grow(textured, gap), 3)]
    found = [circles_through(_extremes(group & textured)) for group in groups]
    middle = (np.array(lit.shape) - 1) / 2
    centred = [(*middle, radius) for radius in np.arange(0.4 * short, math.hypot(*middle), 0.5)]
    circles = np.concatenate([*found, np.reshape(centred, (-1, 3))])
    circles = circles[(circles[:, 2] > SMALLEST * short) & (circles[:, 2] < math.hypot(*middle))]
    seen, crossed, length = _rims(lit, circles, drawn)
    scores = np.where(crossed < CROSSED * seen, (seen - 2 * crossed) * length, 0)
    if not scores.any():
        return None
    circle = Circle(*circles[scores.argmax()].tolist())
    edge = np.argwhere(textured & ~shrink(lit, 1) & ~circle.draw(lit.shape, inset=1.5))
    edge = edge[np.hypot(*(edge - circle[:2]).T) < circle.radius + 1.5]
    if seen[scores.argmax()] > 0.5:
        circle = fit_circle(edge) or circle
    inside = circle.draw(lit.shape, inset=-2)
    rest = textured & ~inside
    for piece in pieces(ndimage.binary_fill_holes(lit & ~inside), 4):
        if is_panel(piece):
            rest &= ~piece
    if rest.sum() > 0.5 * (lit & inside).sum():
        return None
    return Disc(circle, float(seen[scores.argmax()]))


def is_panel(piece: Cells) -> bool:
    return bool(piece.sum() > PANEL * box_around(piece).sum())


def _extremes(region: Cells) -> Cells:
    """(N,2): the cells that reach furthest in each of many directions."""
    rows = np.flatnonzero(region.any(1))
    ends = region[rows].argmax(1), region.shape[1] - 1 - region[rows, ::-1].argmax(1)
    points = np.concatenate([np.column_stack([rows, end]) for end in ends])
    found: Cells = points[np.unique((points @ [RAYS.imag, RAYS.real]).argmax(0))]
    return found


def _rims(lit: Cells, circles: Cells, drawn: Cells | None = None) -> tuple[Cells, Cells, Cells]:
    """For (N,3) circles: the shares of the rim where light ends and crosses, and its length."""
    state = np.pad(lit.astype(np.int8), 1, constant_values=-1)
    if drawn is not None:
        state[1:-1, 1:-1][drawn] = 2  # it may be tissue within a rim, and hides what is beyond

    def at(offset: float) -> Cells:
        points = circles[:, 1:2] + 1j * circles[:, :1] + (circles[:, 2:] + offset) * RAYS
        rows = np.rint(points.imag + 1).clip(0, state.shape[0] - 1).astype(int)
        columns = np.rint(points.real + 1).clip(0, state.shape[1] - 1).astype(int)
        found: Cells = state[rows, columns]
        return found

    within, beyond = (at(-0.5) > 0) | (at(-2) > 0), at(1.5)
    ends, crosses = (within & (beyond == 0)).sum(1), (beyond == 1).sum(1)
    known = np.maximum((beyond == 0).sum(1) + crosses, len(RAYS) // 6)
    known = np.maximum(known, (beyond >= 0).sum(1) // 2)
    seen, crossed = ends / known, crosses / known
    return seen, crossed, known * circles[:, 2]


def covered_by_labels(disc: Circle, light: Cells, cell: int) -> Cells:
    """Where bright lettering on black runs into the disc from outside, as time stamps do."""
    bright = light > 0.3 * light.max()
    lettering = bright & ~disc.draw(light.shape, inset=-2)
    if not lettering.any():
        return np.zeros(light.shape, bool)
    gap = math.ceil(OVERLAY / 5 / cell)  # between letters, and from them to the edge of their box
    box = (light == 0) & grow(bright, gap) & disc.draw(light.shape, inset=1)
    labels, _ = ndimage.label(grow(lettering | box, gap // 2 + 1))
    return grow(box & np.isin(labels, np.unique(labels[lettering])), gap)


def clipped_caps(disc: Circle, body: Cells, light: Cells, inset: float) -> Cells:
    """Caps of the disc beyond a straight step: a frame clipped it, and was then padded."""
    centre = np.array([disc.row, disc.column])
    angles = np.radians(np.arange(360))
    directions = np.stack([np.sin(angles), np.cos(angles)])
    along = (np.argwhere(body & ~shrink(body, 1)) - centre) @ directions
    outline = np.argwhere(body & ~shrink(np.pad(body, 1), 1)[1:-1, 1:-1])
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
