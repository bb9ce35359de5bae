"""Where in a case's mosaics each class is seen, and which place is most like another case."""

import math
from functools import cached_property

import torch
from torch import Tensor

from pcle_torch.atlas.answers import diagnose
from pcle_torch.atlas.fitted import Fitted
from pcle_torch.atlas.results import Place
from pcle_torch.cohort.records import Case
from pcle_torch.models.search import nearest
from pcle_torch.pipeline.graph import FIELD, Run
from pcle_torch.pipeline.parts.cutting import windows
from pcle_torch.pipeline.parts.part import Part

SHARE = 0.5  # a window's area, in usual fields of view
MOST = 400  # windows in one case, beyond which they overlap less


class Places:
    """Overlapping windows over all mosaics of one case of a run, each answered by itself.

    A window is smaller than the cases that were trained on, so its class is a hint of where to
    look, and less sure than a segment's.
    """

    def __init__(self, atlas: Fitted, run: Run, row: int = 0, without: Case | None = None) -> None:
        self._atlas, self._run, self._row, self._without = atlas, run, row, without

    def class_map(self, number: int) -> Tensor | None:
        """(C,h,w) each class's probability over one mosaic, on the CPU. It is NaN off tissue."""
        own = [i for i, x in enumerate(self._windows[1]) if x.patches[0].mosaic == number]
        if not own or not self._shares.shape[1]:
            return None
        patches = [self._windows[1][i].patches[0] for i in own]
        sums = torch.zeros(*patches[0].grid().shape, self._shares.shape[1])
        for patch, shares in zip(patches, self._shares[own], strict=True):
            gaps = (patch.cells - patch.cells.float().mean(0)).square().sum(1)
            weights = (-2 * math.pi * gaps / len(gaps)).exp()  # σ is half a full window's radius
            sums[patch.cells[:, 1], patch.cells[:, 0]] += weights[:, None] * shares
        return (sums / sums.sum(2, keepdim=True)).permute(2, 0, 1)

    def best_match(self, other: "Places", segment: int | None = None) -> tuple[Place, Place] | None:
        """The window here and the one there that are nearest; here, within one segment if given."""
        (_, here), (_, there) = self._windows, other._windows
        rows = list(range(len(here))) if segment is None else self._within(segment)
        if not rows or not there:
            return None
        distance = self._atlas.method.distance
        gaps, found = nearest(self._signatures[rows], other._signatures, 1, distance)
        best = int(gaps.argmin())
        return _place(here[rows[best]]), _place(there[int(found[best])])

    @cached_property
    def _windows(self) -> tuple[Run, list[Part]]:
        run, parts = self._run, []
        if self._atlas.searches_mosaics:
            total = sum(patch.area for part in self._stretches for patch in part.core)
            usual = float(run.state(FIELD).get("area", total / len(self._stretches)))
            area = SHARE * min(usual, total)
            overlap = min(3, max(1.5, math.sqrt(MOST * area / total)))
            parts = windows(run.corpus, self._row, area, overlap)
        return run.described(parts, self._atlas.plan.described)

    @cached_property
    def _stretches(self) -> list[Part]:
        parts = self._run.stretches(self._atlas.plan.described)[1]
        return [part for part in parts if part.row == self._row]

    @cached_property
    def _signatures(self) -> Tensor:
        return self._windows[0].output(self._atlas.method.signature)

    @cached_property
    def _shares(self) -> Tensor:
        others = torch.tensor(
            [case.is_apart_from(self._without) for case in self._atlas.index.cases]
        )
        shares = diagnose(self._atlas, self._windows[0], others.to(self._run.device))[1]
        return self._atlas.weighed(shares).float().cpu()

    def _within(self, segment: int) -> list[int]:
        """The windows that lie most fully in a segment."""
        core, shares = self._stretches[segment].core, []
        for (patch,) in (part.patches for part in self._windows[1]):
            positions = patch.cells * patch.cell
            own = [x.holds(positions).float().mean() for x in core if x.mosaic == patch.mosaic]
            shares.append(float(sum(own)))
        most = max(shares, default=0)
        return [row for row, share in enumerate(shares) if share > 0.7 * most]


def _place(window: Part) -> Place:
    return Place(window.patches[0].mosaic, window.patches[0].box)
