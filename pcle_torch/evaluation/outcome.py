"""A finished evaluation, and the files that it writes."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from pcle_torch.cohort.cohort import Case, Cohort
from pcle_torch.cohort.records import tally
from pcle_torch.evaluation.breakdown.levels import (
    Level,
    level_header,
    level_metrics,
    level_rows,
    make_levels,
)
from pcle_torch.evaluation.breakdown.predictions import AUC_PREDICTIONS, Predictions
from pcle_torch.evaluation.breakdown.subgroups import narrowed, scores_within, subgroups
from pcle_torch.evaluation.comparison import compare_methods, compare_poolings
from pcle_torch.evaluation.concepts import ConceptResults
from pcle_torch.evaluation.decisions import decisions, prevalence
from pcle_torch.evaluation.measures import Floats, Ints
from pcle_torch.evaluation.papers.preset import Adjustments
from pcle_torch.evaluation.papers.whole_database import whole_metrics
from pcle_torch.evaluation.per_case import per_case_figures
from pcle_torch.evaluation.ratings import RatingResults
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Figure, Resampling
from pcle_torch.evaluation.summary import (
    Repeats,
    Truth,
    class_figures,
    confusion,
    figure_tables,
    held_out_rows,
)
from pcle_torch.evaluation.trust import reliability, trust_figures
from pcle_torch.io.files import write_csv, write_json
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.intake import ACCOUNT_HEADER, account
from pcle_torch.pipeline.method import is_control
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
    about: dict[str, str] = field(default_factory=dict)
    """What each method is."""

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
        cases = self.cohort.cases
        return {
            "simulated": self.simulated,
            **figure_tables(self.figures),
            "descriptions": self.about,
            "controls": list(filter(is_control, self.scores)),
            "classes": list(self.truth.classes),
            "positive": self.truth.positive,
            "confusion": {method: confusion(own) for method, own in self._repeats.items()},
            "reliability": {
                m: bins for m, own in self._repeats.items() if (bins := reliability(own))
            },
            "prevalence": prevalence(next(iter(self._repeats.values()))),
            "decisions": {m: x for m, own in self._repeats.items() if (x := decisions(own))},
            **self._ratings.metrics(),
            **self._whole_database(),
            **self._concepts.metrics(),
            "levels": self._level_metrics(),
            "subgroups": self._subgroups(),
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
        predictions = Predictions(
            self.cohort, self.gallery.cases, self.truth, self._scored, self.settings.data.keep
        )
        self.write_table(folder / "predictions.csv", *predictions.table())
        (folder / AUC_PREDICTIONS).unlink(missing_ok=True)
        if self.auc_folds:
            further = replace(predictions, scored=self._ranked)
            self.write_table(folder / AUC_PREDICTIONS, *further.table())
        rows = level_rows(self._levels, self._scored, paths=not self.settings.pseudonyms)
        self.write_table(folder / "levels.csv", level_header(self.truth), rows)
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
    def _scored(self) -> dict[str, list[tuple[Fold, Scores]]]:
        """By method, the folds and their scores."""
        return {m: list(zip(self.folds, own, strict=True)) for m, own in self.scores.items()}

    @cached_property
    def _ranked(self) -> dict[str, list[tuple[Fold, Scores]]]:
        """By method, the folds of the AUC and their scores."""
        return {
            method: [(fold, scores[method]) for fold, scores in self.auc_folds] or own
            for method, own in self._scored.items()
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
    def _levels(self) -> dict[str, Level]:
        return make_levels(self.cohort.cases, self.truth, self.folds)

    def _level_metrics(self) -> dict[str, Any]:
        return level_metrics(self._levels, self._scored, self._ranked, self._resampling)

    def _subgroups(self) -> dict[str, dict[str, Any]]:
        """By column and value. A group that is never held out has no entry."""
        found: dict[str, dict[str, Any]] = {}
        for column, groups in subgroups(self.cohort, self.settings.protocol).items():
            found[column] = {}
            for value, rows in groups.items():
                if len(rows := np.intersect1d(rows, held_out_rows(self.folds))):
                    part = self._within(rows)
                    found[column][value] = {
                        "cohort": tally([self.cohort.cases[row] for row in rows]),
                        **figure_tables(part.figures),
                        "levels": part._level_metrics(),
                    }
        return found

    def _within(self, rows: Ints) -> "Evaluation":
        """The same fitted models, as if only these cases had been held out."""
        cut = partial(scores_within, rows=rows, ratings=self.cohort.ratings)
        kept = [n for n, fold in enumerate(self.folds) if np.isin(fold.test, rows).any()]
        return replace(
            self,
            folds=[narrowed(self.folds[n], rows) for n in kept],
            scores={m: [cut(x[n], self.folds[n]) for n in kept] for m, x in self.scores.items()},
            auc_folds=[
                (narrowed(fold, rows), {method: cut(own, fold) for method, own in scores.items()})
                for fold, scores in self.auc_folds
                if np.isin(fold.test, rows).any()
            ],
        )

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
