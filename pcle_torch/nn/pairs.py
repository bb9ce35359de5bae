"""Pairs of cases that were judged, by ratings or by labels, and bounded samples of them.

The bookkeeping stays on the host, so that drawing a batch never waits for a device.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from pcle_torch.ops.batching import upload

Rows = NDArray[np.int64]

VERY_SIMILAR = 2
LABEL_PAIRS = 100_000
"""The most pairs that are listed from labels."""
LABEL_VOTES = np.array([[0.0, 1.0, -2.0], [1.0, 0.0, 2.0]])
"""Of a pair with two labels, and of a pair with one."""


class Pairs(NamedTuple):
    """P distinct pairs among n cases."""

    rows: Tensor
    """(n,) the cases, on the host."""
    ends: Tensor
    """(P,2) places in `rows`."""
    votes: Tensor
    """(P,3) the judgements in D₊, those in D₋, and the sum of their scores."""
    incident: Tensor
    """(2P,) the pairs of each case, one case after the other."""
    offsets: Tensor
    """(n,) where each case starts in `incident`."""

    @classmethod
    def of(cls, ends: Rows, votes: NDArray[np.float64]) -> Self:
        """From (P,2) case numbers and (P,3) votes."""
        rows, places, counts = np.unique(ends.ravel(), return_inverse=True, return_counts=True)
        narrow = places.astype(np.min_scalar_type(len(rows)))  # sorts in linear time
        columns = (
            *(rows, places.reshape(-1, 2), votes.astype(np.float32)),
            *(narrow.argsort(kind="stable") // 2, counts.cumsum() - counts),
        )
        return cls(*map(torch.from_numpy, columns))

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(self.rows, *(upload(column, device) for column in self[1:]))


@dataclass
class Judgements:
    """What a distance is learned from. Repeated ratings of a pair are one row that counts each."""

    ends: Rows
    """(P,2) case numbers, the lower first, in sorted order."""
    votes: NDArray[np.float64]
    """(P,3) as in `Pairs`."""
    patients: Rows
    """(n,) for every case."""
    labels: Rows | None = None
    """(n,) where the pairs come from labels; `ends` may then be only a sample of them."""

    def __post_init__(self) -> None:
        self._keys = self.ends[:, 0] * len(self.patients) + self.ends[:, 1]
        self.ballots = self.votes if self.labels is None else LABEL_VOTES
        """The votes that a pair among `drawn_cases` can have."""
        self.cases: Rows = np.unique(self.ends)
        self.similar: Rows = np.flatnonzero(self.votes[:, 0])
        self.other: Rows = np.flatnonzero(self.votes[:, 1])

    def __len__(self) -> int:
        return len(self.ends)

    @classmethod
    def from_ratings(cls, a: Rows, b: Rows, scores: Rows, patients: Rows) -> Self:
        """D₊ holds the ratings of +2, and D₋ all others."""
        n = len(patients)
        keys, pair = np.unique(np.minimum(a, b) * n + np.maximum(a, b), return_inverse=True)
        columns = (scores == VERY_SIMILAR, scores != VERY_SIMILAR, scores)
        votes = np.stack([np.bincount(pair, column, len(keys)) for column in columns], 1)
        return cls(np.stack(np.divmod(keys, n), 1), votes.astype(np.float64), patients)

    @classmethod
    def from_labels(cls, labels: Rows, patients: Rows, seed: int) -> Self:
        """Cases of two patients are very similar if they share a label. -1 is no label."""
        known, n = np.flatnonzero(labels >= 0), len(labels)
        if len(known) * (len(known) - 1) <= 2 * LABEL_PAIRS:
            ends = _all_pairs(known)
        else:
            drawn = np.sort(np.random.default_rng(seed).choice(known, (LABEL_PAIRS, 2)))
            ends = np.stack(np.divmod(np.unique(drawn[:, 0] * n + drawn[:, 1]), n), 1)
        ends, same = _by_label(ends, labels, patients)
        return cls(ends, LABEL_VOTES[same], patients, labels)

    def split(self, share: float, rng: Generator) -> tuple["Judgements", "Judgements"]:
        """The pairs within most patients, and those within a `share` of them that is held out."""
        patients = rng.permutation(np.unique(self.patients[self.cases]))
        held = np.isin(self.patients, patients[: round(share * len(patients))])[self.ends]
        inner, outer = (
            Judgements(self.ends[kept], self.votes[kept], self.patients, self.labels)
            for kept in (~held.any(1), held.all(1))
        )
        return inner, outer

    def some_pairs(self, count: int, rng: Generator) -> Pairs:
        """All pairs or, of more than `count`, a sample in which D₊ and D₋ have equal room."""
        if len(self) <= count:
            return Pairs.of(self.ends, self.votes)
        similar, other = self._draw(count // 2, rng)
        chosen, place = np.unique(np.concatenate([similar, other]), return_inverse=True)
        # A pair counts only for the side that drew it, which keeps the mean of each unbiased.
        votes = np.zeros((len(chosen), 3))
        votes[place[: len(similar)], 0] = self.votes[similar, 0]
        votes[place[len(similar) :], 1] = self.votes[other, 1]
        whole = self.votes[chosen]
        votes[:, 2] = whole[:, 2] * votes[:, :2].sum(1) / whole[:, :2].sum(1)
        return Pairs.of(self.ends[chosen], votes)

    def some_cases(self, count: int, rng: Generator) -> Pairs:
        """All pairs among at most `count` cases, which are drawn in judged pairs of both kinds."""
        ends, ballots = self.drawn_cases(count, rng)
        return Pairs.of(ends, self.ballots[ballots])

    def drawn_cases(self, count: int, rng: Generator) -> tuple[Rows, Rows]:
        """The pairs of `some_cases`, as (P,2) case numbers and (P,) places in `ballots`."""
        rows = self.cases
        if len(rows) > count:
            rows = np.unique(self.ends[np.concatenate(self._draw(count // 4, rng))])
        ends = _all_pairs(rows)
        if self.labels is not None:
            return _by_label(ends, self.labels, self.patients)
        keys = ends[:, 0] * len(self.patients) + ends[:, 1]
        places = self._keys.searchsorted(keys).clip(max=len(self) - 1)
        found = places[self._keys[places] == keys]
        return self.ends[found], found

    def _draw(self, count: int, rng: Generator) -> list[Rows]:
        return [
            rng.choice(side, min(count, len(side)), replace=False)
            for side in (self.similar, self.other)
        ]


def _all_pairs(rows: Rows) -> Rows:
    return rows[np.stack(np.triu_indices(len(rows), 1), 1)]


def _by_label(ends: Rows, labels: Rows, patients: Rows) -> tuple[Rows, Rows]:
    ends = ends[patients[ends[:, 0]] != patients[ends[:, 1]]]
    return ends, (labels[ends[:, 0]] == labels[ends[:, 1]]).astype(np.int64)
