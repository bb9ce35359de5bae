"""The steps of the stage `semantics`."""

from torch import Tensor

from pcle_torch.models.semantics import (
    Kernel,
    both_values,
    concept_margins,
    fit_concept_svms,
    to_unit_range,
)
from pcle_torch.nn.fisher import FisherProjection
from pcle_torch.pipeline.graph import Run, State, Step, Training


class Fisher(Step):
    """The semantic signature of a visual one, (n,C)."""

    def __init__(self, signature: Step) -> None:
        self.signature, self.inputs = signature, (signature,)
        self.name = f"fisher({signature.name})"

    def fit(self, training: Training) -> State:
        from pcle_torch.models.estimators.fisher import FisherSemantics

        model = FisherSemantics(training.settings.semantics.epsilon)
        return {
            "weights": model.fit(training.output(self.signature), training.annotations()).weights_
        }

    def transform(self, state: State, run: Run) -> Tensor:
        project = FisherProjection(state["weights"]).requires_grad_(False)
        scores: Tensor = project(run.output(self.signature))
        return scores.float()


class ConceptSVMs(Step):
    """The paper's rivals to the Fisher weights: each concept's margin, (n,C)."""

    def __init__(self, signature: Step, kernel: Kernel) -> None:
        self.signature, self.kernel, self.inputs = signature, kernel, (signature,)
        self.name = f"{kernel}_concept_svms({signature.name})"

    def fit(self, training: Training) -> State:
        signatures, cost = training.output(self.signature), training.settings.classifier.cost
        return fit_concept_svms(signatures, training.annotations(), self.kernel, cost)

    def transform(self, state: State, run: Run) -> Tensor:
        return concept_margins(run.output(self.signature), state, self.kernel).float()


class Concepts(Step):
    """Concept scores with the training minimum at 0 and the maximum at 1, not clipped, (n,C).

    The state's `defined` (C,) is false for a concept that lacks one of its values in training,
    or whose score is the same for all those cases.
    """

    def __init__(self, scores: Step) -> None:
        self.scores, self.inputs = scores, (scores,)
        self.name = f"concepts({scores.name})"

    def fit(self, training: Training) -> State:
        low, high = training.output(self.scores).aminmax(dim=0)
        defined = both_values(training.annotations()) & (high > low)
        return {"low": low, "high": high, "defined": defined}

    def transform(self, state: State, run: Run) -> Tensor:
        return to_unit_range(run.output(self.scores), state["low"], state["high"])
