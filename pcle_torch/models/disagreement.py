"""Which runs of stretches have another class than their recording.

A stretch's score for a class is its log odds against the recording's class. In held-out training
patients of that class, scores are taken to be normal, about a line in the logarithm of the area
that was judged. Some patients score high throughout, so a share of the rest of the recording's
score is taken off. A run is marked if its mean score is too high for the best of as many such draws
as there are runs of its size in the recording. So the limit rises with the recording's length.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import groupby, permutations
from typing import Self

import torch
from torch import Tensor

RATE = 0.1  # the share of uniform recordings that may be marked, were their stretches independent
CLEAR = math.log(2)  # a marked run has a stretch with odds of at least 2 to 1
LEAST_PATIENTS = 3  # of a class, to measure its scores' spread
USUAL = -3.0, 2.5  # the mean and the spread, where they could not be measured
LONGEST = 64  # stretches that are averaged; a longer run is found by its parts
MOST_LIKENESS = 0.5  # a lesion's scores follow its patient less than healthy tissue's do
STATE = ("lines", "likeness", "sizes")


class Disagreement:
    """Unfitted, it uses the `USUAL` scores for every class."""

    lines_: Tensor | None = None  # (C, C, 3) by own and other class; NaN if not measured
    likeness_: Tensor  # (C, C) the correlation of two scores of one patient
    sizes_: Tensor  # (2,) the least and the greatest log area; the mean is that at the latter

    def fit(self, shares: Tensor, areas: Tensor, labels: Tensor, patients: Tensor) -> Self:
        """Learn from parts of held-out cases: (n, C) probabilities, and (n,) for the rest."""
        count, sizes = shares.shape[1], areas.double().log()
        self.lines_ = sizes.new_full((count, count, 3), math.nan)
        self.likeness_ = sizes.new_zeros(count, count)
        self.sizes_ = torch.stack(sizes.aminmax()) if len(sizes) else sizes.new_zeros(2)
        for own, other in permutations(range(count), 2):
            rows = labels == own
            if len(patients[rows].unique()) >= LEAST_PATIENTS:
                scores = _log_odds(shares[rows], own)[:, other]
                self.lines_[own, other] = _line(sizes[rows] - self.sizes_[1], scores)
                unusual = self._standardised(scores, areas[rows], own, other)
                self.likeness_[own, other] = _likeness(unusual, patients[rows])
        return self

    def calibrated(self, own: int) -> bool:
        """Whether the limits were measured for recordings of a class."""
        return self.lines_ is not None and bool(self.lines_[own].isfinite().any())

    def runs(
        self, shares: Tensor, areas: Tensor, judged: Tensor, own: int
    ) -> list[tuple[int, range]]:
        """Each marked run's class and rows, strongest first.

        Args:
            shares: (S, C) the probabilities of a recording's stretches, in order.
            areas: (S,) the tissue that each one adds.
            judged: (S,) the tissue that its probabilities rest on, which may reach further.
            own: the class of the recording.
        """
        scores, found, total = _log_odds(shares, own), [], float(areas.sum())
        for other, rows in _runs_of(shares.argmax(1).tolist()):
            if other == own or scores[rows, other].max() < CLEAR:
                continue
            unusual = self._standardised(scores[:, other], judged, own, other)
            rest = torch.cat([unusual[: rows.start], unusual[rows.stop :]])
            if len(rest) and self.calibrated(own):
                unusual = unusual - self.likeness_[own, other] * rest.quantile(0.5)
            if (excess := _excess(unusual[rows], areas[rows], judged[rows], total)) > 0:
                found.append((excess, other, rows))
        return [(other, rows) for _, other, rows in sorted(found, key=lambda each: -each[0])]

    def state(self) -> dict[str, Tensor]:
        """What fitting learned."""
        return {name: getattr(self, f"{name}_") for name in STATE}

    def load_state(self, state: Mapping[str, Tensor]) -> Self:
        """Take over the result of `state`. An empty one leaves it unfitted."""
        for name, value in state.items():
            setattr(self, f"{name}_", value.cpu())
        return self

    def _standardised(self, scores: Tensor, judged: Tensor, own: int, other: int) -> Tensor:
        if self.lines_ is None or not self.calibrated(own):
            return (scores - USUAL[0]) / USUAL[1]
        (mean, slope, spread), (least, most) = self.lines_[own, other], self.sizes_
        expected: Tensor = mean + slope * (judged.log().clamp(least, most) - most)
        return (scores - expected).div(spread)


def _log_odds(shares: Tensor, own: int) -> Tensor:
    logs = shares.double().clamp_min(1e-6).log()
    return logs - logs[:, own, None]


def _line(x: Tensor, y: Tensor) -> Tensor:
    """The value at 0, the slope and the spread about it. With little range in x, it is flat."""
    across = x - x.mean()
    slope = (across * y).sum() / (across.square().sum() + 1)
    spread = (y - slope * across).std().clamp_min(0.1)
    return torch.stack([y.mean() - slope * x.mean(), slope, spread])


def _likeness(scores: Tensor, patients: Tensor) -> Tensor:
    """The mean product of two standard scores (n,) of one patient."""
    codes = patients.unique(return_inverse=True)[1]
    sizes = torch.bincount(codes)
    products = torch.bincount(codes, scores).square().sum() - scores.square().sum()
    pairs = (sizes * (sizes - 1)).sum().clamp_min(1)
    return products.div(pairs).clamp(0, MOST_LIKENESS)


def _runs_of(labels: list[int]) -> Iterator[tuple[int, range]]:
    start = 0
    for label, group in groupby(labels):
        stop = start + len(list(group))
        yield label, range(start, stop)
        start = stop


def _excess(scores: Tensor, areas: Tensor, judged: Tensor, total: float) -> float:
    """The most by which the mean of some consecutive standard scores exceeds its limit."""
    best = -math.inf
    for length in range(1, min(len(scores), LONGEST) + 1):
        covered = areas.double().unfold(0, length, 1).sum(1)
        means = (scores * areas).unfold(0, length, 1).sum(1) / covered
        draws = total / covered.maximum(judged.unfold(0, length, 1).amax(1))
        limits = torch.special.ndtri(1 - RATE / draws.clamp_min(1))
        best = max(best, float((means - limits).max()))
    return best
