"""Why a case scores as it does: where its concepts are seen, and what each word looks like."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.models.semantics import to_unit_range
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.ops.precision import full_precision
from pcle_torch.pipeline.graph import Lexicon, Run
from pcle_torch.pipeline.steps.concepts import Concepts, Fisher
from pcle_torch.pipeline.views.tiling import Chunk, describe

MAP_CELLS = 256  # along a heat map's longer side, at most
PATCH_CASES = 48  # searched for typical patches


@dataclass(frozen=True)
class Explainer:
    """The fitted words and Fisher weights of a concept step."""

    run: Run
    lexicons: list[Lexicon]
    weights: Tensor
    """(C,K)."""
    low: Tensor
    high: Tensor
    defined: Tensor

    @classmethod
    def of(cls, step: Concepts, run: Run) -> "Explainer | None":
        """None if the concepts do not come from words."""
        fisher = step.scores
        if not isinstance(fisher, Fisher) or not (lexicons := fisher.signature.lexicons(run)):
            return None
        if any(lexicon.view.features for lexicon in lexicons):  # they have no place in a picture
            return None
        return cls(run, lexicons, run.state(fisher)["weights"].float(), **run.state(step))

    @full_precision()
    def heat_maps(self, mosaic: Mosaic) -> Tensor:
        """(C,h,w) over the whole mosaic: what a case would score if it all looked like each place.

        The scale is the star plot's, not clipped. It is NaN where no descriptor is near.
        """
        cell = max(4, math.ceil(max(mosaic.mask.shape) / MAP_CELLS))
        height, width = (math.ceil(side / cell) for side in mosaic.mask.shape)
        total = self.weights.new_zeros(height, width, len(self.weights))
        for lexicon in self.lexicons:
            sums = total.new_zeros(height * width, len(self.weights) + 1)
            for chunk in self._describe(lexicon, mosaic):
                counts = lexicon.vocabulary.assign(chunk.descriptors) * lexicon.weights
                votes = counts @ self.weights[:, lexicon.columns].T
                x, y = (chunk.positions / cell).long().T
                sums.index_add_(0, y * width + x, torch.cat([votes, counts.sum(1, True)], 1))
            near = _blur(sums.view(height, width, -1), max(lexicon.view.radius / 2 / cell, 1.5))
            total += lexicon.share * near[..., :-1] / near[..., -1:]
        return to_unit_range(total, self.low, self.high).permute(2, 0, 1)

    @full_precision()
    def typical_patches(
        self, lexicon: Lexicon, mosaics: Callable[[int], Iterator[Mosaic]], rows: list[int]
    ) -> list[list[Mosaic]]:
        """For each word, the patches nearest to its centre, from up to four different cases."""
        centres, radius = lexicon.vocabulary.centres, lexicon.view.radius
        best: list[list[tuple[float, Mosaic]]] = [[] for _ in centres]
        for row in rows[:: math.ceil(len(rows) / PATCH_CASES)]:
            own: dict[int, tuple[float, Mosaic]] = {}
            for mosaic in mosaics(row):
                for chunk in self._describe(lexicon, mosaic):
                    distances, words = torch.cdist(chunk.descriptors, centres).min(1)
                    for word in words.unique().tolist():
                        distance, i = distances.masked_fill(words != word, math.inf).min(0)
                        if word not in own or distance < own[word][0]:
                            own[word] = float(distance), _patch(mosaic, chunk.positions[i], radius)
            for word, found in own.items():
                best[word] = sorted([*best[word], found], key=lambda each: each[0])[:4]
        return [[patch for _, patch in found] for found in best]

    def _describe(self, lexicon: Lexicon, mosaic: Mosaic) -> Iterator[Chunk]:
        return describe(self.run.store.module(lexicon.view), [mosaic], self.run.device)


def _blur(cells: Tensor, sigma: float) -> Tensor:
    """A Gaussian over the first two axes of (h,w,C), cut off at three σ."""
    reach = math.ceil(3 * sigma)
    taps = torch.arange(-reach, reach + 1, device=cells.device).div(sigma).square().div(-2).exp()
    planes = F.conv2d(cells.permute(2, 0, 1)[:, None], taps.view(1, 1, 1, -1), padding=(0, reach))
    return F.conv2d(planes, taps.view(1, 1, -1, 1), padding=(reach, 0))[:, 0].permute(1, 2, 0)


def _patch(mosaic: Mosaic, position: Tensor, radius: int) -> Mosaic:
    x, y = position.round().long().tolist()
    box = slice(max(y - radius, 0), y + radius + 1), slice(max(x - radius, 0), x + radius + 1)
    return Mosaic(mosaic.image[box].clone(), mosaic.mask[box].clone())
