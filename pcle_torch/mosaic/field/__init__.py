"""What counts as tissue: a probe's disc or rectangle, a finished mosaic, or the full frame."""

from pcle_torch.mosaic.field.moving import moving_field
from pcle_torch.mosaic.field.still import Field, still_field, tissue_mask

__all__ = ["Field", "moving_field", "still_field", "tissue_mask"]
