"""The steps for descriptors that are averaged instead of counted."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from pcle_torch.io.files import fingerprint
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.graph import Run, State, Step, Training
from pcle_torch.pipeline.views.tiling import describe
from pcle_torch.pipeline.views.view import VERSION, TooSmallError, View
from pcle_torch.progress import track
from pcle_torch.team.sharing import spread

_CONSTANT = 1e-6  # a deviation below this share of a column's mean is a rounding error


class Pooled(Step):
    """Each case's mean descriptor, (n,D). A mosaic's own mean counts by its area of tissue.

    Nothing is fitted, so a case is described once and then read from the cache.
    """

    def __init__(self, view: View) -> None:
        self.view = view
        self.name = f"pooled.{view.name}"

    def views(self) -> list[View]:
        return [self.view]

    def prepare(self, run: Run) -> None:
        run.output(self)

    def transform(self, state: State, run: Run) -> Tensor:
        corpus, rows = run.corpus, range(len(run.corpus))
        means = spread(partial(self._cached_means, run), rows)
        if empty := [row for row in rows if row not in means]:
            raise TooSmallError([(r, f"{corpus.name(r)}: {self.view.too_small}") for r in empty])
        return torch.stack([means[row] for row in rows]).to(run.device)

    def _cached_means(self, run: Run, rows: list[int]) -> Iterator[tuple[int, Tensor]]:
        cache = run.corpus.cache
        keys = {r: fingerprint("pooled", VERSION, run.corpus.key(r), self.view.key) for r in rows}
        means = {row: got["mean"] for row in rows if (got := cache.tensors(keys[row]))}
        yield from means.items()
        if missing := [row for row in rows if row not in means]:
            title = f"Describing ({self.view.name})"
            for row, mean in track(self._means(run, missing), title, len(missing)):
                cache.put_tensors(keys[row], {"mean": mean})
                yield row, mean

    def _means(self, run: Run, rows: list[int]) -> Iterator[tuple[int, Tensor]]:
        """Those of `rows` that yield a descriptor, each with its mean (D,) on the CPU."""
        owners: list[int] = []
        areas: list[int] = []

        def mosaics() -> Iterator[Mosaic]:
            for row in rows:
                for mosaic in run.corpus.mosaics(row):
                    owners.append(row)
                    areas.append(int(mosaic.mask.count_nonzero()))
                    yield mosaic

        chunks = describe(run.store.module(self.view), mosaics(), run.device)
        for row, of_case in groupby(chunks, lambda chunk: owners[chunk.index]):
            weighted, area = [], 0
            for index, of_mosaic in groupby(of_case, lambda chunk: chunk.index):
                parts = [(c.descriptors.cpu().double().sum(0), len(c.positions)) for c in of_mosaic]
                sums, counts = zip(*parts, strict=True)
                weighted.append(torch.stack(sums).sum(0) * (areas[index] / sum(counts)))
                area += areas[index]
            yield row, (torch.stack(weighted).sum(0) / area).float()


class Standardised(Step):
    """A step's columns, with mean 0 and variance 1 over the training cases; 0 if constant there."""

    def __init__(self, step: Step) -> None:
        self.inputs = (step,)
        self.name = f"standardised({step.name})"

    def fit(self, training: Training) -> State:
        values = training.output(self.inputs[0])
        deviation, mean = torch.std_mean(values, dim=0, correction=0)
        varies = deviation > _CONSTANT * mean.abs()
        return {"mean": mean, "scale": torch.where(varies, 1 / deviation, 0)}

    def transform(self, state: State, run: Run) -> Tensor:
        return (run.output(self.inputs[0]) - state["mean"]) * state["scale"]
