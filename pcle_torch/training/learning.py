"""Adam on the pair loss, under a Lightning Trainer. Importing this module imports Lightning."""

import logging
import pickle
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor, nn

from pcle_torch.errors import InputError, TeamError
from pcle_torch.nn.metrics import Metric
from pcle_torch.nn.pair_loss import pair_loss
from pcle_torch.nn.pairs import Judgements
from pcle_torch.ops.devices import lightning_options
from pcle_torch.ops.precision import full_precision
from pcle_torch.team.sharing import by_first, current
from pcle_torch.training.batches import Batch, Feed, with_room
from pcle_torch.training.sharing import data_parallel

log = logging.getLogger(__name__)

CHECKPOINT = "latest"


class PairTraining(LightningModule):
    """Learns a metric's candidates, each with its (γ, λ), and keeps the parameters at each stop.

    An epoch is one `training_step`, which makes all the updates up to the next stop: a turn of
    Lightning's loop costs more than an update of word weights. An update's batch depends only on
    the seed and the update's number.
    """

    gammas: Tensor
    penalties: Tensor
    history: Tensor
    """(1 + stops, parameters) the flattened parameters at the start and at each stop."""

    def __init__(
        self,
        metric: Metric,
        feed: Feed,
        judgements: Judgements,
        *,
        candidates: Sequence[tuple[float, float]],
        threshold: float,
        scale: float,
        stops: Sequence[int],
        rate: float,
        seed: int,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.metric, self.feed, self.judgements = metric, feed, judgements
        self.threshold, self.scale, self.rate, self.seed = threshold, scale, rate, seed
        self.stops = [0, *stops]
        gammas, penalties = torch.tensor(candidates, dtype=metric.theta.dtype).unbind(1)
        self.register_buffer("gammas", gammas, persistent=False)
        self.register_buffer("penalties", penalties, persistent=False)
        self.register_buffer("history", self._flat().repeat(len(self.stops), 1))
        self._terminate = signal.getsignal(signal.SIGTERM)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.metric.parameters(), self.rate, fused=True)

    def on_train_start(self) -> None:
        # Lightning would put SIGTERM off, and then exit as if all were well.
        _restore(signal.SIGTERM, self._terminate)
        # Not a submodule, or the checkpoint would hold the parameters twice.
        self._measure = data_parallel(self.metric).__call__

    def on_train_end(self) -> None:
        del self._measure  # it holds the process group open

    def training_step(self, *_: Any) -> None:
        optimizer = cast(torch.optim.Optimizer, self.optimizers())
        first, last = self.stops[self.current_epoch : self.current_epoch + 2]
        constant, parameters = self.feed.is_constant(self.judgements), list(self.parameters())
        fixed = self._batch(first) if constant else None
        for update in range(first, last):
            work = partial(self._gradients, update, fixed, parameters)
            # One of a team cannot start again, as the others may have gone on.
            losses = work() if current() else with_room(self.feed, work)
            optimizer.step()
        self.history[self.current_epoch + 1] = self._flat()
        if self.logger is not None:
            named = {f"loss_{i}": loss for i, loss in enumerate(losses.tolist())}
            self.logger.log_metrics(named, step=last)
            self.logger.save()

    def _batch(self, update: int) -> Batch:
        return self.feed.batch(self.judgements, np.random.default_rng([self.seed, update]))

    def _gradients(self, update: int, fixed: Batch | None, parameters: Sequence[Tensor]) -> Tensor:
        """Set the parameters' gradients for an update, and return its (C,) losses."""
        inputs, pairs = fixed or self._batch(update)
        distances, penalty = self._measure(inputs, pairs)
        losses = pair_loss(distances, pairs.votes, self.gammas, self.threshold, self.scale)
        losses = torch.addcmul(losses, self.penalties, penalty)
        for parameter in parameters:
            parameter.grad = None
        self.manual_backward(losses.sum())
        return losses.detach()

    def _flat(self) -> Tensor:
        return nn.utils.parameters_to_vector(self.metric.parameters()).detach()


def train(module: PairTraining, folder: Path | None = None) -> Tensor:
    """The module's `history`. With a folder, logs and checkpoints go there, and resume from it."""
    device, interrupt = module.feed.device, signal.getsignal(signal.SIGINT)
    path = folder and folder / f"{CHECKPOINT}.ckpt"
    stored, team = by_first(lambda: _read(path)), current()
    if team is not None and team.rank:
        folder = None
    saving = ModelCheckpoint(
        folder, CHECKPOINT, save_on_train_epoch_end=True, enable_version_counter=False
    )
    with _quiet(), torch.enable_grad(), full_precision():
        trainer = Trainer(
            **lightning_options(device),
            max_epochs=len(module.stops) - 1,
            logger=False if folder is None else CSVLogger(folder, name=None),
            callbacks=[] if folder is None else [saving],
            plugins=[LightningEnvironment(), _Checkpoints(stored)],
            enable_checkpointing=folder is not None,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        try:
            trainer.fit(
                module, train_dataloaders=[0], ckpt_path=(path or CHECKPOINT) if stored else None
            )
        except SystemExit as error:  # Lightning's answer to Ctrl-C, which it then ignores
            if not isinstance(error.__context__, KeyboardInterrupt):
                raise
            raise KeyboardInterrupt from None
        except (InputError, OSError) as error:
            if team is None:
                raise
            raise TeamError(str(error)) from error  # the others wait for a gradient, not for news
        finally:
            _restore(signal.SIGINT, interrupt)
    return module.history.to(device)


class _Checkpoints(TorchCheckpointIO):
    """Written whole or not at all. Every process resumes from what the first has read."""

    def __init__(self, stored: dict[str, Any] | None) -> None:
        super().__init__()
        self.stored = stored or {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        scratch = Path(path).with_suffix(".partial")
        scratch.parent.mkdir(parents=True, exist_ok=True)
        torch.save(checkpoint, scratch)
        scratch.replace(path)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return self.stored


def _read(checkpoint: Path | None) -> dict[str, Any] | None:
    """Runs no code from the file."""
    if checkpoint is None or not checkpoint.exists():
        return None
    try:
        return dict(torch.load(checkpoint, map_location="cpu", weights_only=True))
    except (OSError, EOFError, RuntimeError, LookupError, ValueError, pickle.UnpicklingError):
        log.warning("%s cannot be read, so this fit starts again.", checkpoint)
        return None


def _restore(number: int, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)


@contextmanager
def _quiet() -> Iterator[None]:
    """Drop Lightning's banners and advice."""

    def serious(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    loggers = [
        logging.getLogger(name)
        for name in list(logging.root.manager.loggerDict)
        if name.startswith("lightning")
    ]
    for logger in loggers:
        logger.addFilter(serious)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(serious)
