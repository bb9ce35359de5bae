"""The held-out calls by recording, by lesion and by patient. A lesion is a case."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcle_torch.cohort.cohort import Case
from pcle_torch.evaluation.breakdown.recordings import CALLS, PREFIX
from pcle_torch.evaluation.measures import Ints
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Resampling
from pcle_torch.evaluation.summary import (
    CLASSIFIERS,
    Repeats,
    Truth,
    classification,
    confusion,
    figure_tables,
    held_out_rows,
)

NO_POSITIVE = "A patient is ill if any lesion is, so name the diseased class with data.positive."
Scored = Sequence[tuple[Fold, Scores]]


@dataclass(frozen=True)
class Level:
    """The units that are called, such as patients."""

    truth: Truth
    names: Sequence[tuple[str, str, str]]
    """Each unit's patient, case and file, as far as it has only one."""
    regroup: Callable[[Ints, Scores], tuple[Ints, Scores]]
    """From a fold's cases and their scores, to its units and theirs."""

    def scored(self, folds: Scored) -> list[tuple[Fold, Scores]]:
        found = [(fold, *self.regroup(fold.test, scores)) for fold, scores in folds]
        return [(replace(fold, test=units), own) for fold, units, own in found if len(units)]


def make_levels(cases: Sequence[Case], truth: Truth, folds: Sequence[Fold]) -> dict[str, Level]:
    found = {
        "recording": _recordings(cases, truth),
        "lesion": Level(truth, [(x.patient, x.id, "") for x in cases], lambda *same: same),
    }
    if truth.positive:
        found["patient"] = _patients(cases, truth, held_out_rows(folds))
    return found


def _recordings(cases: Sequence[Case], truth: Truth) -> Level:
    sizes = np.array([len(case.recordings) for case in cases])
    starts = sizes.cumsum() - sizes

    def regroup(rows: Ints, scores: Scores) -> tuple[Ints, Scores]:
        single = sizes[rows] == 1
        own = {name: scores[name][single] for name in CALLS if name in scores}
        if (places := scores.get(f"{PREFIX}places")) is None:
            return starts[rows[single]], own
        units = np.r_[starts[rows[single]], starts[places[:, 0]] + places[:, 1]]
        return units, {name: np.r_[values, scores[PREFIX + name]] for name, values in own.items()}

    names = [
        (case.patient, case.id, str(each.path or next(iter(each.features.values()), "")))
        for case in cases
        for each in case.recordings
    ]
    labels, patients = truth.labels.repeat(sizes), truth.patients.repeat(sizes)
    return Level(replace(truth, labels=labels, patients=patients), names, regroup)


def _patients(cases: Sequence[Case], truth: Truth, held_out: Ints) -> Level:
    """A patient is ill if any lesion is, and is called ill if any lesion is called so.

    Where a patient has labelled lesions, those alone count, since the others' truth is unknown.
    """
    code, count = truth.classes.index(truth.positive or ""), truth.patients.max() + 1
    classes = truth.classes
    if len(classes) != 2:
        classes = (f"not {truth.positive}", classes[code])
    ill_code = classes.index(truth.classes[code])
    known = held_out[truth.labels[held_out] >= 0]
    labels = np.full(count, -1)
    labels[truth.patients[known]] = 1 - ill_code
    labels[truth.patients[known[truth.labels[known] == code]]] = ill_code

    def regroup(rows: Ints, scores: Scores) -> tuple[Ints, Scores]:
        counted = (truth.labels[rows] >= 0) | (labels[truth.patients[rows]] < 0)
        units, owners = np.unique(truth.patients[rows[counted]], return_inverse=True)
        own = {}
        for name in filter(scores.__contains__, CLASSIFIERS):
            called = scores.get(f"{name}_weighed", scores[name]).argmax(1) == code
            for key, values in ((name, scores[name][:, code]), (f"{name}_weighed", 1.0 * called)):
                highest = np.zeros(len(units))
                np.maximum.at(highest, owners, values[counted])
                own[key] = np.where(
                    np.arange(2) == ill_code, highest[:, None], 1 - highest[:, None]
                )
        return units, own

    firsts = np.unique(truth.patients, return_index=True)[1]
    names = [(cases[row].patient, "", "") for row in firsts]
    return Level(Truth(labels, np.arange(count), classes, truth.positive), names, regroup)


def counts(repeats: Repeats) -> dict[str, Any]:
    """How many labelled units were held out, from how many patients, and how many of each class."""
    classes = repeats.truth.classes
    sizes = np.bincount(repeats.labels, minlength=len(classes)).tolist()
    return {
        "count": len(repeats.labels),
        "patients": len(np.unique(repeats.patients)),
        "classes": dict(zip(classes, sizes, strict=True)),
    }


def level_metrics(
    levels: Mapping[str, Level],
    scored: Mapping[str, Scored],
    ranked: Mapping[str, Scored],
    resampling: Resampling,
) -> dict[str, Any]:
    """The `levels` of metrics.json. `ranked` has, by method, the folds of the AUC."""
    found: dict[str, Any] = {}
    for name, level in levels.items():
        methods = {}
        for method, folds in scored.items():
            if own := level.scored(folds):
                repeats = Repeats(
                    [fold for fold, _ in own],
                    [scores for _, scores in own],
                    level.truth,
                    level.scored(ranked[method]),
                )
                if len(repeats.labels) and repeats.has("knn"):
                    methods[method] = repeats
        if not methods:
            found[name] = {"reason": f"No labelled {name} was held out and called."}
            continue
        figures = {
            method: {
                f"{classifier}_{measure}": figure
                for classifier in filter(repeats.has, CLASSIFIERS)
                for measure, figure in classification(repeats, classifier, resampling)
            }
            for method, repeats in methods.items()
        }
        tables = {"confusion": {method: confusion(own) for method, own in methods.items()}}
        found[name] = counts(next(iter(methods.values()))) | figure_tables(figures) | tables
    found.setdefault("patient", {"reason": NO_POSITIVE})
    return found


def level_header(truth: Truth) -> list[str]:
    start = ["id", "patient", "level", "path", "label", "method", "repeat", "fold", *CLASSIFIERS]
    return start + [f"{name}:{truth.positive}" for name in CLASSIFIERS if truth.positive]


def level_rows(
    levels: Mapping[str, Level], scored: Mapping[str, Scored], *, paths: bool
) -> Iterator[list[Any]]:
    """Each unit's calls, and its probabilities of the diseased class."""
    for name, level in levels.items():
        labels, classes, positive = level.truth.labels, level.truth.classes, level.truth.positive
        for method, folds in scored.items():
            for fold, scores in level.scored(folds):
                for i, unit in enumerate(fold.test):
                    label = classes[labels[unit]] if labels[unit] >= 0 else None
                    patient, case, path = level.names[unit]
                    row: list[Any] = [case, patient, name, path if paths else None, label]
                    row += [method, fold.repeat, fold.name]
                    for key in CLASSIFIERS:
                        weighed = scores.get(f"{key}_weighed", scores.get(key))
                        row.append(None if weighed is None else classes[weighed[i].argmax()])
                    for key in CLASSIFIERS if positive else ():
                        column = classes.index(positive or "")
                        row.append(scores[key][i, column].round(6) if key in scores else None)
                    yield row
