"""An examined case's tissue: its mosaics, the maps over them, and where its neighbours match."""

import threading
from collections.abc import Callable
from functools import cache, cached_property, lru_cache

import torch
from PIL import Image
from torch import Tensor

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.examining import examine_case
from pcle_torch.atlas.explain import Explainer
from pcle_torch.atlas.places import Places
from pcle_torch.atlas.results import Place
from pcle_torch.cohort.records import Case
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.graph import Run
from pcle_torch.report.answer.rulers import rulers
from pcle_torch.report.answer.timeline import class_colours
from pcle_torch.report.scale_bar import ScaleBar
from pcle_torch.report.why import class_layer, concept_layer


def places_of_cases(atlas: Atlas, kept: int) -> Callable[[int], Places]:
    """Gives an indexed case's places by its row, and keeps the last so many."""
    return lru_cache(kept)(lambda row: Places(atlas, examine_case(atlas, row)))


class Tissue:
    """One row of a run. All is computed when it is first asked for, from any thread."""

    def __init__(self, atlas: Atlas, run: Run, row: int = 0, without: Case | None = None) -> None:
        self.atlas, self._run = atlas, run
        self._places = Places(atlas, run, row, without)
        self._pieces = run.corpus.pieces[row]
        self._lock = threading.Lock()
        self._heat_maps: Callable[[int], Tensor] = lru_cache(4)(self._explain)
        self._measure = cache(self._width_and_area)
        self.colours = class_colours(atlas.classes, atlas.positive)

    def __len__(self) -> int:
        return len(self._pieces)

    def mosaic(self, number: int) -> Mosaic:
        return self._pieces[number].load()

    def rulers(self, number: int) -> list[ScaleBar]:
        source, working = self._pieces[number].source, self.atlas.settings.pixel_size_um
        size, assumed = working or source.pixel_size_um, source.pixel_size_um is None
        return rulers(self._measure(number)[0], size, assumed)

    def area(self, number: int) -> int:
        return self._measure(number)[1]

    def _width_and_area(self, number: int) -> tuple[int, int]:
        mask = self.mosaic(number).mask
        return mask.shape[1], int(mask.count_nonzero())

    @cached_property
    def mapped_concepts(self) -> list[int]:
        """The numbers of the atlas's concepts that have heat maps."""
        return self._explainer.defined.nonzero()[:, 0].tolist() if self._explainer else []

    def concept_layer(self, number: int, concept: int, size: int) -> Image.Image:
        with self._lock:
            heat = self._heat_maps(number)[concept]
        return concept_layer(self.mosaic(number), heat, size)

    def class_layer(self, number: int, size: int) -> Image.Image:
        """It is clear where no class can be told."""
        with self._lock:
            shares = self._places.class_map(number)
        if shares is None:
            shares = torch.full((len(self.colours), 1, 1), torch.nan)
        return class_layer(self.mosaic(number), shares, list(self.colours.values()), size)

    @property
    def has_places(self) -> bool:
        """Precomputed features have no place in a picture."""
        return bool(self._pieces) and self.atlas.searches_mosaics

    @property
    def has_class_map(self) -> bool:
        return self.has_places and bool(self.colours)

    def match(self, other: Places, segment: int | None) -> tuple[Place, Place] | None:
        """The places here, within one segment or anywhere, and in `other` that are most alike."""
        with self._lock:
            return self._places.best_match(other, segment) if self.has_places else None

    @cached_property
    def _explainer(self) -> Explainer | None:
        if not (self.atlas.concepts and self._pieces):
            return None
        return Explainer.of(self.atlas.method.explained, self._run)

    def _explain(self, number: int) -> Tensor:
        assert self._explainer is not None
        return self._explainer.heat_maps(self.mosaic(number))
