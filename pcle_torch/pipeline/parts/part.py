"""A part of a case's tissue, as cells of its mosaics."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.io.files import bytes_digest, fingerprint
from pcle_torch.mosaic.image import Mosaic, cut_out, region_of_interest
from pcle_torch.pipeline.corpus.corpus import Piece


class Patch(NamedTuple):
    """Some square cells of one mosaic."""

    mosaic: int
    """Its number in the case."""
    shape: tuple[int, int]
    """The mosaic's height and width."""
    cell: int
    """The side of a cell, in pixels."""
    cells: Tensor
    """(n,2) the column and the row of each."""

    @property
    def area(self) -> int:
        return len(self.cells) * self.cell**2

    @property
    def box(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, as shares of the mosaic's sides."""
        size = torch.tensor(self.shape[::-1], dtype=torch.float64) / self.cell
        left, top = (self.cells.amin(0) / size).tolist()
        right, bottom = ((self.cells.amax(0) + 1) / size).clamp_max(1).tolist()
        return left, top, right, bottom

    def grid(self) -> Tensor:
        """(h,w) which cells of the whole mosaic these are."""
        grid = torch.zeros([-(-side // self.cell) for side in self.shape], dtype=torch.bool)
        grid[self.cells[:, 1], self.cells[:, 0]] = True
        return grid

    def holds(self, positions: Tensor) -> Tensor:
        """(n,2) x and y in pixels → (n,) whether each lies in one of the cells."""
        x, y = (positions.long() // self.cell).T
        return self.grid()[y, x]


class Part(NamedTuple):
    row: int
    """Its case."""
    patches: tuple[Patch, ...]
    """In the order of their mosaics."""
    start: float = 0.0
    end: float = 0.0
    recording: int = 0
    """The one of the case's recordings that these seconds are in."""
    whole: bool = False
    """Whether it is all of the case."""
    core: tuple[Patch, ...] = ()
    """The tissue that a stretch stands for, if its patches also take in some around that."""

    @property
    def area(self) -> int:
        return sum(patch.area for patch in self.patches)


@dataclass(frozen=True, kw_only=True)
class CutPiece(Piece):
    """A patch as a picture of its own, for descriptors that take in a whole picture."""

    whole: Piece
    patch: Patch

    @classmethod
    def of(cls, whole: Piece, patch: Patch) -> "CutPiece":
        return cls(**vars(whole), whole=whole, patch=patch)

    @property
    def key(self) -> str:
        cells = bytes_digest(self.patch.cells.numpy().tobytes())
        return fingerprint(super().key, self.whole.key, self.patch.cell, cells)

    def load(self) -> Mosaic:
        if self.key_frame:  # one field of view stands for all parts of its mosaic
            return super().load()
        (image, mask), cell = self.whole.load(), self.patch.cell
        inside = self.patch.grid().repeat_interleave(cell, 0).repeat_interleave(cell, 1)
        part = cut_out(image, mask & inside[: mask.shape[0], : mask.shape[1]])
        return region_of_interest(part) if self.roi else part
