"""The field in one picture: a disc if there is one, else a rectangle or a mosaic's outline."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.mosaic.field.cells import (
    Cells,
    border,
    box_around,
    enlarge,
    grow,
    pieces,
    reaching_border,
    reduce,
    shrink,
)
from pcle_torch.mosaic.field.circle import Circle, fit_circle
from pcle_torch.mosaic.field.disc import (
    Disc,
    clipped_caps,
    covered_by_labels,
    is_panel,
    outlined_disc,
    search_disc,
)
from pcle_torch.mosaic.field.outline import body_of, ends_in_step, unimaged_holes
from pcle_torch.mosaic.field.surround import above_background, beside_shades, flat_cells

RIM = 4  # pixels given up along every outline
MAX_CELLS = 2_000_000
CLEAR, TRACE = 0.7, 0.3  # of a rim: enough to show a disc, and to place one that must be there

TOO_DARK = "the tissue is too dark to show where the field ends"
SEVERAL = "it shows more than one picture"
HOLLOW = "a black area with a sharp edge was left out of the disc"


class Field(NamedTuple):
    mask: Cells
    """(H,W) bool."""
    shape: Literal["disc", "rectangle", "outline"]
    doubt: str | None = None
    """Why the mask may be wrong, as a clause."""


def tissue_mask(image: Tensor) -> Tensor:
    """Return the (H, W) bool tissue mask of an (H, W) image of any real dtype, on its device.

    The rim and anything burned in around the tissue are outside; dark tissue within the outline
    is inside. A blank image gives all False.
    """
    if image.ndim != 2 or image.numel() == 0:
        raise InputError(f"Cannot mask an image of shape {tuple(image.shape)}. Give (H, W) grey.")
    if image.dtype == torch.bfloat16:  # NumPy lacks it
        image = image.float()
    return torch.from_numpy(still_field(image.detach().cpu().numpy()).mask).to(image.device)


def still_field(pixels: Cells) -> Field:
    """The field of (H,W) pixels of any real type."""
    short = min(pixels.shape)
    cell = max(min(4, math.ceil(short / 200)), math.ceil(math.sqrt(pixels.size / MAX_CELLS)))
    picture = _Picture(pixels, min(cell, short))
    if picture.values.min() == picture.values.max():
        varies = np.fmin.reduce(pixels, None) < np.fmax.reduce(pixels, None)
        return Field(np.full(pixels.shape, varies), "rectangle")
    return picture.field()


class _Picture:
    def __init__(self, pixels: Cells, cell: int) -> None:
        self.values, self._cell, self._shape = reduce(pixels, cell), cell, pixels.shape
        self._whole = Field(np.ones(pixels.shape, bool), "rectangle")

    def field(self) -> Field:
        light = above_background(self.values)
        if light is None:
            return self._on_screen(flat_cells(self.values)) or self._whole
        body = body_of(light, self._cell)
        solid, disc = _is_solid(body, light), outlined_disc(body)
        if disc and (solid or disc.seen > CLEAR) and light[body].sum() > 0.3 * light.sum():
            holes = unimaged_holes(body, light, self._cell)
            if solid and holes.any() and disc.seen > CLEAR:
                return self._outline(body & ~holes, HOLLOW)
            return self._disc(disc, body, light)
        flat = flat_cells(self.values)
        if not solid:
            return self._on_screen(flat) or self._dark(body, light, flat, disc)
        if not self._is_alone(body, flat) and (field := self._on_screen(flat, light)):
            return field
        parts = pieces(body, 4)
        several = len(parts) > 1 and any(map(is_panel, parts))
        body &= ~unimaged_holes(body, light, self._cell)
        return self._outline(body, SEVERAL if several else None)

    @staticmethod
    def _is_alone(body: Cells, flat: Cells) -> bool:
        """Whether a body is one piece of no regular shape, and so is not part of a screen."""
        return (
            ndimage.label(body)[1] == 1
            and not shrink(body & flat, 3).any()
            and fit_circle(np.argwhere(body & ~shrink(body, 1))) is None
        )

    def _on_screen(self, flat: Cells, *black: Cells) -> Field | None:
        """A clear disc against any flat level, or else a rectangle within a flat border."""
        lights = [*black, *beside_shades(self.values, flat)]
        for light in lights:
            if (disc := search_disc(light, flat)) and disc.seen > CLEAR:
                body = body_of(light, self._cell)
                outside = shrink(body & ~flat & ~disc.circle.draw(body.shape, inset=-2), 4)
                body &= disc.circle.draw(body.shape, inset=-2)
                return self._disc(disc, body, light, SEVERAL if outside.any() else None)
        if black or not lights:  # on black, a rectangle is an outline like any other
            return None
        textured = grow(shrink(~reaching_border(grow(shrink(flat, 1), 2)), 3), 3)
        first, *others = pieces(textured, 2) or [textured]
        box = box_around(first)
        beside = grow(box, 3) & ~grow(box, 1)
        if first.sum() > max(0.93 * box.sum(), 0.05 * box.size) and beside.any():
            several = any(other.sum() > 0.1 * first.sum() for other in others)
            if flat[beside].mean() > CLEAR:
                return self._outline(box, SEVERAL if several else None)._replace(shape="rectangle")
        return None

    def _dark(self, body: Cells, light: Cells, flat: Cells, disc: Disc | None) -> Field:
        """The light is scattered or fades, so its outline is not the field's."""
        height, width = light.shape
        if not body.any() and not light[height // 4 : -height // 4, width // 4 : -width // 4].any():
            return Field(~self._whole.mask, "rectangle")  # only overlays
        if disc and disc.circle.radius > 0.3 * min(light.shape):
            return self._disc(disc, body, light)
        disc, lit = search_disc(light, flat), light > 0
        usual = Circle((height - 1) / 2, (width - 1) / 2, min(height, width) / 2)
        inscribed = Disc(usual, 0.0)

        def holds(each: Disc) -> float:
            return float(each.circle.draw(lit.shape, inset=-1)[lit].mean())

        if not (disc and disc.seen > TRACE and holds(disc) > holds(inscribed) - 0.1):
            if border(lit).mean() > 0.4:
                return self._whole
            if disc is None or holds(disc) < holds(inscribed) + 0.02:
                disc = inscribed
        if disc.seen > 0.5:
            return self._disc(disc, body, light)
        cut = body & ~disc.circle.draw(lit.shape, inset=-2)
        if (
            cut.sum() > 0.002 * body.sum() and body.sum() > 0.8 * lit.sum()
        ):  # a mosaic with a dim edge
            return self._outline(body, TOO_DARK)
        if holds(disc) < (0.8 if disc is inscribed else 0.5):
            return self._whole._replace(doubt=TOO_DARK)
        return self._disc(disc, body, light, TOO_DARK)

    def _disc(self, disc: Disc, body: Cells, light: Cells, doubt: str | None = None) -> Field:
        circle, cell = disc.circle, self._cell
        mask = circle.scaled(cell).draw(self._shape, inset=RIM + cell / 2)
        if _is_solid(body, light) or (disc.seen > CLEAR and body.any()):
            # In scattered light, any black could pass for these.
            covered = covered_by_labels(circle, light, cell)
            covered |= clipped_caps(circle, body, light, RIM / cell + 0.5)
            if covered.any():
                mask &= enlarge(~covered, cell, self._shape)
        return Field(mask, "disc", doubt)

    def _outline(self, body: Cells, doubt: str | None = None) -> Field:
        inner = shrink(body, math.ceil(RIM / self._cell) + 1)
        return Field(enlarge(inner, self._cell, self._shape), "outline", doubt)


def _is_solid(body: Cells, light: Cells) -> bool:
    """Whether the light is a few thick pieces that end in a step, as a mosaic's is."""
    if not body.any() or ndimage.label(body)[1] > 8:
        return False
    fringe = (light > 0.02 * np.quantile(light[body], 0.95)) & grow(body, 12) & ~grow(body, 2)
    if fringe.sum() > 0.6 * np.count_nonzero(body & ~shrink(body, 1)) > 0:
        return False
    black = light == 0
    scattered = np.count_nonzero(black & body) > 0.3 * np.count_nonzero(~body)
    if scattered and border(body).mean() > 0.4:
        patches = np.bincount(ndimage.label(black)[0][black])
        if np.count_nonzero(patches > 8) > 16:
            return False
    return bool(light[body].sum() > 0.6 * light.sum()) and ends_in_step(~body, light)
