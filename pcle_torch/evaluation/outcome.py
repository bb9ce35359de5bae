"""A finished evaluation, and the files that it writes."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pcle_torch.atlas.corpus import Corpus
from pcle_torch.atlas.intake import ACCOUNT_HEADER, account
from pcle_torch.data.cohort import Case, Cohort
from pcle_torch.data.files import write_csv, write_json
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.summary import CLASSIFIERS, Figure, Truth, class_figures, confusion
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.settings import Settings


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

    @cached_property
    def figures(self) -> dict[str, dict[str, Figure]]:
        """By method and measure."""
        return {
            method: class_figures(self.folds, scores, self.truth, self.settings)
            for method, scores in self.scores.items()
        }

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
            "classes": list(self.truth.classes),
            "confusion": {m: confusion(self.folds, s, self.truth) for m, s in self.scores.items()},
            "cohort": {"cases": len(cases), "patients": len({case.patient for case in cases})},
            "protocol": {
                "name": self.protocol,
                "folds": len(self.folds),
                "repeats": self.folds[-1].repeat + 1,
            },
            "skipped": [asdict(each) for each in self.corpus.skipped],
            "warnings": self.warnings,
            "settings": asdict(self.settings),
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
        self.write_table(folder / "predictions.csv", [*header, "neighbours"], self._predictions())
        self.write_table(folder / "recordings.csv", ACCOUNT_HEADER, account(self.corpus))
        write_json(folder / "metrics.json", self.metrics)

    def write_table(self, path: Path, header: list[str], rows: Iterator[list[Any]]) -> None:
        """Write a CSV file, with a last column that marks simulated data as such."""
        mark = ["simulated"] * self.simulated
        write_csv(path, header + ["data"] * self.simulated, (row + mark for row in rows))

    def _predictions(self) -> Iterator[list[Any]]:
        classes = self.truth.classes
        for method, scores in self.scores.items():
            for fold, score in zip(self.folds, scores, strict=True):
                for i, row in enumerate(fold.test):
                    case = self.cohort.cases[row]
                    calls: list[str | None] = []
                    probabilities: list[float | None] = []
                    for name in CLASSIFIERS:
                        if name in score:
                            calls.append(classes[score[name][i].argmax()])
                            probabilities += score[name][i].round(6).tolist()
                        else:
                            calls.append(None)
                            probabilities += [None] * len(classes)
                    found = "|".join(self.gallery.cases[j].id for j in score["neighbours"][i])
                    start = [case.id, case.patient, case.label, method, fold.repeat, fold.name]
                    yield [*start, *calls, *probabilities, found]
