"""A picture's scale bars: one for each step of the zoom."""

from pcle_torch.report.scale_bar import ScaleBar, scale_bar

ZOOMS = (1, 2, 4, 8)  # as in zoom.js


def rulers(width: int, pixel_size_um: float | None, assumed: bool = False) -> list[ScaleBar]:
    """For a mosaic `width` pixels wide. There are none where their size is unknown."""
    bars = filter(None, (scale_bar(width, pixel_size_um, 0.3 / zoom) for zoom in ZOOMS))
    return [ScaleBar(x.label + " (assumed)" * assumed, round(x.share, 5)) for x in bars]
