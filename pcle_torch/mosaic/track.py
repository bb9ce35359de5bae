"""When each part of a mosaic was seen."""

from typing import NamedTuple

import torch
from torch import Tensor


class Track(NamedTuple):
    """The probe's path over one mosaic, on the CPU."""

    times: Tensor
    """(T,) seconds in the recording, of each frame."""
    centres: Tensor
    """(T,2) x and y of each frame's centre, in the mosaic's pixels."""
    field: float
    """The area of one field of view, in the mosaic's pixels."""

    def scaled(self, factor: float) -> "Track":
        return Track(self.times, self.centres * factor, self.field * factor**2)

    def within(self, box: tuple[slice, slice]) -> "Track":
        """The same path over these rows and columns of the mosaic."""
        return self._replace(centres=self.centres - torch.tensor([box[1].start, box[0].start]))

    def tensors(self) -> dict[str, Tensor]:
        return {"times": self.times, "centres": self.centres, "field": torch.tensor([self.field])}

    @classmethod
    def of(cls, stored: dict[str, Tensor]) -> "Track":
        """From `tensors`."""
        return cls(stored["times"], stored["centres"], float(stored["field"]))
