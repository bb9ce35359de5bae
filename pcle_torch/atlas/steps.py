"""The steps that every method shares: words, joined signatures and the SVM."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor

from pcle_torch.atlas.corpus import Form
from pcle_torch.atlas.graph import Lexicon, Run, State, Step, Training
from pcle_torch.atlas.views import View
from pcle_torch.models.classifier import KernelSVM
from pcle_torch.models.search import Distance
from pcle_torch.models.tuning import choose_cost
from pcle_torch.models.vocabulary import Vocabulary, balanced_quota, check_finite
from pcle_torch.settings import Settings


class Words(Step):
    """A view's vocabulary. The output is each case's word histogram, (n,K), summing to 1."""

    def __init__(self, view: View, count: int) -> None:
        self.view, self.count = view, count
        self.name = f"words.{view.name}.{count}"

    def views(self) -> list[View]:
        return [self.view]

    def prepare(self, run: Run) -> None:
        run.store.sample_sizes(self.view, range(len(run.corpus)))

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
        return self.vocabulary(training.settings).fit(training.samples(self.view, quota)).state()

    def lexicons(self, run: Run) -> list[Lexicon]:
        vocabulary = self.vocabulary(run.settings).load_state(run.state(self))
        return [Lexicon(self.view, vocabulary, torch.ones(self.count, device=run.device))]

    def transform(self, state: State, run: Run) -> Tensor:
        return count_words(self.lexicons(run)[0], run)


def count_words(lexicon: Lexicon, run: Run) -> Tensor:
    """Each case's columns of a signature, (n,K), from all of its descriptors."""
    counts = run.store.totals(lexicon.view, lexicon.vocabulary.counter(run.device))
    check_finite(counts)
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


class Within(Step):
    """A step on the cases' key frames, or regions of interest, with its own fitted state."""

    def __init__(self, step: Step, form: Form) -> None:
        self.step, self.form = step, form
        self.name = f"{form.name}({step.name})"

    def prepare(self, run: Run) -> None:
        self.step.prepare(self._inner(run))

    def transform(self, state: State, run: Run) -> Tensor:
        return self._inner(run).output(self.step)

    def _inner(self, run: Run) -> Run:
        form = Form(*(a or b for a, b in zip(self.form, run.corpus.form, strict=True)))
        return run.in_form(form)[0]


Level = Literal["coarse", "through_fine", "fine"]


class Classifier(Step):
    """A kernel SVM on a step's output. The output is the probability of each class, (n,C).

    At the level `fine` it learns and gives the classes of `fine_codes`. `through_fine` learns
    those, and sums them to the coarse ones.
    """

    def __init__(self, features: Step, distance: Distance, level: Level = "coarse") -> None:
        self.features, self.distance, self.level = features, distance, level
        self.inputs = (features,)
        self.name = f"classifier({features.name})" + f".{level}" * (level != "coarse")

    def fit(self, training: Training) -> State:
        settings, known = training.settings, (training.labels >= 0).nonzero()[:, 0]
        features, patients = training.output(self.features)[known], training.patients[known]
        labels, classes = training.labels[known], len(training.classes)
        summing = {}
        if self.level != "coarse":
            coarse, labels = labels, training.fine_labels()[known]
            table = features.new_zeros(int(labels.max()) + 1, classes)
            table[labels, coarse] = 1
            classes, summing = len(table), {"coarse": table}

        def refit(rows: Tensor) -> Tensor | None:
            output = self.features.refitted(training, known[rows.to(known.device)])
            return None if output is None else output[known]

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
