"""How well held-out estimates detect the annotated concepts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.evaluation.measures import (
    Floats,
    Ints,
    auc,
    defined_mean,
    defined_median,
    roc_curve,
)
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import (
    Figure,
    Ranking,
    Resampling,
    auc_figure,
    harmonic_mean,
)
from pcle_torch.evaluation.statistics.papers import Placements, delong_z, median_p
from pcle_torch.evaluation.summary import with_reason
from pcle_torch.pipeline.codes import concept_codes

FALSE_POSITIVE_RATES = np.arange(101) / 100
ALL_PAIRS = "concept_auc_all_pairs"
HARD_CASES = 10
WORST_CONCEPTS = 3

NOT_ESTIMATED = "It needs a `concept:NAME` column, and the stage `semantics`."
NOT_LEARNED = "The training cases do not have the concept both present and absent."
ONE_VALUE = "The held-out cases do not have the concept both present and absent."


def estimates(scores: Scores) -> Floats:
    """(n,C) a fold's concept estimates, NaN for the concepts that it could not learn."""
    return np.where(scores["concepts_defined"], scores["concepts"], np.nan)


@dataclass
class _Detection:
    """One method on one concept: by fold, its annotated cases' scores, truth and patients."""

    folds: dict[int, Ranking] = field(default_factory=dict)
    gaps: Counter[str] = field(default_factory=Counter)

    @cached_property
    def placements(self) -> dict[int, Placements]:
        return {f: Placements(own.scores, own.positive) for f, own in self.folds.items()}


class ConceptResults:
    """Each method's concept estimates against the annotations."""

    def __init__(
        self,
        cohort: Cohort,
        folds: Sequence[Fold],
        scores: Mapping[str, Sequence[Scores]],
        resampling: Resampling,
        ranked: Mapping[str, Sequence[tuple[Fold, Scores]]],
    ) -> None:
        """`ranked` has, by method, the folds of the AUC and their scores."""
        self._cohort, self._folds, self._scores = cohort, folds, scores
        self._resampling, self._ranked = resampling, ranked
        self._annotations = concept_codes(cohort.cases, cohort.concepts).numpy()
        self.methods = [method for method, own in scores.items() if "concepts" in own[0]]
        """Those that estimate concepts."""

    def held_out(self, method: str) -> Floats | None:
        """(n,C) the first repeat's estimates; NaN where never held out, or not learned."""
        if method not in self.methods:
            return None
        values = np.full(self._annotations.shape, np.nan)
        for fold, scores in zip(self._folds, self._scores[method], strict=True):
            if fold.repeat == 0:
                values[fold.test] = estimates(scores)
        return values

    @cached_property
    def figures(self) -> dict[str, dict[str, Figure]]:
        """By method: each concept's AUC, as a median of folds and of all pairs, and the means."""
        figures = {m: {"concept_auc": Figure(reason=NOT_ESTIMATED)} for m in self._scores}
        draws = self._resampling.draws
        for method, detections in self._detections.items():
            medians, counts, gaps = [], [], Counter[str]()
            for name, own in detections.items():
                folds, reason = list(own.folds.values()), " ".join(own.gaps)
                areas = [auc(x.scores, x.positive, draws[x.patients].T) for x in folds]
                medians.append(defined_median(np.reshape(areas, (-1, draws.shape[1]))))
                pairs = auc_figure([folds], self._resampling, reason)
                median = Figure.of(medians[-1], pairs.patients, 0.5, reason)
                figures[method][f"concept_auc:{name}"] = median.lacking(own.gaps)
                figures[method][f"{ALL_PAIRS}:{name}"] = pairs
                counts += [pairs.patients] if folds else []
                gaps += own.gaps
            mean, count = defined_mean(np.array(medians).T), harmonic_mean(counts or [1])
            figures[method]["concept_auc"] = Figure.of(mean, count, 0.5, " ".join(gaps))
            curves = [list(own.folds.values()) for own in detections.values()]
            figures[method][ALL_PAIRS] = auc_figure(curves, self._resampling, " ".join(gaps))
        return figures

    def paper_p(self, concept: str, first: str, second: str) -> float | None:
        """The median p of DeLong's test."""
        a, b = self._detections[first][concept], self._detections[second][concept]
        return median_p(np.array([delong_z(a.placements[f], b.placements[f]) for f in a.folds]))

    def metrics(self) -> dict[str, Any]:
        """The curves and tables of metrics.json."""
        if not (self._annotations >= 0).any():
            return {}
        codes = {"present": 1, "absent": 0, "unknown": -1}
        found: dict[str, Any] = {
            "concept_frequencies": {
                name: {word: int((column == code).sum()) for word, code in codes.items()}
                for name, column in zip(self._cohort.concepts, self._annotations.T, strict=True)
            }
        }
        if self.methods:
            found["roc"] = {
                "false_positive_rate": FALSE_POSITIVE_RATES.tolist(),
                "methods": {method: self._curves(method) for method in self.methods},
            }
            method = "semantic" if "semantic" in self.methods else self.methods[0]
            found["hard_cases"] = {"method": method, "cases": self._hard_cases(method)}
        return found

    @cached_property
    def _detections(self) -> dict[str, dict[str, _Detection]]:
        found = {}
        for method in self.methods:
            parts = [(fold.test, estimates(scores)) for fold, scores in self._ranked[method]]
            found[method] = {
                name: self._detection(parts, column)
                for column, name in enumerate(self._cohort.concepts)
            }
        return found

    def _detection(self, parts: list[tuple[Ints, Floats]], column: int) -> _Detection:
        detection = _Detection()
        for fold, (rows, values) in enumerate(parts):
            truth, learned = self._annotations[rows, column], np.isfinite(values[:, column])
            known = (truth >= 0) & learned
            if len(np.unique(truth[known])) == 2:
                patients = self._resampling.patients[rows[known]]
                detection.folds[fold] = Ranking(values[known, column], truth[known] == 1, patients)
            else:
                detection.gaps[ONE_VALUE if learned.all() else NOT_LEARNED] += 1
        return detection

    def _curves(self, method: str) -> dict[str, Any]:
        curves: dict[str, Any] = {}
        reasons: list[str] = []
        for name, own in self._detections[method].items():
            folds = [
                roc_curve(x.scores, x.positive, FALSE_POSITIVE_RATES) for x in own.folds.values()
            ]
            curves[name] = np.median(folds, 0).round(6).tolist() if folds else None
            reasons += [] if folds else own.gaps
        return with_reason(curves, reasons)

    def _hard_cases(self, method: str) -> list[dict[str, Any]]:
        """The cases with the largest mean gap between annotation (0 or 1) and clipped estimate."""
        held_out = self.held_out(method)
        assert held_out is not None
        values = held_out.clip(0, 1)
        gaps = np.where(self._annotations >= 0, abs(values - self._annotations), np.nan)
        disagreement = defined_mean(gaps)
        return [
            {
                "id": self._cohort.cases[row].id,
                "patient": self._cohort.cases[row].patient,
                "disagreement": float(disagreement[row]),
                "concepts": [
                    {
                        "name": self._cohort.concepts[column],
                        "annotated": bool(self._annotations[row, column]),
                        "estimate": float(values[row, column]),
                    }
                    for column in _largest(gaps[row], WORST_CONCEPTS)
                ],
            }
            for row in _largest(disagreement, HARD_CASES)
        ]


def _largest(values: Floats, count: int) -> list[int]:
    """The places of the largest values above 0."""
    return [int(i) for i in np.argsort(-values, kind="stable")[:count] if values[i] > 0]
