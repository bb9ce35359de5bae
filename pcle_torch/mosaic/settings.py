"""How recordings become mosaics."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class MosaicSettings:
    """The `mosaic.*` keys."""

    remove_fibres: bool = False
    """Smooth away the honeycomb of fibre cores that raw images show."""
    canvas: int = field(default=3072, metadata={"range": (256, 15_000)})
    """The longest side of a mosaic, in pixels; a new one starts there."""
    describe: str = field(default="mosaics", metadata={"choices": ("mosaics", "key_frames")})
    """`key_frames` takes one field of view from the middle of each stable stretch."""
    roi: bool = False
    """Crop each mosaic to the largest upright rectangle inside its mask."""
