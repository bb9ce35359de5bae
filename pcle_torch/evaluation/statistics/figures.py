"""A measure's value and interval, from each held-out case's result and patient.

Patients are codes from 0. Figures that share a `Resampling` can be compared.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pcle_torch.evaluation.measures import (
    Bools,
    Floats,
    Ints,
    defined_mean,
    pair_counts,
    patient_weights,
    ratio,
)
from pcle_torch.evaluation.statistics.intervals import SHARE, Scale, effective_count, interval


@dataclass(frozen=True)
class Resampling:
    """The bootstrap of the held-out patients.

    Folds and repeats overlap, so one resampling weights a patient alike in all of them.
    """

    patients: Ints
    """(n,) each case's patient code."""
    held_out: Ints
    count: int
    seed: int

    @classmethod
    def of(cls, patients: Ints, count: int = 1000, seed: int = 0) -> "Resampling":
        """For cases that were all held out."""
        return cls(patients, np.arange(len(patients)), count, seed)

    @cached_property
    def draws(self) -> Floats:
        """(P,1+B) ones, then how often each patient is drawn. One patient is not resampled."""
        drawn = np.unique(self.patients[self.held_out])
        weights = patient_weights(drawn, self.count if len(drawn) > 1 else 0, self.seed)
        draws = np.zeros((self.patients.max() + 1, len(weights)))
        draws[drawn] = weights.T
        return draws

    @cached_property
    def weights(self) -> Floats:
        """(1+B,n) the draws of each held-out case's patient."""
        return self.draws[self.patients[self.held_out]].T


@dataclass(frozen=True)
class Totals:
    """A mean, by patient: (P,) the sum of each one's values, and of their weights."""

    sums: Floats
    sizes: Floats


@dataclass(frozen=True)
class Ranking:
    """The cases that one fitted model scored: (n,) scores, truth and patients."""

    scores: Floats
    positive: Bools
    patients: Ints

    @property
    def pairs(self) -> int:
        return int(self.positive.sum() * (~self.positive).sum())


Curves = Sequence[Sequence[Ranking]]
"""For each class or concept, the ranking of each fold."""


@dataclass(frozen=True)
class Figure:
    """A measure's value, or the reason why it has none."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    """95%, by patient."""
    chance: float | None = None
    reason: str | None = None
    left_out: dict[str, int] | None = None
    """How many folds its median lacks, by reason."""
    samples: Floats | None = field(default=None, repr=False, compare=False)
    """(1+B,) the value, then the resampled ones. All methods share the resamplings."""
    patients: float = field(default=0, repr=False, compare=False)
    """The `effective_count` of the patients that it rests on."""
    scale: Scale = field(default=SHARE, repr=False, compare=False)
    evidence: Totals | Curves | None = field(default=None, repr=False, compare=False)
    """What a test between two figures needs."""

    @classmethod
    def of(
        cls,
        samples: Floats,
        patients: float,
        chance: float | None = None,
        reason: str = "",
        *,
        scale: Scale = SHARE,
        evidence: Totals | Curves | None = None,
    ) -> "Figure":
        """From (1+B,) values: the plain one, then the resampled ones."""
        if not np.isfinite(samples[0]):
            return cls(reason=reason)
        ends = interval(samples, patients, scale)
        return cls(float(samples[0]), ends, chance, None, None, samples, patients, scale, evidence)

    def lacking(self, gaps: Mapping[str, int]) -> "Figure":
        """With the count of the folds that it leaves out, by reason."""
        return replace(self, left_out=dict(gaps) or None)


def mean_figure(
    values: Floats | Sequence[Floats],
    patients: Ints,
    resampling: Resampling,
    chance: float | None = None,
    reason: str = "",
    *,
    weights: Floats | None = None,
    scale: Scale = SHARE,
) -> Figure:
    """The mean of `values` (n,), or of the means of repeats (R,n). `weights` (n,) are the cases'.

    A case that is NaN does not count: a predictive value is the mean of being right, with NaN for
    the cases that were called otherwise.
    """
    draws, rows = resampling.draws, np.atleast_2d(np.asarray(values, np.float64))
    counted = np.isfinite(rows) * (1.0 if weights is None else weights)
    sums, sizes = (
        np.array([np.bincount(patients, row, len(draws)) for row in part])
        for part in (np.nan_to_num(rows) * counted, counted)
    )
    samples = defined_mean(ratio(sums @ draws, sizes @ draws).T)
    totals = Totals(sums.sum(0), sizes.sum(0))
    count = effective_count(totals.sizes)
    return Figure.of(samples, count, chance, reason, scale=scale, evidence=totals)


def auc_figure(
    curves: Curves, resampling: Resampling, reason: str = "", *, weights: Floats | None = None
) -> Figure:
    """The share of pairs in the right order, averaged over `curves`. `weights` (P,) are by patient.

    Only cases that one model scored are paired. A model that lacks a positive patient has learned
    from fewer positives and scores lower, so pairs across models are in the wrong order too often.
    """
    draws = resampling.draws if weights is None else resampling.draws * weights[:, None]
    curves = [kept for folds in curves if (kept := [fold for fold in folds if fold.pairs])]
    if not curves:
        return Figure(reason=reason)
    areas, counts = [], []
    for folds in curves:
        found = [pair_counts(x.scores, x.positive, draws[x.patients].T) for x in folds]
        areas.append(ratio(*np.sum(found, 0)))
        counts.append(_smaller_side(folds, draws[:, 0]))
    samples = defined_mean(np.array(areas).T)
    return Figure.of(samples, harmonic_mean(counts), 0.5, evidence=curves)


def harmonic_mean(counts: Sequence[float]) -> float:
    """The patients behind a mean of figures that rest on the same people."""
    return len(counts) / sum(1 / count for count in counts)


def _smaller_side(folds: Sequence[Ranking], weights: Floats) -> float:
    """The `effective_count` of the positive patients or the negative ones, whichever is less."""
    pairs = np.zeros((2, len(weights)))
    for fold in folds:
        sides = np.array(
            [np.bincount(fold.patients, x, len(weights)) for x in (fold.positive, ~fold.positive)]
        )
        pairs += sides * weights * (sides @ weights)[::-1, None]
    return min(map(effective_count, pairs))
