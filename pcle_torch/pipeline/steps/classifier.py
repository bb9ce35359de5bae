"""The step of the stage `classifier`."""

from typing import Literal

from torch import Tensor

from pcle_torch.models.classifier import KernelSVM
from pcle_torch.models.search import Distance
from pcle_torch.models.tuning import choose_cost
from pcle_torch.pipeline.codes import fine_codes
from pcle_torch.pipeline.graph import Run, State, Step, Training

Level = Literal["coarse", "through_fine", "fine"]


class Classifier(Step):
    """A kernel SVM on a step's output. The output is the probability of each class, (n,C).

    At the level `fine` it learns and gives the training cases' `fine_codes`. `through_fine`
    learns those, and sums them to the coarse ones.
    """

    def __init__(self, features: Step, distance: Distance, level: Level = "coarse") -> None:
        self.features, self.distance, self.level = features, distance, level
        self.inputs = (features,)
        suffix = "" if level == "coarse" else f".{level}"
        self.name = f"classifier({features.name}){suffix}"

    def fit(self, training: Training) -> State:
        settings, known = training.settings, (training.labels >= 0).nonzero()[:, 0]
        features, patients = training.output(self.features)[known], training.patients[known]
        labels, classes = training.labels[known], len(training.classes)
        summing = {}
        if self.level != "coarse":
            coarse, labels = labels, fine_codes(training.cohort.cases).to(training.device)[known]
            table = features.new_zeros(int(labels.max()) + 1, classes)
            table[labels, coarse] = 1
            classes, summing = len(table), {"coarse": table}

        def refit(rows: Tensor) -> Tensor | None:
            state = self.features.refitted(training, known[rows.to(known.device)])
            return None if state is None else training.output(self.features, state)[known]

        cost = settings.classifier.cost
        if settings.classifier.tune:
            cost = choose_cost(
                features, labels, patients, self.distance, cost, settings.seed, refit
            )
        svm = KernelSVM(self.distance, cost=cost, seed=settings.seed)
        return svm.fit(features, labels, classes, patients, refit).state() | summing

    def transform(self, state: State, run: Run) -> Tensor:
        shares = KernelSVM(self.distance).load_state(state).predict_proba(run.output(self.features))
        return shares @ state["coarse"] if self.level == "through_fine" else shares
