"""Choosing the probability from which a case is called diseased."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pcle_torch.settings.operating_point import MEASURES, Goal

COUNTS = ("true_positive", "false_positive", "true_negative", "false_negative")
PARTS = {"sensitivity": (0, 3), "specificity": (2, 1), "ppv": (0, 1), "npv": (2, 3)}
"""Each measure's right and wrong calls, as places in `COUNTS`."""


@dataclass(frozen=True)
class OperatingPoint:
    """An atlas calls `positive` from the probability `threshold` on."""

    positive: str
    threshold: float
    measure: str
    """What it was chosen for, with `target`. It is `threshold` if the user gave that."""
    target: float
    met: bool
    counts: dict[str, int]
    """The calls that it makes on training patients who were held out."""

    def rule(self) -> str:
        text = f"A recording is called {self.positive} from a probability of {self.threshold:.3g}"
        if self.measure == "threshold":
            return f"{text}."
        goal = f"a {MEASURES[self.measure]} of {100 * self.target:g}%"
        if self.met:
            return f"{text}, chosen for {goal}."
        return f"{text}. The goal, {goal}, cannot be met on the training patients."

    def evidence(self) -> str:
        counts = [self.counts[name] for name in COUNTS]
        parts = (
            f"{MEASURES[x]} {counts[a]} of {counts[a] + counts[b]}" for x, (a, b) in PARTS.items()
        )
        return (
            f"On the training cases that chose it, and so may flatter it: {', '.join(parts)}. "
            "`pcle evaluate` gives fair figures, with intervals."
        )


def choose_point(shares: Tensor, diseased: Tensor, goal: Goal) -> dict[str, Tensor]:
    """The `threshold`, its `counts` (4,), and whether the goal is `met`.

    `shares` (n,) are probabilities of the disease from held-out patients, or NaN. Thresholds lie
    midway between two cases. Where it can, a goal is met with one error to spare, since a
    threshold that only just suits these cases falls short on new ones.
    """
    known = shares.isfinite()
    shares, diseased = shares[known].double(), diseased[known]
    if goal.measure == "threshold" or len(diseased.unique()) < 2 or len(shares.unique()) < 2:
        given = goal.measure == "threshold"
        threshold = shares.new_tensor([goal.value if given else 0.5])
        return _point(threshold[0], counts_at(threshold, shares, diseased)[0], given)
    values = shares.unique()
    thresholds = (values[1:] + values[:-1]) / 2
    counts = counts_at(thresholds, shares, diseased)
    right, wrong = counts[:, PARTS[goal.measure]].double().T
    sensitivity, specificity = counts[:, 0] / diseased.sum(), counts[:, 2] / (~diseased).sum()
    # A predictive value alone is easily met by calling nearly all cases, or nearly none, benign.
    both = sensitivity + specificity
    merit = {"sensitivity": specificity, "specificity": sensitivity}.get(goal.measure, both)
    size = {"npv": (~diseased).sum(), "ppv": diseased.sum()}.get(goal.measure, 0)
    enough = right + wrong >= min(float(size) / 2, 1 / max(1 - goal.value, 1e-9) - 1e-6)
    for spare in (1, 0):
        meets = enough & (right / (right + wrong + spare) >= goal.value - 1e-12)
        if meets.any():
            best = (merit + 1e-6 * both).where(meets, -math.inf).argmax()
            return _point(thresholds[best], counts[best], True)
    best = (right / (right + wrong) + enough + 1e-6 * both).argmax()
    return _point(thresholds[best], counts[best], False)


def counts_at(thresholds: Tensor, shares: Tensor, diseased: Tensor) -> Tensor:
    """(T,) thresholds, (n,) probabilities and (n,) truths → (T, 4) `COUNTS`."""
    missed, cleared = (
        torch.searchsorted(shares[rows].sort().values, thresholds) for rows in (diseased, ~diseased)
    )
    return torch.stack([diseased.sum() - missed, (~diseased).sum() - cleared, cleared, missed], 1)


def _point(threshold: Tensor, counts: Tensor, met: bool) -> dict[str, Tensor]:
    return {"threshold": threshold.clone(), "counts": counts.clone(), "met": torch.tensor(met)}
