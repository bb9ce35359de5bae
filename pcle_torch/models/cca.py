"""CCA and multi-view CCA, the baselines of Gu et al. 2016. They see the paired rows alone."""

import torch
from torch import Tensor

from pcle_torch.errors import TooLittleError
from pcle_torch.models.mvmme import AUTO_COMPONENTS, Choice, Paired
from pcle_torch.models.subspaces import Embedding, Projection, Side


class CCAProblem:
    """A block for each view and one for histology, each whitened with the same ridge.

    The embedding is the top eigenvectors of the covariances between blocks; a mosaic's is the sum
    over its views. With one view this is CCA, and the eigenvalues are minus the correlations.
    """

    def __init__(self, data: Paired) -> None:
        if len(data.owners) < 2:
            raise TooLittleError(
                f"CCA needs at least two training cases with histology, not {len(data.owners)}",
                "Fill in the `histology` column, or leave the method out.",
            )
        self.sides = [Side.of([view[data.owners]], "a view") for view in data.views]
        self.sides.append(Side.of([data.histology], "the histology"))
        self.ranks = [len(side.variances) for side in self.sides]
        scores = torch.cat([side.rows @ side.axes for side in self.sides], 1)
        own = torch.block_diag(*(scores.new_ones(rank, rank) for rank in self.ranks))
        self.between: Tensor = scores.T @ scores / len(scores) * (1 - own)

    @property
    def size(self) -> int:
        return sum(self.ranks)

    def components(self, choice: Choice) -> int:
        return min(choice.components or min(AUTO_COMPONENTS, *self.ranks), self.size)

    def matrix(self, choice: Choice) -> Tensor:
        whitening = torch.cat([side.whitening(choice.ridge) for side in self.sides])
        return -self.between * whitening * whitening[:, None]

    def embedding(self, choice: Choice, values: Tensor, vectors: Tensor) -> Embedding:
        parts = (vectors * len(self.sides) ** 0.5).split(self.ranks)
        *views, histology = (
            side.projection(choice.ridge, part)
            for side, part in zip(self.sides, parts, strict=True)
        )
        joined = Projection(*(torch.cat(pieces) for pieces in zip(*views, strict=True)))
        scale = torch.cat([side.scale for side in self.sides[:-1]])
        return Embedding(joined, histology, values).with_fixed_signs(scale)
