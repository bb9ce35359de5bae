"""The steps that turn a view's descriptors into one signature a case, as `aggregation` says."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance
from pcle_torch.models.vocabulary import balanced_quota, check_finite
from pcle_torch.nn.aggregation import VLAD, Aggregation
from pcle_torch.pipeline.graph import Run, State, Step, Training
from pcle_torch.pipeline.views.own_aggregation import OwnAggregation, distance_of
from pcle_torch.pipeline.views.samples import reservoir
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings

MOST_DESCRIPTORS = 2**14
"""Of one case, for a user's module, which needs them all at once. A larger case is sampled."""


class Aggregated(Step):
    """A view's vocabulary, and the module that makes each case's signature with it, (n,F)."""

    kind: str
    distance: Distance

    def __init__(self, view: View, count: int) -> None:
        self.view, self.count = view, count
        self.name = f"{self.kind}.{view.name}.{count}"

    @abstractmethod
    def module(self, state: State, settings: Settings) -> nn.Module:
        """A new, trainable module from the fitted state: (B,N,D) and (B,N) valid → (B,F)."""

    def views(self) -> list[View]:
        return [self.view]

    def prepare(self, run: Run) -> None:
        run.store.sample_sizes(self.view, range(len(run.corpus)))

    def fit(self, training: Training) -> State:
        from pcle_torch.models.estimators.vocabulary import Vocabulary

        words, sizes = training.settings.words, training.sample_sizes(self.view)
        quota = balanced_quota(sizes, training.patients.tolist(), words.sample)
        vocabulary = Vocabulary(
            self.count,
            soft=words.soft,
            softness=words.softness,
            sample=words.sample,
            iterations=words.iterations,
            seed=training.settings.seed,
        )
        return vocabulary.fit(training.samples(self.view, quota)).state()

    def transform(self, state: State, run: Run) -> Tensor:
        return aggregate(self.module(state, run.settings), self.view, run)


class Residuals(Aggregated):
    """Each case's VLAD, (n,K·D)."""

    kind, distance = "vlad", "euclidean"

    def module(self, state: State, settings: Settings) -> VLAD:
        return VLAD(state["centres"], state["temperature"], soft=settings.words.soft)


class OwnSignatures(Aggregated):
    """What a user's module makes of each case. The state holds its weights too."""

    kind = "own"

    def __init__(self, view: View, count: int, config: dict[str, Any]) -> None:
        super().__init__(view, count)
        self.config, self.distance = config, distance_of(config)

    def fit(self, training: Training) -> State:
        words = super().fit(training)
        module = OwnAggregation(self.config, **words, seed=training.settings.seed)
        return words | module.state_dict()

    def module(self, state: State, settings: Settings) -> OwnAggregation:
        weights = dict(state)
        words = weights.pop("centres"), weights.pop("temperature")
        module = OwnAggregation(self.config, *words, settings.seed)
        module.load_state_dict(weights)
        return module


@torch.no_grad()
def aggregate(module: nn.Module, view: View, run: Run) -> Tensor:
    """(n,F) the signatures that an `Aggregated.module` gives a run's cases, in bounded memory."""
    module = module.to(run.device).eval()
    if isinstance(module, Aggregation):
        sums = run.store.totals(view, module.run_sums())
        check_finite(sums)
        return module.finish(sums)
    assert isinstance(module, OwnAggregation)
    widths = set()

    def one_case(chunks: Iterator[Tensor]) -> Tensor:
        drawn = reservoir(chunks, MOST_DESCRIPTORS, torch.Generator().manual_seed(0))
        rows = drawn["descriptors"][drawn["places"].argsort().to(run.device)][None]
        signature: Tensor = module(rows, rows.new_ones(rows.shape[:2], dtype=torch.bool))[0]
        widths.add(len(signature))
        if len(widths) > 1:
            raise InputError(f"{module.title} gave the lengths {sorted(widths)}. Keep to one.")
        return signature

    signatures = run.store.reduced(view, one_case)
    if not signatures.isfinite().all():
        raise InputError(f"{module.title} gave NaN or infinity. Correct the module.")
    if module.distance == "chi2" and signatures.min() < 0:
        raise InputError(f"{module.title} gave negative values, which chi2 cannot compare.")
    return signatures
