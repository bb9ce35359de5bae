"""The methods of an evaluation in order, and its result in three sentences."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcle_torch.errors import listing
from pcle_torch.evaluation.ranking.ranking import DEFAULT_MEASURES
from pcle_torch.pipeline.method import is_control
from pcle_torch.report.exhibits import Metrics
from pcle_torch.report.wording import number, span

NAMED = {
    "svm_accuracy": "an accuracy",
    "knn_accuracy": "an accuracy of its neighbours' vote",
    "spearman": "a Spearman correlation with the ratings",
    "concept_auc": "a concept AUC",
}


@dataclass(frozen=True)
class Tally:
    """One method's calls of the labelled, held-out cases. Errors are means over the repeats."""

    cases: int
    wrong: float
    lesions: int
    """The cases of the positive class."""
    missed: float
    alarms: float


def count(value: float) -> str:
    """A mean of counts. One error in many repeats is not rounded to none."""
    return f"{value:.1g}" if 0 < value < 0.1 else f"{value:,.1f}".removesuffix(".0")


@dataclass(frozen=True)
class Standing:
    metrics: Metrics

    @cached_property
    def measure(self) -> str | None:
        """What the methods are ordered by, as in `pcle compare`. None if nothing was scored."""
        values = self.metrics["methods"].values()
        counts = {x: sum(own.get(x) is not None for own in values) for x in DEFAULT_MEASURES}
        return max(counts, key=counts.__getitem__) if any(counts.values()) else None

    @property
    def classifier(self) -> str | None:
        """`svm` or `knn`, whichever the measure is about."""
        return self.measure[:3] if self.measure and self.measure.endswith("accuracy") else None

    def value(self, method: str) -> float | None:
        value: float | None = self.metrics["methods"][method].get(self.measure)
        return None if value is None else round(value, 9)

    @cached_property
    def order(self) -> list[str]:
        """The best first, and controls last. Of equals, the one that misses less comes first."""

        def key(method: str) -> tuple[float, ...]:
            value, tally = self.value(method), self.tally(method)
            return value is None, is_control(method), -(value or 0), tally.missed if tally else 0

        return sorted(self.metrics["methods"], key=key)

    @property
    def first(self) -> str:
        return self.order[0]

    def tally(self, method: str) -> Tally | None:
        if not (table := self.metrics["confusion"][method].get(self.classifier)):
            return None
        calls = np.array(table) / self.metrics["protocol"]["repeats"]
        ill = np.array(self.metrics["classes"]) == self.metrics["positive"]
        return Tally(
            round(calls.sum()),
            float(calls[~np.eye(len(calls), dtype=bool)].sum()),
            round(calls[ill].sum()),
            float(calls[ill][:, ~ill].sum()),
            float(calls[~ill][:, ill].sum()),
        )

    def sentences(self) -> list[str]:
        if self.measure is None:
            return [
                "No method could be scored: that needs labels, ratings or concepts, in the "
                "training cases and in the held-out ones.",
                "The report still shows some cases beside their most similar ones.",
            ]
        return [self._best(), self._certainty(), self._errors()]

    @property
    def _rivals(self) -> list[str]:
        return [x for x in self.order[1:] if not is_control(x) and self.value(x) is not None]

    def _best(self) -> str:
        first, value = self.first, self.value(self.first)
        interval = span(self.metrics["intervals"][first].get(self.measure))
        figure = f"{NAMED[self.measure or '']} of {number(value)} on held-out patients"
        figure += f" (95% interval {interval})" if interval else " (too few for an interval)"
        if is_control(first):
            return f"Only controls were scored, and {first} has {figure}."
        if not self._rivals:
            return f"The method {first} has {figure}."
        if equal := [x for x in self._rivals if self.value(x) == value]:
            others = equal[0] if len(equal) == 1 else f"{len(equal)} other methods"
            return f"The method {first} ties for best with {others}, at {figure}."
        return f"The best method is {first}, with {figure}."

    def _certainty(self) -> str:
        interval = self.metrics["intervals"][self.first].get(self.measure)
        chance = self.metrics["chance"][self.first].get(self.measure)
        if interval is None or chance is None:
            text = "It cannot be tested against chance"
        elif interval[0] > chance:
            text = f"It is clearly above chance ({number(chance)})"
        elif interval[1] < chance:
            text = f"It is clearly below chance ({number(chance)})"
        else:
            text = f"It cannot be told from chance ({number(chance)})"
        if not self._rivals:
            return f"{text}, and there is no other method to compare it with."
        return f"{text}, and {self._lead()}; being picked as the best flatters its figure."

    def _lead(self) -> str:
        """By the report's own tests between methods, so that the two never disagree."""
        verdicts = {
            test["b" if test["a"] == self.first else "a"]: test["significant"]
            for test in self.metrics["tests"]
            if test["measure"] == self.measure and self.first in (test["a"], test["b"])
        }
        rivals = self._rivals
        others = rivals[0] if len(rivals) == 1 else f"the {len(rivals)} other methods"
        beaten = [x for x in rivals if verdicts.get(x)]
        if all(verdicts.get(x) is None for x in rivals):
            return f"could not be tested against {others}"
        if not beaten:
            return f"cannot be told from {others}"
        if beaten == rivals:
            return f"clearly beats {others}"
        close = listing([x for x in rivals if x not in beaten], ", ", 2)
        return f"clearly beats {len(beaten)} of {others} but cannot be told from {close}"

    def _errors(self) -> str:
        positive, repeats = self.metrics["positive"], self.metrics["protocol"]["repeats"]
        if (tally := self.tally(self.first)) is None:
            return "No labelled case was called, so missed lesions cannot be counted."
        start = f"On average over {repeats} repeats it" if repeats > 1 else "It"
        wrong = f"{start} called {count(tally.wrong)} of {tally.cases:,} cases wrongly"
        if not positive:
            return f"{wrong}; to count missed lesions, name the diseased class with data.positive."
        if not tally.lesions:
            return f"{wrong}; none was {positive}, so missed lesions cannot be counted."
        text = f"{start} missed {count(tally.missed)} of {tally.lesions:,} {positive} lesions"
        if not (rest := tally.cases - tally.lesions):
            return f"{text}."
        return f"{text}, and called {count(tally.alarms)} of the {rest:,} other cases {positive}."
