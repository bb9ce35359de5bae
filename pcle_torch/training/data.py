"""Batches of judged pairs as a LightningDataModule. Importing this module imports Lightning."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset

from pcle_torch.nn.pairs import Judgements, Pairs
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.training.batches import Batch, Feed, moved, with_room
from pcle_torch.training.chain import Chain
from pcle_torch.training.selection import stops_of


class PairData(LightningDataModule):
    """Training batches of `judgements`, and the cases of `held_out` for validation.

    An epoch runs to the next of `stops`, and after the last is as long as the one before. A batch
    depends only on the seed and its number, so a resumed fit draws what an unbroken one would.
    """

    def __init__(
        self,
        model: Callable[[], Chain],
        feed: Feed,
        judgements: Judgements,
        held_out: Pairs | None,
        metric: MetricSettings,
        seed: int,
    ) -> None:
        super().__init__()
        self._build, self.feed, self.metric, self.seed = model, feed, metric, seed
        self.judgements, self.held_out, self.stops = judgements, held_out, stops_of(metric)

    def model(self) -> Chain:
        """A new, unlearned model for this data."""
        return self._build().to(self.feed.device)

    def among(self, judgements: Judgements, held_out: Pairs | None, stops: list[int]) -> Self:
        """The same cases, for another fit."""
        other = copy(self)
        other.judgements, other.held_out, other.stops = judgements, held_out, stops
        return other

    def train_dataloader(self) -> DataLoader[Batch]:
        """Batches of (inputs, pairs)."""
        return _loader(self._epoch)

    def val_dataloader(self) -> list[DataLoader[Any]]:
        """The inputs of the held-out cases, in the order of `held_out.rows`."""
        return [] if self.held_out is None else [_loader(partial(self._whole, self.held_out))]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        return moved(batch, device)

    def _epoch(self) -> Iterator[Batch]:
        done, each = 0, 1
        if self.trainer is not None:
            done, each = self.trainer.global_step, self.trainer.accumulate_grad_batches
        beyond = done + int(np.diff([0, *self.stops])[-1])
        stop = next((stop for stop in self.stops if stop > done), beyond)
        for number in range(done * each, stop * each):
            yield with_room(self.feed, partial(self._batch, number))

    def _batch(self, number: int) -> Batch:
        return self.feed.batch(self.judgements, np.random.default_rng([self.seed, number]))

    def _whole(self, pairs: Pairs) -> Iterator[Any]:
        for rows in self.feed.parts(pairs.rows):
            yield with_room(self.feed, partial(self.feed.whole, rows))


class _Batches(IterableDataset[Any]):
    """Every process gets every batch, since a distributed sampler would part the pairs."""

    def __init__(self, batches: Callable[[], Iterator[Any]]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Any]:
        return self.batches()


def _loader(batches: Callable[[], Iterator[Any]]) -> DataLoader[Any]:
    """With its own generator, it leaves torch's global one alone."""
    return DataLoader(_Batches(batches), None, collate_fn=_as_it_is, generator=torch.Generator())


def _as_it_is(batch: Any) -> Any:
    return batch
