"""From a recording's pixel size, or its field of view, to the working scale."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pcle_torch.cohort.cells import FIELDS_UM
from pcle_torch.cohort.cohort import Recording
from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import MAX_PIXELS
from pcle_torch.mosaic.image import scaled_shape

MAX_RESCALE = 16
"""A pixel size further than this factor from the working scale is taken for a wrong unit."""
AGREEING = 1.15
"""Two pixel sizes within this factor say the same: a probe's stated field is a round number."""

Origin = Literal["given", "field", "file", "atlas", "assumed", "unknown"]
_ORIGINS = {
    "given": "as given",
    "field": "from the field of view",
    "file": "as the file states",
    "atlas": "the atlas's own",
    "assumed": "ASSUMED to be the atlas's",
}


@dataclass(frozen=True)
class Scale:
    """The scale at which a recording was read. As text, it is a sentence that says so."""

    pixel_size_um: float | None
    source: Origin
    """Where that came from. It is `unknown` if the atlas has no pixel size to assume."""
    field_um: float | None
    """How far the field of view is across, at that pixel size."""
    atlas_pixel_size_um: float | None
    """The working scale, to which it was brought."""

    def __str__(self) -> str:
        own, working = self.pixel_size_um, self.atlas_pixel_size_um
        if own is None:
            return "Scale: unknown. Its pixels are taken to be the size of the atlas's."
        text = f"Scale: {own:.3g} µm a pixel, {_ORIGINS[self.source]}"
        if self.field_um:
            text += f" ({self.field_um:.0f} µm across)"
        if working and f"{own:.3g}" != f"{working:.3g}":
            text += f", brought to the atlas's {working:.3g} µm"
        return text + "."

    def warnings(self, how_to_give: str) -> list[str]:
        """A warning if just one of the two sizes is known."""
        if self.source == "assumed":
            return [
                f"The pixel size is unknown and taken to be {self.pixel_size_um:.3g} µm, the "
                f"atlas's. With another probe or export, the class may be wrong. {how_to_give}"
            ]
        if self.pixel_size_um and not self.atlas_pixel_size_um:
            return ["The atlas's pixel size is unknown, so the image was not rescaled."]
        return []


def scale_of(
    recording: Recording, stated: float | None, across: int | None, working: float | None
) -> Scale:
    """The user's pixel size, else their field of view, else the file's, else the working scale.

    `across` is the longer side of the field of view in pixels, if that is known yet.
    """
    of_field = recording.field_um / across if recording.field_um and across else None
    sizes: dict[Origin, float | None] = {
        "given": recording.pixel_size_um,
        "field": of_field,
        "file": stated,
        "assumed": working,
    }
    for source, size in sizes.items():
        if size:
            return Scale(size, source, round(size * across, 3) if across else None, working)
    return Scale(None, "unknown", None, None)


def disagreements(recording: Recording, stated: float | None, scale: Scale) -> list[str]:
    """A warning for each statement of the scale that was overruled by a different one."""

    def differ(first: float | None, second: float | None) -> bool:
        return bool(first and second and not 1 / AGREEING <= first / second <= AGREEING)

    found = []
    if differ(recording.field_um, scale.field_um):
        found.append(
            f"Its field of view is given as {recording.field_um:g} µm, but the pixel size, which "
            f"was used, makes it {scale.field_um:.0f} µm. Correct one of them."
        )
    if differ(stated, scale.pixel_size_um):
        found.append(
            f"The file states a pixel size of {stated:.3g} µm, but the scale that you gave was "
            f"used: {scale.pixel_size_um:.3g} µm."
        )
    return found


def check_scale(pixel_size_um: float | None, field_um: float | None = None) -> None:
    """Refuse a query's scale if it cannot be meant."""
    if pixel_size_um is not None and field_um is not None:
        raise InputError("Give the pixel size or the field of view, not both.")
    if pixel_size_um is not None and not 0 < pixel_size_um < math.inf:
        raise InputError(f"The pixel size is {pixel_size_um}; give a positive number of µm.")
    if field_um is not None and not FIELDS_UM[0] <= field_um <= FIELDS_UM[1]:
        raise InputError(
            f"The field of view is {field_um:g}; give its width in µm, from {FIELDS_UM[0]} to "
            f"{FIELDS_UM[1]:,}, such as 240."
        )


def scale_factor(
    name: object, own: float | None, working: float | None, shapes: Iterable[Sequence[int]] = ()
) -> float:
    """What pictures of these shapes are enlarged by: 1 unless both sizes are known."""
    if not (own and working):
        return 1.0
    factor = own / working
    if not 1 / MAX_RESCALE <= factor <= MAX_RESCALE or any(
        math.prod(scaled_shape(tuple(shape), factor)) > MAX_PIXELS for shape in shapes
    ):
        raise InputError(
            f"{name}: its pixel size of {own:g} µm is too far from the working scale of "
            f"{working:g} µm (at most {MAX_RESCALE}×, and {MAX_PIXELS:,} pixels after rescaling). "
            "Check that it, or the field of view, is in micrometres."
        )
    return factor
