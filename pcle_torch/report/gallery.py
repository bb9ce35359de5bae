"""Held-out queries beside their neighbours."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import chain, zip_longest

import numpy as np

from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.report.pages import Card
from pcle_torch.report.pictures import thumbnail

QUERIES = 8


@dataclass(frozen=True)
class Example:
    query: Card
    neighbours: list[Card]
    vote: str | None


def examples(evaluation: Evaluation, method: str) -> list[Example]:
    """A seeded draw from the first repeat, in turn from each class, voted right and wrong."""
    cases, gallery, classes = evaluation.cohort.cases, evaluation.gallery, evaluation.truth.classes
    kinds = defaultdict(list)
    for fold, scores in zip(evaluation.folds, evaluation.scores[method], strict=True):
        for i, row in enumerate(fold.test if fold.repeat == 0 else ()):
            vote = classes[scores["knn"][i].argmax()] if "knn" in scores else None
            kinds[vote != cases[row].label, cases[row].label or ""].append((row, scores, i, vote))
    generator = np.random.default_rng(evaluation.settings.seed)
    shuffled = [
        [kind[j] for j in generator.permutation(len(kind))] for _, kind in sorted(kinds.items())
    ]
    chosen = [entry for entry in chain(*zip_longest(*shuffled)) if entry][:QUERIES]

    @cache
    def indexed(row: int) -> str | None:
        return thumbnail(gallery.mosaics(row))

    def neighbour(row: int, distance: float) -> Card:
        case = gallery.cases[row]
        return Card(case.id, indexed(row), case.patient, case.label, distance)

    return [
        Example(
            Card(
                cases[row].id,
                thumbnail(evaluation.corpus.mosaics(row)),
                cases[row].patient,
                cases[row].label,
            ),
            list(map(neighbour, scores["neighbours"][i].tolist(), scores["distances"][i].tolist())),
            vote,
        )
        for row, scores, i, vote in chosen
    ]
