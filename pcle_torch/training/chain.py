"""The model that is learned end to end: descriptors, their aggregation, and a distance."""

from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from pcle_torch.errors import InputError
from pcle_torch.nn.aggregation import VLAD, Aggregation, SoftWords
from pcle_torch.nn.metrics import WeightedChi2, WeightedEuclidean
from pcle_torch.nn.pairs import Pairs
from pcle_torch.ops.precision import floating, full_precision

_OURS: dict[str, type[SoftWords | VLAD]] = {"SoftWords": SoftWords, "VLAD": VLAD}


class MovingWords(nn.Module):
    """Trains an aggregation's words. Centres move in units of their spread, so any scale suits."""

    PACE = 0.1
    """The temperature's share of the rate. Its gradient keeps one sign, so at the full rate Adam
    cools the words until they are nearly hard, and the centres have little gradient left."""

    spread: Tensor

    def __init__(self, start: Aggregation) -> None:
        super().__init__()
        start.soft = True
        self.start = _Unfinished(start.requires_grad_(False).to(start.centres.dtype))
        self.register_buffer("spread", start.centres.var(0, correction=0).mean().sqrt())
        self.shift = nn.Parameter(torch.zeros_like(start.centres))
        self.warmth = nn.Parameter(start.centres.new_zeros(()))

    def words(self) -> tuple[Tensor, Tensor]:
        """The (K,D) centres and the temperature as they stand."""
        start, factor = self.start.inner, (self.PACE * self.warmth).exp()
        return torch.addcmul(start.centres, self.spread, self.shift), start.temperature * factor

    @full_precision()
    def forward(self, descriptors: Tensor, real: Tensor) -> Tensor:
        """(n,N,D), (n,N) → (n,F): the signatures or, of `SoftWords`, the counts."""
        centres, temperature = self.words()
        words = {"inner.centres": centres, "inner.temperature": temperature}
        out: Tensor = functional_call(self.start, words, (descriptors, real), tie_weights=False)
        return out


class _Unfinished(nn.Module):
    """Leaves word counts as they are, since the distance normalises them."""

    def __init__(self, inner: Aggregation) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, descriptors: Tensor, real: Tensor) -> Tensor:
        sums = self.inner.sums(descriptors, real)
        return sums if isinstance(self.inner, SoftWords) else self.inner.finish(sums)


class Chain(nn.Module):
    """From the inputs of some cases, in each view, to their signatures and distances.

    Args:
        aggregations: one for each view. `SoftWords` and `VLAD` are wrapped in `MovingWords`.
        sizes: the lengths of their signatures.
        distance: chi2, euclidean or cosine. It is given a weight for each feature.
        network: a descriptor module to train. The input is then crops, and not descriptors.
        most: the descriptors that are used of one crop.
    """

    def __init__(
        self,
        aggregations: Sequence[nn.Module],
        sizes: Sequence[int],
        distance: str = "chi2",
        network: nn.Module | None = None,
        most: int = 256,
    ) -> None:
        super().__init__()
        kinds = [type(x).__name__ if type(x) in _OURS.values() else None for x in aggregations]
        self.kinds, self.sizes, self.distance, self.most = kinds, list(sizes), distance, most
        self.network = network
        self.views = nn.ModuleList(
            MovingWords(x) if kind and isinstance(x, Aggregation) else x
            for x, kind in zip(aggregations, kinds, strict=True)
        )
        self.metric = WeightedChi2(sizes) if distance == "chi2" else WeightedEuclidean(sum(sizes))

    @property
    def theta(self) -> Tensor:
        return self.metric.theta

    def own_parameters(self) -> list[nn.Parameter]:
        """Those of the user's modules."""
        modules = [self.network, *(x for x in self.views if not isinstance(x, MovingWords))]
        return [p for module in modules if module is not None for p in module.parameters()]

    def forward(self, inputs: Sequence[Any]) -> Tensor:
        """A `Feed`'s inputs → (n,F) signatures, whose plain distance is the learned one."""
        return self.signatures(inputs)[:, 0]

    def signatures(self, inputs: Sequence[Any]) -> Tensor:
        """The same as one candidate, (n,1,F)."""
        if self.network is not None:
            inputs = [self._describe(self.network, cases) for (cases,) in inputs]
        dtype = floating(self.theta)
        parts = [
            view(rows.to(dtype), real).to(dtype)
            for view, (rows, real) in zip(self.views, inputs, strict=True)
        ]
        if isinstance(self.metric, WeightedChi2) and self.kinds[0] == "SoftWords":
            return self.metric.of_soft_counts(parts)
        signatures = self.metric.signatures(torch.cat(parts, 1))
        return F.normalize(signatures, dim=2) if self.distance == "cosine" else signatures

    def compare(self, signatures: Tensor, pairs: Pairs) -> Tensor:
        return self.metric.compare(signatures, pairs)

    def recipe(self) -> dict[str, Any]:
        """What `rebuilt` needs beside the state, in plain values."""
        own = self.network is not None or None in self.kinds
        return {"own": own, "kinds": self.kinds, "sizes": self.sizes, "distance": self.distance}

    @classmethod
    def rebuilt(cls, recipe: dict[str, Any], state: dict[str, Tensor]) -> Self:
        """A chain that can load this state. It imports nothing that a file names."""
        if recipe["own"]:
            raise InputError(
                "This checkpoint holds the weights of your own modules, but not their code. "
                "Pass model=CohortData(cohort, settings).model()."
            )
        words = [
            _OURS[kind](state[f"views.{i}.start.inner.centres"], 1.0)
            for i, kind in enumerate(recipe["kinds"])
        ]
        return cls(words, recipe["sizes"], recipe["distance"])

    def _describe(self, network: nn.Module, cases: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """A crop is described again in the backward pass, so only one's activations are held."""

        def describe(image: Tensor, mask: Tensor) -> Tensor:
            descriptors, valid, _ = network(image.to(self.theta.dtype), mask)
            places = valid[0].nonzero()[:, 0]
            if len(places) > self.most:
                places = places[torch.linspace(0, len(places) - 1, self.most).long()]
            chosen: Tensor = descriptors[0].index_select(0, places)
            return chosen

        with set_checkpoint_early_stop(False):  # it stops by an error, which would be reported
            rows = [
                torch.cat([checkpoint(describe, *crop, use_reentrant=False) for crop in crops])
                for crops in cases
            ]
        real = [own.new_ones(len(own), dtype=torch.bool) for own in rows]
        return pad_sequence(rows, batch_first=True), pad_sequence(real, batch_first=True)
