"""What a metric is fed: bounded batches, each decided by the generator that it is drawn with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from numpy.random import Generator
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.nn.pairs import Judgements, Pairs
from pcle_torch.ops.batching import upload
from pcle_torch.training.held_samples import HeldSamples

R = TypeVar("R")
Batch = tuple[Any, Pairs]


class Feed(ABC):
    """The inputs of a `Metric` or a `Chain`, by case number."""

    device: torch.device

    @abstractmethod
    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        """Pairs on the device, with the inputs of their cases."""

    @abstractmethod
    def whole(self, rows: Tensor) -> Any:
        """The inputs of one of `parts`, for scoring."""

    def parts(self, rows: Tensor) -> Sequence[Tensor]:
        """Some cases, a bounded number at a time."""
        return [rows]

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


def moved(inputs: Any, device: torch.device) -> Any:
    """A batch, or any part of one, on a device."""
    if isinstance(inputs, Tensor | Pairs):
        return inputs.to(device)
    return [moved(part, device) for part in inputs]


class FeatureFeed(Feed):
    """Fixed (n,K) features, at most `pairs` pairs at a time."""

    def __init__(self, features: Tensor, pairs: int) -> None:
        self.features, self.pairs, self.device = features.float(), pairs, features.device

    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        pairs = judgements.some_pairs(self.pairs, rng)
        return self.whole(pairs.rows), pairs.to(self.device)

    def whole(self, rows: Tensor) -> Tensor:
        return self.features.index_select(0, upload(rows, self.device))

    def is_constant(self, judgements: Judgements) -> bool:
        return len(judgements) <= self.pairs


class CaseFeed(Feed):
    """All judged pairs among at most `cases` cases, with those cases' `inputs` in each view."""

    SCORING = 4
    """Scoring takes this many times the descriptors of an update."""

    def __init__(self, views: int, cases: int, device: torch.device) -> None:
        self.views, self.cases, self.device = views, cases, device
        self._ballots: tuple[Judgements, Tensor] | None = None

    @abstractmethod
    def inputs(self, view: int, rows: list[int], starts: Sequence[float] | None) -> tuple[Any, ...]:
        """Sequences with an item for each row. `starts`, from 0 to 1, choose among what each case
        has for an update; without them, the inputs are for scoring."""

    def hold(self, rows: list[int]) -> None:
        """Get ready for these cases."""

    def batch(self, judgements: Judgements, rng: Generator) -> Batch:
        if self._ballots is None or self._ballots[0] is not judgements:
            self.hold(judgements.cases.tolist())
            votes = torch.from_numpy(judgements.ballots).float()
            self._ballots = judgements, upload(votes, self.device)
        ends, ballots = judgements.drawn_cases(self.cases, rng)
        pairs = Pairs.of(ends, judgements.ballots[ballots])
        rows = pairs.rows.tolist()
        inputs = [self.inputs(i, rows, rng.random(len(rows)).tolist()) for i in range(self.views)]
        lists = [pairs.ends.flatten(), torch.from_numpy(ballots), pairs.incident, pairs.offsets]
        sent = upload(torch.cat(lists), self.device).split([len(x) for x in lists])
        votes = self._ballots[1].index_select(0, sent[1])
        return inputs, Pairs(pairs.rows, sent[0].view(-1, 2), votes, sent[2], sent[3])

    def parts(self, rows: Tensor) -> Sequence[Tensor]:
        return list(rows.split(max(1, self.cases // self.SCORING)))

    def whole(self, rows: Tensor) -> list[tuple[Any, ...]]:
        self.hold(some := rows.tolist())
        return [self.inputs(view, some, None) for view in range(self.views)]


class DescriptorFeed(CaseFeed):
    """At most `descriptors` descriptors in each view, of each of at most `cases` cases.

    `read(view, row)` gives a bounded sample of a case's descriptors, (N,D) in random order.
    Samples are kept on the device while `room` bytes last, and the others are read each time.
    """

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
        super().__init__(views, cases, device)
        self.descriptors, self.samples = descriptors, HeldSamples(read, room, device)

    def inputs(self, view: int, rows: list[int], starts: Sequence[float] | None) -> tuple[Any, ...]:
        count = self.descriptors if starts else self.SCORING * self.descriptors
        return self.samples.windows(view, rows, count, starts or [0.0] * len(rows))

    def hold(self, rows: list[int]) -> None:
        self.samples.hold(self.views, rows)

    def shrink(self) -> bool:
        self._ballots = None
        return self.samples.shrink()
