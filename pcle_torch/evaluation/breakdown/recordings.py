"""Each recording of a case that has several, judged as a query of its own would be."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from pcle_torch.evaluation.measures import Ints
from pcle_torch.evaluation.scoring import Scores, score_classifier, score_retrieval
from pcle_torch.pipeline.graph import Run, Step
from pcle_torch.pipeline.methods import Method
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.view import TooSmallError, View

PREFIX = "recording_"
CALLS = ("knn", "svm", "svm_weighed")


class Judge(NamedTuple):
    """A fitted method, with the signatures (m,D) that it searches and its SVM, if it has one."""

    method: Method
    gallery: Tensor
    classifier: Step | None


class _RecordingStore(DescriptorStore):
    def __init__(self, whole: DescriptorStore, places: list[tuple[int, int]]) -> None:
        super().__init__(whole.corpus.of_recordings(places), hold=False)
        self._whole = whole

    def module(self, view: View) -> nn.Module:
        return self._whole.module(view)


def score_recordings(
    run: Run, test: Ints, judges: Mapping[str, Judge], labels: Tensor, classes: int
) -> dict[str, Scores]:
    """By method, the `CALLS` (r,C), and `places` (r,2): each one's case and its number in that.

    `labels` (m,) are the gallery's. A recording with too little tissue of its own is left out.
    """
    corpus = run.corpus
    several = [row for row in test.tolist() if corpus.cases[row].recordings[1:]]
    places = [(row, number) for row in several for number in corpus.usable_recordings(row)]
    while places:
        alone = Run(_RecordingStore(run.store, places), run.states)
        try:
            return {name: _score(alone, x, labels, classes, places) for name, x in judges.items()}
        except TooSmallError as error:
            small = {row for row, _ in error.rows}
            places = [place for row, place in enumerate(places) if row not in small]
    return {name: {} for name in judges}


def _score(
    run: Run, judge: Judge, labels: Tensor, classes: int, places: list[tuple[int, int]]
) -> Scores:
    found = score_retrieval(
        run.output(judge.method.signature),
        labels.new_zeros(len(places)),  # only the vote is kept, which needs no truth
        judge.gallery,
        labels,
        distance=judge.method.distance,
        classes=classes,
        k=run.settings.classifier.neighbours,
    )
    if judge.classifier:
        found |= score_classifier("svm", judge.classifier, run, np.arange(len(places)))
    kept = {name: found[name] for name in CALLS if name in found} | {"places": np.array(places)}
    return {PREFIX + name: values for name, values in kept.items()}
