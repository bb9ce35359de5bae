"""What is being looked at, an upload or a case of the atlas, and the searches made with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from fastapi import HTTPException
from torch import Tensor

from pcle_torch.atlas.examining import examine_case
from pcle_torch.atlas.explain import Explainer
from pcle_torch.atlas.results import QueryResult
from pcle_torch.cohort.cohort import Case
from pcle_torch.errors import InputError
from pcle_torch.mosaic.image import Mosaic, cut_out
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.views.view import TooSmallError
from pcle_torch.web.site import GONE, Edition

NEIGHBOURS = 5

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of a mosaic's width and height."""


@dataclass(eq=False)
class Subject:
    edition: Edition
    title: str
    run: Run
    """Over this one case."""
    case: Case | None = None
    """If the atlas holds it. Its own patient is then left out of its neighbours."""
    video_files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        self.heat_maps: Callable[[int], Tensor] = lru_cache(4)(self._heat_maps)

    @classmethod
    def of_case(cls, edition: Edition, row: int) -> "Subject":
        case = edition.cases[row]
        return cls(edition, case.id, examine_case(edition.atlas, row), case, edition.videos(row))

    @property
    def mosaic_count(self) -> int:
        return len(self.run.corpus.pieces[0])

    def mosaic(self, number: int) -> Mosaic:
        if not 0 <= number < self.mosaic_count:
            raise HTTPException(404, GONE)
        return self.run.corpus.pieces[0][number].load()

    @cached_property
    def result(self) -> QueryResult:
        return self._answer(self.run)

    @cached_property
    def explainer(self) -> Explainer | None:
        atlas = self.edition.atlas
        if not (atlas.concepts and atlas.searches_mosaics):
            return None
        return Explainer.of(atlas.method.explained, self.run)

    def within(self, number: int, box: Box) -> QueryResult:
        """The answer for a region's signature alone."""
        image, mask = self.mosaic(number)
        height, width = mask.shape
        rows = slice(math.floor(box[1] * height), math.ceil(box[3] * height))
        columns = slice(math.floor(box[0] * width), math.ceil(box[2] * width))
        region = cut_out(image[rows, columns], mask[rows, columns])
        too_small = InputError("The box holds too little tissue to search with. Draw a larger one.")
        if not region.mask.any():
            raise too_small
        try:
            return self._answer(self.edition.atlas.examine_mosaics([region]))
        except TooSmallError:
            raise too_small from None

    def _answer(self, run: Run) -> QueryResult:
        patient = self.case.patient if self.case else None
        return self.edition.atlas.answer(run, NEIGHBOURS, without_patient=patient)[0]

    def _heat_maps(self, number: int) -> Tensor:
        if self.explainer is None:
            raise HTTPException(404, GONE)
        return self.explainer.heat_maps(self.mosaic(number))


def read_box(text: str) -> Box:
    try:
        left, top, right, bottom = map(float, text.split(","))
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    except ValueError:
        pass
    raise InputError("A box is left,top,right,bottom, each from 0 to 1.")
