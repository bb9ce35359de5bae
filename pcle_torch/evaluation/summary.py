"""From the folds' raw scores to figures, each with its interval and its chance level."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcle_torch.evaluation.measures import Floats, Ints, defined_mean, mean_over_repeats
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import (
    Figure,
    Ranking,
    Resampling,
    auc_figure,
    mean_figure,
)
from pcle_torch.evaluation.statistics.intervals import effective_count

CLASSIFIERS = ("knn", "svm")
POOLINGS = ("mean", "max")
ONE_CLASS = "The held-out cases are all of one class."
NO_PAIRS = "No fold holds out cases of two classes, and scores of different models are not paired."


def with_reason(entries: dict[str, Any], reasons: Iterable[str]) -> dict[str, Any]:
    """The entries, with a `reason` beside them if any is undefined."""
    if reason := " ".join(dict.fromkeys(reasons)):
        entries.setdefault("reason", reason)
    return entries


def figure_tables(figures: Mapping[str, Mapping[str, Figure]]) -> dict[str, Any]:
    """The parts of metrics.json that go by method and measure. Only `methods` has every measure."""
    parts = {"methods": "value", "intervals": "interval", "chance": "chance"}
    parts |= {"undefined": "reason", "left_out": "left_out"}
    return {
        key: {
            method: {
                measure: getattr(figure, part)
                for measure, figure in own.items()
                if key == "methods" or getattr(figure, part) is not None
            }
            for method, own in figures.items()
        }
        for key, part in parts.items()
    }


@dataclass(frozen=True)
class Truth:
    """The cases that are scored: (n,) labels (-1 if unknown) and patient codes."""

    labels: Ints
    patients: Ints
    classes: tuple[str, ...]
    positive: str | None


def held_out_rows(folds: Sequence[Fold]) -> Ints:
    return np.unique(np.concatenate([fold.test for fold in folds]))


class Repeats:
    """One method's scores of the held-out cases, with the folds of each repeat joined."""

    def __init__(
        self,
        folds: Sequence[Fold],
        scores: Sequence[Scores],
        truth: Truth,
        ranked: Sequence[tuple[Fold, Scores]] = (),
    ) -> None:
        """`ranked` takes the place of the folds in the AUC."""
        self._folds, self.scores, self.truth = folds, scores, truth
        self._ranked = ranked or list(zip(folds, scores, strict=True))
        rows = held_out_rows(folds)
        self.known = truth.labels[rows] >= 0
        """Which held-out cases have a label. `labels` and `patients` are those cases'."""
        self.labels, self.patients = (
            truth.labels[rows[self.known]],
            truth.patients[rows[self.known]],
        )

    def has(self, name: str) -> bool:
        return all(name in score for score in self.scores)

    def joined(self, name: str) -> list[Floats]:
        """For each repeat, an array in the cohort's order. It is NaN where a fold has none."""
        repeats, pairs = [], list(zip(self._folds, self.scores, strict=True))
        for repeat in sorted({fold.repeat for fold in self._folds}):
            own = [(fold, score) for fold, score in pairs if fold.repeat == repeat]
            order = np.argsort(np.concatenate([fold.test for fold, _ in own]))
            parts = [score.get(name, np.full(len(fold.test), np.nan)) for fold, score in own]
            repeats.append(np.concatenate(parts)[order])
        return repeats

    def labelled(self, name: str) -> list[Floats]:
        """`joined`, of the cases that have a label."""
        return [repeat[self.known] for repeat in self.joined(name)]

    def weighed(self, name: str) -> list[Floats]:
        """`labelled` probabilities as the classifier weighs them. The greatest is called."""
        return self.labelled(f"{name}_weighed" if self.has(f"{name}_weighed") else name)

    def curves(self, name: str) -> list[list[Ranking]]:
        """Each class against the rest, by fold. With two classes, one mirrors the other."""
        labels, patients, count = self.truth.labels, self.truth.patients, len(self.truth.classes)
        folds = [
            (own[name][labels[fold.test] >= 0], fold.test[labels[fold.test] >= 0])
            for fold, own in self._ranked
        ]
        return [
            [Ranking(shares[:, c], labels[rows] == c, patients[rows]) for shares, rows in folds]
            for c in (range(count) if count > 2 else [count - 1])
        ]


def class_figures(repeats: Repeats, resampling: Resampling, neighbours: int) -> dict[str, Figure]:
    """The measures that need labels: pooled within a repeat, then averaged over repeats."""
    patients = repeats.patients
    if not len(patients) or not repeats.has("knn"):
        absent = Figure(reason="It needs a `label` column, filled in for training and test cases.")
        return {"knn_accuracy": absent, "svm_accuracy": absent}
    figures, sizes = {}, np.bincount(patients, minlength=len(resampling.draws))
    for suffix, weights in (("", np.ones(len(sizes))), ("_by_patient", 1 / sizes.clip(1))):
        for classifier in filter(repeats.has, CLASSIFIERS):
            for name, figure in classification(repeats, classifier, resampling, weights):
                measure, colon, label = name.partition(":")
                figures[f"{classifier}_{measure}{suffix}{colon}{label}"] = figure
        for name, key in (
            (f"precision_at_{neighbours}", "precision"),
            ("mean_average_precision", "average_precision"),
        ):
            own, reason = (
                weights[patients],
                "No held-out case has its class among the other patients.",
            )
            chance = float(mean_over_repeats(repeats.labelled(f"chance_{key}"), own[None])[0])
            figures[name + suffix] = mean_figure(
                repeats.labelled(key), patients, resampling, chance, reason, weights=own
            )
    figures.setdefault("svm_accuracy", Figure(reason="The stage `classifier` was left out."))
    return figures


def classification(
    repeats: Repeats, name: str, resampling: Resampling, weights: Floats | None = None
) -> Iterator[tuple[str, Figure]]:
    """The figures of the probabilities `name`. A case counts by its patient's `weights` (P,).

    Chance is always calling the commonest class for accuracy, and otherwise a blind guess that
    calls each class as often as it occurs.
    """
    labels, patients, truth = repeats.labels, repeats.patients, repeats.truth
    own = np.ones(len(labels)) if weights is None else weights[patients]
    share = np.bincount(labels, own, len(truth.classes)) / own.sum()
    called = np.array([shares.argmax(1) for shares in repeats.weighed(name)])

    def mean(values: Floats, chance: float, code: int = 0) -> Figure:
        reason = ONE_CLASS if share[code] else f"No held-out case is {truth.classes[code]}."
        return mean_figure(values, patients, resampling, float(chance), reason, weights=own)

    sensitivity, specificity = {}, {}
    for c, label in enumerate(truth.classes):
        sensitivity[label] = mean(np.where(labels == c, called == c, np.nan), share[c], c)
        specificity[label] = mean(np.where(labels != c, called != c, np.nan), 1 - share[c], c)
    yield "accuracy", mean(1.0 * (called == labels), share.max())
    # A patient's part in the balanced accuracy is that of its cases in their classes.
    count = effective_count(np.bincount(patients, own / share[labels]).astype(np.float64))
    samples = np.array([x.samples for x in sensitivity.values() if x.samples is not None])
    yield "balanced_accuracy", Figure.of(defined_mean(samples.T), count, 1 / len(samples))
    reason = NO_PAIRS if len(samples) > 1 else ONE_CLASS
    yield "auc", auc_figure(repeats.curves(name), resampling, reason, weights=weights)
    unnamed = Figure(reason="Name the diseased class with data.positive.")
    for measure, by_class in (("sensitivity", sensitivity), ("specificity", specificity)):
        yield measure, by_class[truth.positive] if truth.positive else unnamed
        yield from ((f"{measure}:{label}", figure) for label, figure in by_class.items())
    for measure, side in (("ppv", True), ("npv", False)):
        if truth.positive is None:
            yield measure, unnamed
            continue
        c = truth.classes.index(truth.positive)
        right = np.where((called == c) == side, (labels == c) == side, np.nan)
        chance = float(share[c] if side else 1 - share[c])
        reason = f"{'No' if side else 'Every'} held-out case was called {truth.positive}."
        yield measure, mean_figure(right, patients, resampling, chance, reason, weights=own)


def confusion(repeats: Repeats) -> dict[str, list[list[int]]]:
    """For each classifier, counts of true class (rows) by called class, summed over repeats."""
    count, tables = len(repeats.truth.classes), {}
    for classifier in filter(repeats.has, CLASSIFIERS):
        cells = [repeats.labels * count + p.argmax(1) for p in repeats.weighed(classifier)]
        counts = np.bincount(np.concatenate(cells), minlength=count**2)
        tables[classifier] = counts.reshape(count, count).tolist()
    return tables
