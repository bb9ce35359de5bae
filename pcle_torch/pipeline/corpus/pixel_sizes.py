"""From a recording's pixel size to the working scale."""

import math
from collections.abc import Iterable, Sequence

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import MAX_PIXELS
from pcle_torch.mosaic.image import scaled_shape

MAX_RESCALE = 16
"""A pixel size further than this factor from the working scale is taken for a wrong unit."""


def check_pixel_size(size: float | None) -> None:
    if size is not None and not 0 < size < math.inf:
        raise InputError(f"The pixel size is {size}; give a positive number of µm.")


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
            "Check that it is in micrometres."
        )
    return factor


def scale_warnings(own: float | None, working: float | None, how_to_give: str) -> list[str]:
    """A warning if just one of the two sizes is known."""
    if working and not own:
        return [f"The pixel size is unknown and taken to be {working:g} µm. {how_to_give}"]
    if own and not working:
        return ["The atlas's pixel size is unknown, so the image was not rescaled."]
    return []
