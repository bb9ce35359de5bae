"""What a metric is fed: bounded batches, each decided by the generator that it is drawn with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from pcle_torch.models.metric import Sample
from pcle_torch.models.pairs import Judgements, Pairs

Batch = tuple[Any, Pairs]


class Feed(ABC):
    """The inputs of a `Metric`, by case number."""

    device: torch.device

    @abstractmethod
    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        """Pairs on the device, with the inputs of their cases."""

    @abstractmethod
    def chunks(self, rows: Tensor) -> Iterator[Any]:
        """The inputs of some cases, a bounded number at a time, for scoring."""

    def is_constant(self, judgements: Judgements) -> bool:
        """Whether every batch is the same."""
        return False


class FeatureFeed(Feed):
    """Fixed (n,K) features, at most `pairs` pairs at a time."""

    def __init__(self, features: Tensor, pairs: int) -> None:
        self.features, self.pairs, self.device = features.float(), pairs, features.device

    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        pairs = judgements.some_pairs(self.pairs, rng)
        return next(self.chunks(pairs.rows)), pairs.to(self.device)

    def chunks(self, rows: Tensor) -> Iterator[Tensor]:
        yield self.features.index_select(0, rows.to(self.device, non_blocking=True))

    def is_constant(self, judgements: Judgements) -> bool:
        return len(judgements) <= self.pairs


class DescriptorFeed(Feed):
    """At most `descriptors` descriptors in each view, of each of at most `cases` cases.

    `read(view, row)` gives a bounded sample of a case's descriptors, (N,D) in random order.
    Samples are kept while `room` bytes last, and the others are read each time.
    """

    SCORING = 4
    """Scoring takes this many times the descriptors of an update."""

    def __init__(
        self,
        read: Callable[[int, int], Tensor],
        views: int,
        *,
        cases: int,
        descriptors: int,
        room: int,
        device: torch.device,
    ) -> None:
        self.read, self.views, self.cases, self.descriptors = read, views, cases, descriptors
        self.room, self.device = room, device
        self._held: dict[tuple[int, int], Tensor] = {}

    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        pairs = judgements.some_cases(self.cases, rng)
        rows = pairs.rows.tolist()
        inputs = [
            self._windows(view, rows, self.descriptors, rng.random(len(rows)).tolist())
            for view in range(self.views)
        ]
        return inputs, pairs.to(self.device)

    def chunks(self, rows: Tensor) -> Iterator[list[Sample]]:
        count = self.SCORING * self.descriptors
        for some in rows.split(max(1, self.cases // self.SCORING)):
            starts = [0.0] * len(some)
            yield [self._windows(view, some.tolist(), count, starts) for view in range(self.views)]

    def _windows(self, view: int, rows: list[int], count: int, starts: Sequence[float]) -> Sample:
        """`count` descriptors of each row, from a share of the way in and wrapping round."""
        stacked, real, longest = torch.empty(0), torch.zeros(len(rows), count), 0
        for place, (row, share) in enumerate(zip(rows, starts, strict=True)):
            sample = self._sample(view, row)
            if not place:
                stacked = torch.empty(len(rows), count, sample.shape[1])
            size, start = min(count, len(sample)), int(share * len(sample))
            head = min(size, len(sample) - start)
            stacked[place, :head] = sample[start : start + head]
            if head < size:
                stacked[place, head:size] = sample[: size - head]
            if size < count:
                stacked[place, size:] = sample[0]
            real[place, :size] = 1
            longest = max(longest, size)
        return (
            stacked[:, :longest].to(self.device, non_blocking=True),
            real[:, :longest].to(self.device, non_blocking=True),
        )

    def _sample(self, view: int, row: int) -> Tensor:
        if (view, row) in self._held:
            return self._held[view, row]
        sample = self.read(view, row)
        if sample.nbytes <= self.room:
            self._held[view, row] = sample
            self.room -= sample.nbytes
        return sample
