"""The steps of the method `fused`: views weighed for retrieval, for diagnosis and for concepts."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.models.fusion import (
    Weights,
    fuse,
    ideal_points,
    spread_over,
    weigh_features,
    weigh_views,
)
from pcle_torch.models.search import Distance
from pcle_torch.models.semantics import both_values
from pcle_torch.nn.pairs import Judgements
from pcle_torch.pipeline.graph import Run, State, Step, Training
from pcle_torch.pipeline.steps.embedding import Balanced
from pcle_torch.pipeline.steps.learned_distance import judgements, label_pairs
from pcle_torch.training.selection import Outcome, obstacle


class Flattened(Step):
    """A signature as points whose Euclidean distance is like its own distance.

    The square roots of histograms give Hellinger's distance, which is within a factor 2 of χ².
    """

    def __init__(self, step: Step, distance: Distance) -> None:
        self.inputs, self.distance = (step,), distance
        self.name = f"flat({step.name})"

    def transform(self, state: State, run: Run) -> Tensor:
        rows = run.output(self.inputs[0])
        return {"chi2": torch.sqrt, "cosine": F.normalize}.get(self.distance, torch.clone)(rows)


def _views(joined: Balanced, training: Training) -> list[Tensor]:
    widths = [training.output(part).shape[1] for part in joined.inputs]
    return list(training.output(joined).split(widths, 1))


class Fused(Step):
    """The weighted views, with the place that they predict for a case, for the Euclidean distance.

    It learns as `metric.target` says or, `by_labels`, from the labels. With nothing to learn from,
    the views count equally.
    """

    def __init__(self, joined: Balanced, *, by_labels: bool = False) -> None:
        self.joined, self.inputs, self.by_labels = joined, (joined,), by_labels
        self.name = f"{'fused_by_labels' if by_labels else 'fused'}({joined.name})"

    def fit(self, training: Training) -> State:
        return self._fit(training, (label_pairs if self.by_labels else judgements)(training))

    def refitted(self, training: Training, rows: Tensor) -> State | None:
        state = training.state(self)
        weights = Weights(state["shares"], state["ridge"])
        return self._fit(training, label_pairs(training, rows), weights)

    def transform(self, state: State, run: Run) -> Tensor:
        joined = run.output(self.joined)
        return fuse(joined, state["scale"], state["coefficients"], state["typical"])

    def _fit(self, training: Training, judged: Judgements, weights: Weights | None = None) -> State:
        views, points = _views(self.joined, training), ideal_points(judged)
        if points is None:
            outcome, like = obstacle(judged) or Outcome.NO_SPREAD, views[0].double()
            weights = Weights(like.new_full([len(views)], 1 / len(views)), like.new_ones(()))
            coefficients = like.new_zeros(sum(view.shape[1] for view in views), 1)
        else:
            outcome, points = Outcome.LEARNED, points.to(training.device)
            known = [view[judged.cases] for view in views]
            patients = training.patients[judged.cases]
            weights = weights or weigh_views(known, points, patients, training.settings.seed)
            coefficients = weigh_features(known, points, weights)
        predicted = torch.cat(views, 1) @ coefficients.float()
        return weights._asdict() | {
            "scale": spread_over(weights.shares.sqrt(), views).float(),
            "coefficients": coefficients.float(),
            "typical": predicted.square().sum(1).mean(),
            "outcome": torch.tensor(int(outcome)),
        }


class FusedConcepts(Step):
    """Each concept's score, (n,C), from views and features weighed for the annotations."""

    def __init__(self, joined: Balanced) -> None:
        self.joined, self.inputs = joined, (joined,)
        self.name = f"fused_concepts({joined.name})"

    def fit(self, training: Training) -> State:
        views, annotations = _views(self.joined, training), training.annotations()
        targets = annotations.double().masked_fill(annotations < 0, torch.nan)
        share = targets.nanmean(0)
        targets = (targets - share) / (share * (1 - share)).sqrt()
        targets = targets.where(both_values(annotations), 0)
        weights = weigh_views(views, targets, training.patients, training.settings.seed)
        return {
            "shares": weights.shares,
            "weights": weigh_features(views, targets, weights).float(),
        }

    def transform(self, state: State, run: Run) -> Tensor:
        return run.output(self.joined) @ state["weights"]


def joined_views(views: Sequence[tuple[Step, Distance]]) -> Balanced:
    return Balanced([Flattened(*view) for view in views])
