"""The steps of the stage `classifier`."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.cohort import match_label
from pcle_torch.models.classifier import KernelSVM
from pcle_torch.models.decision import class_stakes
from pcle_torch.models.max_pooling.calibration import Calibration
from pcle_torch.models.max_pooling.svm import MaxPooledSVM
from pcle_torch.models.operating_point import choose_point
from pcle_torch.models.search import Distance
from pcle_torch.models.tuning import choose_cost
from pcle_torch.ops.batching import upload
from pcle_torch.pipeline.codes import fine_codes
from pcle_torch.pipeline.graph import Run, State, Step, Training
from pcle_torch.settings.operating_point import Goal

Level = Literal["coarse", "through_fine", "fine"]


class Classifier(Step):
    """A kernel SVM on a step's output. The output is the probability of each class, (n,C).

    At the level `fine` it learns and gives the training cases' `fine_codes`. `through_fine`
    learns those, and sums them to the coarse ones. The state also has what `weighed` needs.
    """

    CALIBRATION: tuple[str, ...] = ("sharpness", "shifts")

    def __init__(self, features: Step, distance: Distance, level: Level = "coarse") -> None:
        self.features, self.distance, self.level = features, distance, level
        self.inputs = (features,)
        suffix = "" if level == "coarse" else f".{level}"
        self.name = f"classifier({features.name}){suffix}"

    def fit(self, training: Training) -> State:
        settings, known = training.settings, (training.labels >= 0).nonzero()[:, 0]
        features, patients = training.output(self.features)[known], training.patients[known]
        labels = coarse = training.labels[known]
        table = torch.eye(len(training.classes), dtype=features.dtype, device=training.device)
        if self.level != "coarse":
            labels = fine_codes(training.cohort.cases).to(training.device)[known]
            table = features.new_zeros(int(labels.max()) + 1, len(table))
            table[labels, coarse] = 1
        cost = settings.classifier.cost
        if settings.classifier.tune:
            refit = partial(self._refitted, training, known)
            cost = choose_cost(
                features, labels, patients, self.distance, cost, settings.seed, refit
            )
        svm = self._learn(training, known, labels, table, cost)
        state = svm.state()
        if self.level != "fine":
            held_out = svm.held_out_ @ table.cpu().double()
            own = _decision(held_out, coarse.cpu(), training)
            state |= {name: value.to(training.device) for name, value in own.items()}
        return state if self.level == "coarse" else state | {"coarse": table}

    def without_others(self, training: Training, rows: Tensor) -> Run:
        """A run in which it has learned from these training cases alone, and keeps its scale."""
        run, outer = training.narrowed(rows, self), training.state(self)
        run.state(self).update({name: outer[name] for name in self.CALIBRATION})
        return run

    def transform(self, state: State, run: Run) -> Tensor:
        shares = self._shares(state, run)
        return shares @ state["coarse"] if self.level == "through_fine" else shares

    def _learn(
        self, training: Training, known: Tensor, labels: Tensor, table: Tensor, cost: float
    ) -> KernelSVM | MaxPooledSVM:
        """From the training cases `known`. `table` gives each of their labels' class, one-hot."""
        features, patients = training.output(self.features)[known], training.patients[known]
        refit = partial(self._refitted, training, known)
        svm = KernelSVM(self.distance, cost, training.settings.seed)
        return svm.fit(features, labels, len(table), patients, refit)

    def _refitted(self, training: Training, known: Tensor, rows: Tensor) -> Tensor | None:
        state = training.refitted(self.features, known[rows.to(known.device)])
        return None if state is None else training.output(self.features, state)[known]

    def _shares(self, state: State, run: Run) -> Tensor:
        return KernelSVM(self.distance).load_state(state).predict_proba(run.output(self.features))


class MaxPooled(Classifier):
    """The SVM judges stretches, and the most suspicious of `data.positive` decides its case."""

    CALIBRATION = Calibration._fields

    def __init__(self, features: Step, distance: Distance, level: Level = "coarse") -> None:
        super().__init__(features, distance, level)
        self.name += ".max"

    def _learn(
        self, training: Training, known: Tensor, labels: Tensor, table: Tensor, cost: float
    ) -> KernelSVM | MaxPooledSVM:
        settings, classes, cases = training.settings, training.classes, known.tolist()
        column = classes.index(match_label(settings.data.positive or "", classes))
        positive = table[:, column].nonzero()[:, 0].tolist()
        instances, parts = training.stretches(self.features, cases)
        owners = torch.searchsorted(known.cpu(), torch.tensor([part.row for part in parts]))

        def refit(rows: Tensor) -> Tensor | None:
            state = training.refitted(self.features, known[rows.to(known.device)])
            return None if state is None else training.stretches(self.features, cases, state)[0]

        svm, patients = MaxPooledSVM(self.distance, cost, settings.seed), training.patients[known]
        return svm.fit(instances, owners, labels, len(table), patients, positive, refit)

    def _shares(self, state: State, run: Run) -> Tensor:
        stretches, parts = run.stretches(self.features)
        owners = upload(torch.tensor([part.row for part in parts]), run.device)
        svm = MaxPooledSVM(self.distance).load_state(state)
        return svm.predict_proba(stretches.output(self.features), owners, len(run.corpus))


def _decision(held_out: Tensor, labels: Tensor, training: Training) -> State:
    """What `weighed` needs, from the (n, C) probabilities of held-out training patients."""
    settings, named = training.settings, folded(training.settings.data.positive or "")
    positive = torch.tensor([folded(name) == named for name in training.classes])
    state = {"stakes": class_stakes(labels, len(positive), positive)}
    if settings.classifier.operating_point is None:
        return state
    goal, shares = Goal.read(settings.classifier.operating_point), held_out[:, positive][:, 0]
    return state | {"positive": positive} | choose_point(shares, positive[labels], goal)
