"""What a metric is fed: bounded batches, each decided by the generator that it is drawn with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from numpy.random import Generator
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.nn.metrics import Sample
from pcle_torch.nn.pairs import Judgements, Pairs
from pcle_torch.ops.batching import upload
from pcle_torch.training.samples import HeldSamples

R = TypeVar("R")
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

    def shrink(self) -> bool:
        """Give some of the device's memory back, if any can be. No batch changes."""
        return False


def with_room(feed: Feed, work: Callable[[], R]) -> R:
    """`work`, started again with less held by the feed whenever the device's memory runs out."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if not feed.shrink():
                raise InputError(
                    "The device has too little free memory to learn the distance. Lower "
                    "metric.cases, metric.descriptors or metric.pairs, or set device=cpu."
                ) from None


class FeatureFeed(Feed):
    """Fixed (n,K) features, at most `pairs` pairs at a time."""

    def __init__(self, features: Tensor, pairs: int) -> None:
        self.features, self.pairs, self.device = features.float(), pairs, features.device

    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        pairs = judgements.some_pairs(self.pairs, rng)
        return next(self.chunks(pairs.rows)), pairs.to(self.device)

    def chunks(self, rows: Tensor) -> Iterator[Tensor]:
        yield self.features.index_select(0, upload(rows, self.device))

    def is_constant(self, judgements: Judgements) -> bool:
        return len(judgements) <= self.pairs


class DescriptorFeed(Feed):
    """At most `descriptors` descriptors in each view, of each of at most `cases` cases.

    `read(view, row)` gives a bounded sample of a case's descriptors, (N,D) in random order.
    Samples are kept on the device while `room` bytes last, and the others are read each time.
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
        self.views, self.cases, self.descriptors, self.device = views, cases, descriptors, device
        self.samples = HeldSamples(read, room, device)
        self._ballots: tuple[Judgements, Tensor] | None = None

    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        if self._ballots is None or self._ballots[0] is not judgements:
            self.samples.hold(self.views, judgements.cases.tolist())
            votes = torch.from_numpy(judgements.ballots).float()
            self._ballots = judgements, upload(votes, self.device)
        ends, ballots = judgements.drawn_cases(self.cases, rng)
        pairs = Pairs.of(ends, judgements.ballots[ballots])
        rows = pairs.rows.tolist()
        inputs = [
            self.samples.windows(view, rows, self.descriptors, rng.random(len(rows)).tolist())
            for view in range(self.views)
        ]
        lists = [pairs.ends.flatten(), torch.from_numpy(ballots), pairs.incident, pairs.offsets]
        sent = upload(torch.cat(lists), self.device).split([len(x) for x in lists])
        votes = self._ballots[1].index_select(0, sent[1])
        return inputs, Pairs(pairs.rows, sent[0].view(-1, 2), votes, sent[2], sent[3])

    def chunks(self, rows: Tensor) -> Iterator[list[Sample]]:
        count = self.SCORING * self.descriptors
        for part in rows.split(max(1, self.cases // self.SCORING)):
            some, starts = part.tolist(), [0.0] * len(part)
            self.samples.hold(self.views, some)
            yield [self.samples.windows(view, some, count, starts) for view in range(self.views)]

    def shrink(self) -> bool:
        self._ballots = None
        return self.samples.shrink()
