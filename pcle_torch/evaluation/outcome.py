"""A finished evaluation, and the files that it writes."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pcle_torch.cohort.cohort import Case, Cohort
from pcle_torch.cohort.records import tally
from pcle_torch.evaluation.comparison import compare_methods, compare_poolings
from pcle_torch.evaluation.concepts import ConceptResults, estimates
from pcle_torch.evaluation.decisions import decisions, prevalence
from pcle_torch.evaluation.measures import Floats
from pcle_torch.evaluation.papers.preset import Adjustments
from pcle_torch.evaluation.papers.whole_database import whole_metrics
from pcle_torch.evaluation.per_case import per_case_figures
from pcle_torch.evaluation.ratings import RatingResults
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Figure, Resampling
from pcle_torch.evaluation.summary import (
    CLASSIFIERS,
    POOLINGS,
    Repeats,
    Truth,
    class_figures,
    confusion,
    held_out_rows,
)
from pcle_torch.evaluation.trust import reliability, trust_figures
from pcle_torch.io.files import write_csv, write_json
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.intake import ACCOUNT_HEADER, account
from pcle_torch.pipeline.steps import learned_distance as metric
from pcle_torch.settings import Settings
from pcle_torch.version import __version__


@dataclass(frozen=True)
class Gallery:
    """The cases that were searched: the cohort itself, or an atlas's."""

    cases: Sequence[Case]
    mosaics: Callable[[int], Iterator[Mosaic]]


@dataclass(repr=False, eq=False)
class Evaluation:
    """`metrics` is the content of metrics.json; `save` writes it with the per-case tables."""

    cohort: Cohort
    settings: Settings
    protocol: str
    simulated: bool
    corpus: Corpus
    gallery: Gallery
    truth: Truth
    folds: list[Fold]
    scores: dict[str, list[Scores]]
    """By method, then in the order of the folds. `neighbours` are rows of the gallery."""
    warnings: list[str]
    auc_folds: list[tuple[Fold, dict[str, Scores]]] = field(default_factory=list)
    """Where patients were held out alone: further folds for the AUC, with each method's scores."""
    adjustments: Adjustments = field(default_factory=Adjustments)
    whole: dict[str, Scores] | None = None
    """With `protocol.whole_database`: every rating's scores, for the methods that use none."""

    @cached_property
    def figures(self) -> dict[str, dict[str, Figure]]:
        """By method and measure."""
        return {
            method: class_figures(repeats, self._resampling, self.settings.classifier.neighbours)
            | per_case_figures(repeats, self._resampling)
            | trust_figures(repeats, self._resampling)
            | self._ratings.figures[method]
            | self._concepts.figures[method]
            for method, repeats in self._repeats.items()
        }

    def held_out_concepts(self, method: str) -> Floats | None:
        """(n,C) the first repeat's estimates, 0 to 1 over the training range and not clipped.

        NaN for cases never held out and concepts not learned; None if no concepts were estimated.
        """
        return self._concepts.held_out(method)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        def table(part: str, *, all_measures: bool = False) -> dict[str, dict[str, Any]]:
            return {
                method: {
                    measure: getattr(figure, part)
                    for measure, figure in figures.items()
                    if all_measures or getattr(figure, part) is not None
                }
                for method, figures in self.figures.items()
            }

        cases = self.cohort.cases
        return {
            "simulated": self.simulated,
            "methods": table("value", all_measures=True),
            "intervals": table("interval"),
            "chance": table("chance"),
            "undefined": table("reason"),
            "left_out": table("left_out"),
            "classes": list(self.truth.classes),
            "confusion": {method: confusion(own) for method, own in self._repeats.items()},
            "reliability": {
                m: bins for m, own in self._repeats.items() if (bins := reliability(own))
            },
            "prevalence": prevalence(next(iter(self._repeats.values()))),
            "decisions": {m: x for m, own in self._repeats.items() if (x := decisions(own))},
            **self._ratings.metrics(),
            **self._whole_database(),
            **self._concepts.metrics(),
            "tests": self._tests(),
            "poolings": compare_poolings(self._repeats, self._resampling),
            **self._learning(),
            "cohort": tally(cases),
            "protocol": {
                "name": self.protocol,
                "folds": len(self.folds),
                "repeats": self.folds[-1].repeat + 1,
                "auc_folds": len(self.auc_folds),
            },
            "skipped": [asdict(each) for each in self.corpus.skipped],
            "preset": self.adjustments.metrics(),
            "warnings": self.warnings,
            "settings": asdict(self.settings),
            "version": __version__,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write metrics.json and the tables of predictions, folds and recordings into a folder."""
        folder, cases = Path(path), self.cohort.cases
        self.write_table(
            folder / "folds.csv",
            ["id", "patient", "repeat", "fold"],
            ([cases[i].id, cases[i].patient, f.repeat, f.name] for f in self.folds for i in f.test),
        )
        header = ["id", "patient", "label", "method", "repeat", "fold", *CLASSIFIERS]
        header += [f"{name}:{label}" for name in CLASSIFIERS for label in self.truth.classes]
        header += [f"{name}:{self.truth.positive}" for name in self._poolings]
        if self._concepts.methods:
            header += [f"estimate:{name}" for name in self.cohort.concepts]
        header += ["unfamiliar", "neighbours"]
        self.write_table(folder / "predictions.csv", header, self._predictions())
        rows = account(self.corpus)
        if self.settings.pseudonyms:
            rows = ([case, None, *rest] for case, _, *rest in rows)
        self.write_table(folder / "recordings.csv", ACCOUNT_HEADER, rows)
        write_json(folder / "metrics.json", self.metrics)

    def write_table(self, path: Path, header: list[str], rows: Iterator[list[Any]]) -> None:
        """Write a CSV file, with a last column that marks simulated data as such."""
        if self.simulated:
            header, rows = [*header, "data"], ([*row, "simulated"] for row in rows)
        write_csv(path, header, rows)

    @cached_property
    def _repeats(self) -> dict[str, Repeats]:
        return {
            method: Repeats(self.folds, own, self.truth, self._ranked[method])
            for method, own in self.scores.items()
        }

    @cached_property
    def _ranked(self) -> dict[str, list[tuple[Fold, Scores]]]:
        """By method, the folds of the AUC and their scores."""
        return {
            method: [(fold, scores[method]) for fold, scores in self.auc_folds]
            or list(zip(self.folds, own, strict=True))
            for method, own in self.scores.items()
        }

    @cached_property
    def _resampling(self) -> Resampling:
        count, seed = self.settings.protocol.bootstrap, self.settings.seed
        return Resampling(self.truth.patients, held_out_rows(self.folds), count, seed)

    @cached_property
    def _ratings(self) -> RatingResults:
        ratings, lopo = self.cohort.ratings, self.protocol == "lopo"
        return RatingResults(ratings, self.folds, self.scores, self._resampling, lopo=lopo)

    @cached_property
    def _concepts(self) -> ConceptResults:
        return ConceptResults(self.cohort, self.folds, self.scores, self._resampling, self._ranked)

    @cached_property
    def _poolings(self) -> list[str]:
        """The scores' names for the poolings that were compared."""
        names = (f"svm_{pooling}" for pooling in POOLINGS)
        return [name for name in names if any(own.has(name) for own in self._repeats.values())]

    def _whole_database(self) -> dict[str, Any]:
        if self.whole is None:
            return {}
        return {"whole_database": whole_metrics(self.cohort, self.whole, self.settings)}

    def _tests(self) -> list[dict[str, Any]]:
        labelled = bool(next(iter(self._repeats.values())).known.any())
        return compare_methods(self.figures, self._ratings, self._concepts, labelled=labelled)

    def _learning(self) -> dict[str, Any]:
        """How each metric's learning ended, and what each embedding chose, over the folds."""
        counts = {
            method: Counter(metric.OUTCOMES[int(s["outcome"])] for s in scores if "outcome" in s)
            for method, scores in self.scores.items()
        }
        for method, scores in self.scores.items():
            choices = (s["choice"] for s in scores if "choice" in s)
            counts[method].update(f"Ridge {a:g}, pairing weight {b:g}." for a, b in choices)
        learned = {method: dict(own.most_common()) for method, own in counts.items() if own}
        return {"learning": learned} if learned else {}

    def _predictions(self) -> Iterator[list[Any]]:
        classes = self.truth.classes
        for method, scores in self.scores.items():
            for fold, score in zip(self.folds, scores, strict=True):
                concepts = (
                    estimates(score) if "concepts" in score else np.empty((len(fold.test), 0))
                )
                for i, row in enumerate(fold.test):
                    case = self.cohort.cases[row]
                    calls: list[str | None] = []
                    probabilities: list[float | None] = []
                    for name in CLASSIFIERS:
                        if name in score:
                            weighed = score.get(f"{name}_weighed", score[name])
                            calls.append(classes[weighed[i].argmax()])
                            probabilities += score[name][i].round(6).tolist()
                        else:
                            calls.append(None)
                            probabilities += [None] * len(classes)
                    for name in self._poolings:
                        column = classes.index(self.truth.positive or "")
                        probabilities.append(
                            round(score[name][i, column].item(), 6) if name in score else None
                        )
                    found = "|".join(self.gallery.cases[j].id for j in score["neighbours"][i])
                    start = [case.id, case.patient, case.label, method, fold.repeat, fold.name]
                    values = [None if np.isnan(x) else x for x in concepts[i].round(6).tolist()]
                    flag = None if np.isnan(own := score["unfamiliar"][i]) else int(own)
                    yield [*start, *calls, *probabilities, *values, flag, found]
