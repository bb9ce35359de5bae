"""The steps that every method shares: words, joined signatures and the SVM."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from pcle_torch.atlas.graph import Lexicon, Run, State, Step, Training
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

    def lexicons(self, run: Run) -> list[Lexicon]:
        vocabulary = self.vocabulary(run.settings).load_state(run.state(self))
        return [Lexicon(self.view, vocabulary, torch.ones(self.count, device=run.device))]

    def transform(self, state: State, run: Run) -> Tensor:
        return count_words(self.lexicons(run)[0], run)


def count_words(lexicon: Lexicon, run: Run) -> Tensor:
    """Each case's columns of a signature, (n,K), from all of its descriptors."""
    counts = torch.zeros(len(run.corpus), len(lexicon.weights), device=run.device)
    for row, chunks in run.store.stream(lexicon.view, range(len(run.corpus))):
        for chunk in chunks:
            counts[row] += lexicon.vocabulary.counts(chunk)
    counts *= lexicon.weights
    return counts * (lexicon.share / counts.sum(1, keepdim=True))


def side_by_side(lexicons: Sequence[Lexicon]) -> list[Lexicon]:
    """The lexicons with their columns one after the other, and equal shares that sum to 1."""
    starts = accumulate((len(lexicon.weights) for lexicon in lexicons), initial=0)
    return [x._replace(start=next(starts), share=1 / len(lexicons)) for x in lexicons]


class Joined(Step):
    """Histograms side by side, again summing to 1: χ² on it is the mean χ² of its parts."""

    def __init__(self, parts: Sequence[Step]) -> None:
        self.inputs = tuple(parts)
        self.name = f"joined({','.join(part.name for part in parts)})"

    def lexicons(self, run: Run) -> list[Lexicon]:
        return side_by_side([lexicon for part in self.inputs for lexicon in part.lexicons(run)])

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
