"""What an atlas holds: its settings, what was fitted, and its index."""

import os
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from pcle_torch.atlas.index import Index
from pcle_torch.atlas.plan import Plan
from pcle_torch.cohort.cells import folded
from pcle_torch.models.decision import weighed
from pcle_torch.models.operating_point import COUNTS, OperatingPoint
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.graph import State
from pcle_torch.pipeline.methods import Method
from pcle_torch.pipeline.steps.own import needs_of
from pcle_torch.settings import Settings
from pcle_torch.settings.operating_point import Goal
from pcle_torch.version import __version__

PathLike = str | os.PathLike[str]


@dataclass(repr=False, eq=False)
class Fitted:
    """All that an atlas holds."""

    settings: Settings
    """As resolved in training: with its stages, method and working scale."""
    classes: tuple[str, ...]
    """The labels that it knows."""
    concepts: tuple[str, ...]
    """Empty without the stage `semantics`."""
    simulated: bool
    """Whether it was trained on simulated data."""
    states: dict[str, State]
    index: Index
    corpus: Corpus | None = None
    """What was read to fit it; None once it is stored and loaded."""
    version: str = __version__
    """Of the pcle_torch that trained it."""

    def __len__(self) -> int:
        return len(self.index.cases)

    @cached_property
    def plan(self) -> Plan:
        plan = Plan.of(self.settings)
        plan = replace(plan, spreads=plan.strangeness.name in self.states)
        return replace(plan, refittable=all(x.name in self.index.outputs for x in plan.indexed))

    @property
    def method(self) -> Method:
        """The method that this atlas searches with."""
        return self.plan.search

    @property
    def positive(self) -> str | None:
        """The diseased class, if `data.positive` named one of the classes in training."""
        named = folded(self.settings.data.positive or "")
        return next((label for label in self.classes if folded(label) == named), None)

    @property
    def operating_point(self) -> OperatingPoint | None:
        """The threshold that training chose for `classifier.operating_point`, if that was set."""
        diagnosis = self.plan.diagnosis
        state = self.states[diagnosis.classifier.name] if diagnosis else {}
        if "threshold" not in state or self.positive is None:
            return None
        measure, target = Goal.read(self.settings.classifier.operating_point)
        threshold, met = float(state["threshold"]), bool(state["met"])
        counts = dict(zip(COUNTS, state["counts"].tolist(), strict=True))
        return OperatingPoint(self.positive, threshold, measure, target, met, counts)

    def weighed(self, shares: Tensor) -> Tensor:
        """(n, C) probabilities as the decision weighs them: the greatest is the class called."""
        diagnosis = self.plan.diagnosis
        return weighed(shares, self.states[diagnosis.classifier.name]) if diagnosis else shares

    def strengths(self, values: Tensor) -> dict[str, float]:
        """One case's row of the concept step, as each defined concept's value from 0 to 1."""
        defined = self.states[self.method.concepts.name]["defined"].tolist()
        found = zip(self.concepts, values.clamp(0, 1).tolist(), defined, strict=True)
        return {name: value for name, value, known in found if known}

    def case_strengths(self, row: int) -> dict[str, float]:
        """The concepts of an indexed case."""
        values = self.index.outputs.get(self.method.concepts.name)
        return {} if values is None else self.strengths(values[row])

    def undefined_concepts(self) -> list[str]:
        """A warning for the concepts that could not be learned."""
        learned = self.case_strengths(0)
        names = ", ".join(name for name in self.concepts if name not in learned)
        why = "the training cases do not have it both present and absent, or look the same"
        return [f"No estimate of {names}: {why}."] if names else []

    @property
    def searches_mosaics(self) -> bool:
        """Whether tissue alone makes a query, with no precomputed features beside it."""
        return not needs_of([self.method.signature]).features
