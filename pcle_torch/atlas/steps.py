"""The steps that every method shares: words, joined signatures and the SVM."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcle_torch.atlas.graph import Run, State, Step, Training
from pcle_torch.atlas.views import View
from pcle_torch.models.classifier import KernelSVM
from pcle_torch.models.search import Distance
from pcle_torch.models.vocabulary import Vocabulary, balanced_quota
from pcle_torch.settings import Settings


class Words(Step):
    """A view's vocabulary. The output is each case's word histogram, (n,K), summing to 1."""

    def __init__(self, view: View, count: int) -> None:
        self.view, self.count = view, count
        self.name = f"words.{view.name}.{count}"

    def views(self) -> list[View]:
        return [self.view]

    def vocabulary(self, settings: Settings) -> Vocabulary:
        words = settings.words
        return Vocabulary(
            self.count,
            soft=words.soft,
            softness=words.softness,
            sample=words.sample,
            iterations=words.iterations,
            seed=settings.seed,
        )

    def fit(self, training: Training) -> State:
        sizes = training.sample_sizes(self.view)
        quota = balanced_quota(sizes, training.patients.tolist(), training.settings.words.sample)
        sample = torch.cat([training.sample(self.view, i, n) for i, n in enumerate(quota) if n])
        return self.vocabulary(training.settings).fit(sample.to(training.device)).state()

    def transform(self, state: State, run: Run) -> Tensor:
        vocabulary = self.vocabulary(run.settings).load_state(state)
        counts = torch.zeros(len(run.corpus), self.count, device=run.device)
        for row, chunks in run.store.stream(self.view, range(len(run.corpus))):
            for chunk in chunks:
                counts[row] += vocabulary.counts(chunk)
        return counts / counts.sum(1, keepdim=True)


class Joined(Step):
    """Histograms side by side, again summing to 1: χ² on it is the mean χ² of its parts."""

    def __init__(self, parts: Sequence[Step]) -> None:
        self.inputs = tuple(parts)
        self.name = f"joined({','.join(part.name for part in parts)})"

    def transform(self, state: State, run: Run) -> Tensor:
        return torch.cat([run.output(part) for part in self.inputs], 1) / len(self.inputs)


class Classifier(Step):
    """A kernel SVM on a step's output. The output is the probability of each class, (n,C)."""

    def __init__(self, features: Step, distance: Distance) -> None:
        self.features, self.distance = features, distance
        self.inputs = (features,)
        self.name = f"classifier({features.name})"

    def svm(self, settings: Settings) -> KernelSVM:
        return KernelSVM(self.distance, cost=settings.classifier.cost, seed=settings.seed)

    def fit(self, training: Training) -> State:
        known = training.labels >= 0
        features, labels = training.output(self.features)[known], training.labels[known]
        svm = self.svm(training.settings)
        return svm.fit(features, labels, len(training.classes), training.patients[known]).state()

    def transform(self, state: State, run: Run) -> Tensor:
        return self.svm(run.settings).load_state(state).predict_proba(run.output(self.features))
