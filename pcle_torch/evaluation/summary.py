"""From the folds' raw scores to figures, each with its interval and its chance level."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pcle_torch.evaluation.measures import (
    Floats,
    Ints,
    auc,
    defined_mean,
    mean_over_repeats,
    patient_weights,
    ratio,
    sensitivity_specificity,
)
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.settings import Settings

CLASSIFIERS = ("knn", "svm")
POOLINGS = ("mean", "max")


@dataclass(frozen=True)
class Figure:
    """A measure's value, or the reason why it has none."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    """The central 95% over resamplings of the patients."""
    chance: float | None = None
    reason: str | None = None
    left_out: dict[str, int] | None = None
    """How many folds its median lacks, by reason."""
    samples: Floats | None = field(default=None, repr=False, compare=False)
    """(1+B,) the value, then the resampled ones. All methods share the resamplings."""

    @classmethod
    def of(cls, values: Floats, chance: float | None, reason: str) -> "Figure":
        """From (1+B,) values: the plain one, then the resampled ones."""
        if not np.isfinite(values[0]):
            return cls(reason=reason)
        resampled = values[1:][np.isfinite(values[1:])]
        if not len(resampled):
            return cls(float(values[0]), None, chance, samples=values)
        low, high = np.quantile(resampled, [0.025, 0.975])
        return cls(float(values[0]), (float(low), float(high)), chance, samples=values)

    @classmethod
    def over_folds(cls, medians: Floats, chance: float, gaps: Mapping[str, int]) -> "Figure":
        """From (1+B,) medians over folds, and the count of undefined folds by reason."""
        return replace(cls.of(medians, chance, " ".join(gaps)), left_out=dict(gaps) or None)


def with_reason(entries: dict[str, Any], reasons: Iterable[str]) -> dict[str, Any]:
    """The entries, with a `reason` beside them if any is undefined."""
    if reason := " ".join(dict.fromkeys(reasons)):
        entries.setdefault("reason", reason)
    return entries


@dataclass(frozen=True)
class Resampling:
    """The bootstrap of the held-out patients.

    Folds and repeats overlap, so one resampling weights a patient alike in all of them.
    """

    patients: Ints
    """(n,) each case's patient code."""
    held_out: Ints
    count: int
    seed: int

    @cached_property
    def draws(self) -> Floats:
        """(P,1+B) ones, then how often each patient is drawn."""
        drawn = np.unique(self.patients[self.held_out])
        weights = patient_weights(drawn, self.count if len(drawn) > 1 else 0, self.seed)
        draws = np.zeros((self.patients.max() + 1, len(weights)))
        draws[drawn] = weights.T
        return draws

    @cached_property
    def weights(self) -> Floats:
        """(1+B,n) the draws of each held-out case's patient."""
        return self.draws[self.patients[self.held_out]].T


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

    def __init__(self, folds: Sequence[Fold], scores: Sequence[Scores], truth: Truth) -> None:
        self._folds, self.scores, self.truth = folds, scores, truth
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


def case_weights(repeats: Repeats, settings: Settings) -> Floats:
    """(1+B,n) of the labelled cases. One patient cannot be resampled, so B is 0 then."""
    resamplings = settings.protocol.bootstrap if len(np.unique(repeats.patients)) > 1 else 0
    return patient_weights(repeats.patients, resamplings, settings.seed)


def class_figures(repeats: Repeats, settings: Settings) -> dict[str, Figure]:
    """The measures that need labels: pooled within a repeat, then averaged over repeats."""
    labels, patients, truth = repeats.labels, repeats.patients, repeats.truth
    if not len(labels) or not repeats.has("knn"):
        absent = Figure(reason="It needs a `label` column, filled in for training and test cases.")
        return {"knn_accuracy": absent, "svm_accuracy": absent}
    figures, by_case = {}, case_weights(repeats, settings)
    for suffix, weights in (
        ("", by_case),
        ("_by_patient", by_case / np.bincount(patients)[patients]),
    ):
        for classifier in filter(repeats.has, CLASSIFIERS):
            for name, figure in classification(
                repeats.labelled(classifier), labels, truth, weights
            ):
                measure, colon, label = name.partition(":")
                figures[f"{classifier}_{measure}{suffix}{colon}{label}"] = figure
        for name, key in (
            (f"precision_at_{settings.classifier.neighbours}", "precision"),
            ("mean_average_precision", "average_precision"),
        ):
            value = mean_over_repeats(repeats.labelled(key), weights)
            chance = mean_over_repeats(repeats.labelled(f"chance_{key}"), weights[:1])[0]
            reason = "No held-out case has its class among the other patients."
            figures[name + suffix] = Figure.of(value, float(chance), reason)
    figures.setdefault("svm_accuracy", Figure(reason="The stage `classifier` was left out."))
    return figures


def classification(
    repeats: list[Floats], labels: Ints, truth: Truth, weights: Floats
) -> Iterator[tuple[str, Figure]]:
    """Chance is always calling the commonest class for accuracy, and otherwise a blind guess that
    calls each class as often as it occurs."""
    count = len(truth.classes)
    share = ratio(weights[0] @ (labels[:, None] == np.arange(count)), weights[0].sum(keepdims=True))
    called = [probabilities.argmax(1) for probabilities in repeats]
    accuracy = mean_over_repeats([1.0 * (x == labels) for x in called], weights)
    sensitivity, specificity = np.mean(
        [sensitivity_specificity(labels, x, count, weights) for x in called], 0
    )
    # With two classes, the two curves are mirror images.
    curves = range(count if count > 2 else 1)
    areas = np.mean([[auc(p[:, c], labels == c, weights) for c in curves] for p in repeats], 0).T
    one_class = "The held-out cases are all of one class."
    yield "accuracy", Figure.of(accuracy, float(share.max()), "")
    yield "balanced_accuracy", Figure.of(defined_mean(sensitivity), 1 / int((share > 0).sum()), "")
    yield "auc", Figure.of(defined_mean(areas), 0.5, one_class)
    for measure, values, chance in (
        ("sensitivity", sensitivity, share),
        ("specificity", specificity, 1 - share),
    ):
        by_class = {
            label: Figure.of(
                values[:, code],
                float(chance[code]),
                one_class if share[code] else f"No held-out case is {label}.",
            )
            for code, label in enumerate(truth.classes)
        }
        unnamed = Figure(reason="Name the diseased class with data.positive.")
        yield measure, by_class[truth.positive] if truth.positive else unnamed
        yield from ((f"{measure}:{label}", figure) for label, figure in by_class.items())


def confusion(repeats: Repeats) -> dict[str, list[list[int]]]:
    """For each classifier, counts of true class (rows) by called class, summed over repeats."""
    count, tables = len(repeats.truth.classes), {}
    for classifier in filter(repeats.has, CLASSIFIERS):
        cells = [repeats.labels * count + p.argmax(1) for p in repeats.labelled(classifier)]
        counts = np.bincount(np.concatenate(cells), minlength=count**2)
        tables[classifier] = counts.reshape(count, count).tolist()
    return tables
