"""predictions.csv: a row for each held-out case, method and repeat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcle_torch.cohort.cohort import Case, Cohort
from pcle_torch.evaluation.concepts import estimates
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.summary import CLASSIFIERS, POOLINGS, Truth

AUC_PREDICTIONS = "auc_predictions.csv"
"""The same table for the further folds of the AUC, where there are any."""
RETRIEVAL = ("precision", "average_precision")


@dataclass(frozen=True)
class Predictions:
    cohort: Cohort
    gallery: Sequence[Case]
    truth: Truth
    scored: Mapping[str, Sequence[tuple[Fold, Scores]]]
    """By method."""
    keep: Sequence[str]

    def table(self) -> tuple[list[str], Iterator[list[Any]]]:
        """The header and the rows."""
        names = {name for folds in self.scored.values() for _, own in folds for name in own}
        poolings = [name for x in POOLINGS if (name := f"svm_{x}") in names]
        concepts = self.cohort.concepts if "concepts" in names else ()
        kept = list(dict.fromkeys([*self.keep, *(x for case in self.cohort for x in case.extra)]))
        header = ["id", "patient", "label", "method", "repeat", "fold", *CLASSIFIERS]
        header += [f"{name}:{label}" for name in CLASSIFIERS for label in self.truth.classes]
        header += [f"{name}:{self.truth.positive}" for name in poolings]
        header += [f"estimate:{name}" for name in concepts]
        header += ["unfamiliar", "neighbours", *RETRIEVAL]
        header += [f"kept:{x}" if x in (*header, "data") else x for x in kept]
        return header, self._rows(poolings, len(concepts), kept)

    def _rows(self, poolings: list[str], concepts: int, kept: list[str]) -> Iterator[list[Any]]:
        classes = self.truth.classes
        for method, folds in self.scored.items():
            for fold, score in folds:
                absent = np.full((len(fold.test), 1), np.nan)
                shares = [score.get(x, absent.repeat(len(classes), 1)) for x in CLASSIFIERS]
                for name in poolings:
                    column = classes.index(self.truth.positive or "")
                    shares.append(score[name][:, [column]] if name in score else absent)
                shares.append(
                    estimates(score) if "concepts" in score else absent.repeat(concepts, 1)
                )
                numbers = np.hstack(shares)
                retrieval = np.column_stack([score.get(name, absent) for name in RETRIEVAL])
                retrieval[self.truth.labels[fold.test] < 0] = np.nan
                weighed = [score.get(f"{name}_weighed", score.get(name)) for name in CLASSIFIERS]
                for i, row in enumerate(fold.test):
                    case, flag = self.cohort.cases[row], score["unfamiliar"][i]
                    yield [
                        *(case.id, case.patient, case.label, method, fold.repeat, fold.name),
                        *(None if own is None else classes[own[i].argmax()] for own in weighed),
                        *_cells(numbers[i]),
                        None if np.isnan(flag) else int(flag),
                        "|".join(self.gallery[j].id for j in score["neighbours"][i]),
                        *_cells(retrieval[i]),
                        *map(case.extra.get, kept),
                    ]


def _cells(values: Any) -> list[float | None]:
    return [None if np.isnan(x) else x for x in values.round(6).tolist()]
