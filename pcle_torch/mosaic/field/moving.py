"""The field of a video: the one disc or rectangle in which something keeps moving."""

import numpy as np
from scipy import ndimage

from pcle_torch.mosaic.field.cells import Cells, box_around, enlarge, grow, pieces, reduce, shrink
from pcle_torch.mosaic.field.disc import is_panel
from pcle_torch.mosaic.field.still import SEVERAL, TOO_DARK, Field, still_field
from pcle_torch.mosaic.field.surround import above_background

FLICKER = 0.03  # of the strongest motion: a codec stirs a still picture by less
STROKE = 9  # pixels; those of letters are thinner
SHAPELESS = "what moves in it is neither a disc nor a rectangle"
COVERED = "text or an inset covers part of the tissue, and was left out"


def moving_field(mean: Cells, motion: Cells, usual: Cells, cell: int) -> Field:
    """From the (H,W) mean frame, and two pictures of its blocks of `cell` pixels a side.

    `motion` is their mean change from frame to frame, and `usual` their mean while they change.
    """
    seen = still_field(mean)
    strong = np.maximum(motion - FLICKER * np.quantile(motion, 0.99), 0)
    if not strong.any():
        return seen
    light = above_background(strong)
    moves = (strong if light is None else light) > 0
    field = _shaped(seen, strong, moves, cell)
    covered = enlarge(_insets(usual, moves), cell, mean.shape)
    if _mostly(enlarge(motion > 0.02 * usual, cell, mean.shape)[field.mask], 0.5):
        lasts = enlarge(grow(usual, 1) > 0.7 * reduce(mean, cell) / cell**2, cell, mean.shape)
        covered |= _lettering(mean, field.mask & lasts)
    if (covered & field.mask).any():
        return Field(field.mask & ~covered, field.shape, field.doubt or COVERED)
    return field


def _shaped(seen: Field, motion: Cells, moves: Cells, cell: int) -> Field:
    """The shape of what moves. Where the mean frame agrees, it shows the rim more finely."""
    size = seen.mask.shape
    inside = reduce(seen.mask, cell) > 0
    beside = moves[grow(inside, 6) & ~grow(inside, 4)]
    is_disc = seen.shape == "disc" and moves[inside].mean() > 0.1 and not _mostly(beside, 0.4)
    rim = moves[inside & ~shrink(inside, 1)]
    if is_disc and not seen.doubt and _mostly(rim, 0.9):
        return seen
    stirred = still_field(enlarge(motion, cell, size))
    if stirred.shape == "disc" and not (is_disc and stirred.doubt == TOO_DARK):
        inner = shrink(stirred.mask, cell)  # reducing the frames has spread the motion
        fits = _mostly(rim, 0.9) or _mostly(stirred.mask[seen.mask], 0.98)
        if is_disc and fits and _overlap(seen.mask, stirred.mask) > 0.9:
            return seen._replace(doubt=stirred.doubt and seen.doubt)
        return stirred._replace(mask=inner)
    if is_disc:
        return seen
    found = pieces(grow(shrink(ndimage.binary_fill_holes(moves), 2), 2), 2)
    if not found or stirred.doubt == TOO_DARK:
        return seen._replace(doubt=seen.doubt or TOO_DARK)
    first, *others = sorted(found, key=lambda piece: -motion[piece].sum())
    box = box_around(first)
    within = seen.mask & enlarge(box, cell, size)
    if not is_panel(first):
        return Field(within, "outline", SHAPELESS)
    doubt = SEVERAL if any(other.sum() > 0.1 * first.sum() for other in others) else None
    mask = enlarge(shrink(box, 2), cell, size)
    agrees = np.array_equal(within, seen.mask) and _overlap(seen.mask, mask) > 0.85
    return Field(seen.mask if agrees else mask, "rectangle", doubt)


def _insets(levels: Cells, moves: Cells) -> Cells:
    """Lit rectangles in which nothing moves."""
    still = ~moves & (levels > 0.15 * levels.max())
    found = np.zeros_like(moves)
    for piece in pieces(grow(shrink(still, 3), 3), 4):
        box = box_around(piece)
        if is_panel(piece) and moves[box].mean() < 0.02 and box.mean() < 0.25:
            found |= grow(box, 3)
    return found


def _lettering(mean: Cells, mask: Cells) -> Cells:
    """Around thin white strokes in a mean frame, where moving tissue is blurred."""
    white = (mean > 0.85 * (255 if mean.max() < 256 else mean.max())) & mask
    if not 0 < white.sum() < 0.1 * mask.sum():
        return np.zeros_like(mask)
    ground = grow(-grow(-mean, STROKE // 2), STROKE // 2)
    labels, _ = ndimage.label(white & (ground < 0.6 * mean), np.ones((3, 3)))
    areas = np.bincount(labels.ravel())
    letters = (areas >= STROKE)[labels] & (labels > 0)
    if np.count_nonzero(areas[1:] >= STROKE) < 3 or letters.sum() < 0.5 * areas[1:].sum():
        return np.zeros_like(mask)  # the cores of a raw fibre bundle are mere dots
    return shrink(grow(letters, 3 * STROKE), 2 * STROKE + 3)


def _mostly(flags: Cells, share: float) -> bool:
    return bool(np.count_nonzero(flags) > share * flags.size)


def _overlap(first: Cells, second: Cells) -> float:
    return int((first & second).sum()) / max(1, int((first | second).sum()))
