"""The scale bar of a picture of tissue."""

import math
from typing import NamedTuple


class ScaleBar(NamedTuple):
    label: str
    """Such as "100 µm"."""
    share: float
    """Its length, as a share of the picture's width. So it holds however large that is shown."""


def scale_bar(width: float, pixel_size_um: float | None, at_most: float = 0.25) -> ScaleBar | None:
    """For a picture that spans `width` pixels of a mosaic. None where their size is unknown.

    The bar is the longest of 1, 2 or 5 times a power of ten that takes `at_most` of the width.
    """
    if not pixel_size_um:
        return None
    across = width * pixel_size_um
    length = _round_length(across * at_most)
    label = f"{length:g} µm" if length < 1000 else f"{length / 1000:g} mm"
    return ScaleBar(label, length / across)


def pixel_bar(width: float, at_most: float = 0.25) -> ScaleBar:
    """The same in pixels, to compare pictures whose scale is unknown."""
    length = _round_length(width * at_most)
    return ScaleBar(f"{length:g} pixels", length / width)


def _round_length(room: float) -> float:
    room *= 1 + 1e-9  # a length that just fits must not be lost to rounding
    power = 10.0 ** math.floor(math.log10(room))
    return max(step * power for step in (1, 2, 5) if step * power <= room)
