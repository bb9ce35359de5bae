"""The held-out cases that a method called wrongly, with the missed lesions first."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.pipeline.method import is_control
from pcle_torch.report.exhibits import Table
from pcle_torch.report.gallery import held_out_card
from pcle_torch.report.opening.standing import Standing
from pcle_torch.report.pages import Card

MISSED, ALARM, OTHER = KINDS = "Missed lesions", "False alarms", "Wrong class"
MOST_PICTURES = 24  # of each kind


@dataclass(frozen=True)
class Call:
    label: str
    probability: float
    unfamiliar: bool
    neighbours: list[str | None]
    """The labels of the nearest training cases."""


@dataclass(frozen=True)
class Mistake:
    row: int
    kind: str
    call: Call
    """The surest of its wrong calls of that kind."""
    repeats: int
    """Those with a wrong call of that kind."""
    methods: int
    """The other methods that called it wrongly in any repeat."""


@dataclass(frozen=True)
class Mistakes:
    table: Table
    counts: dict[str, int]
    """By kind."""
    shown: dict[str, list[tuple[Card, Mistake]]]
    rivals: int


def mistakes(evaluation: Evaluation, standing: Standing) -> Mistakes | None:
    """Those of the first method. None if it called no labelled case."""
    if not standing.classifier:
        return None
    cases, positive = evaluation.cohort.cases, evaluation.truth.positive
    rivals = [x for x in standing.order[1:] if not is_control(x)]
    others = Counter(row for x in rivals for row in dict(_wrong(evaluation, standing, x)))
    calls = defaultdict(list)
    for row, call in _wrong(evaluation, standing, standing.first):
        kind = MISSED if cases[row].label == positive else OTHER
        calls[row, ALARM if call.label == positive else kind].append(call)
    found = [
        Mistake(row, kind, max(own, key=lambda call: call.probability), len(own), others[row])
        for (row, kind), own in calls.items()
    ]
    found.sort(key=lambda x: (KINDS.index(x.kind), -x.repeats, -x.call.probability, x.row))
    header = ["case", "patient", "label", "called", "probability", "repeats", "other methods"]
    rows = [
        [
            *(cases[x.row].id, cases[x.row].patient, cases[x.row].label),
            *(x.call.label, x.call.probability, x.repeats, x.methods),
        ]
        for x in found
    ]
    counts = Counter(x.kind for x in found)
    kinds = {kind: [x for x in found if x.kind == kind][:MOST_PICTURES] for kind in counts}
    return Mistakes(
        Table("misclassified", "Every misclassified case", header, rows),
        counts,
        {kind: [(held_out_card(evaluation, x.row), x) for x in own] for kind, own in kinds.items()},
        len(rivals),
    )


def _wrong(evaluation: Evaluation, standing: Standing, method: str) -> Iterator[tuple[int, Call]]:
    """The class that is called is the weighed one, which need not be the most probable."""
    truth, name, gallery = evaluation.truth, standing.classifier or "", evaluation.gallery.cases
    if standing.tally(method) is None:
        return
    for fold, scores in zip(evaluation.folds, evaluation.scores[method], strict=True):
        called = scores.get(f"{name}_weighed", scores[name]).argmax(1)
        for i, (row, code) in enumerate(zip(fold.test.tolist(), called, strict=True)):
            if truth.labels[row] not in (-1, code):
                labels = [gallery[j].label for j in scores["neighbours"][i]]
                share, unfamiliar = float(scores[name][i, code]), bool(scores["unfamiliar"][i] == 1)
                yield row, Call(truth.classes[code], share, unfamiliar, labels)
