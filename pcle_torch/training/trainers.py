"""The application's end-to-end fits, each under a Trainer. This module imports Lightning."""

import logging
import pickle
import shutil
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.io.checkpoint_io import CheckpointIO
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Callback, Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning_utilities.core.rank_zero import rank_zero_only

from pcle_torch.errors import InputError, TeamError
from pcle_torch.io.files import fingerprint, write_bytes
from pcle_torch.nn.pairs import Judgements
from pcle_torch.ops.devices import lightning_options
from pcle_torch.ops.precision import full_precision
from pcle_torch.team.sharing import by_first, current
from pcle_torch.training.chain import Chain
from pcle_torch.training.data import PairData
from pcle_torch.training.learning import MetricLearning
from pcle_torch.training.options import (
    QUIET,
    make_logger,
    trainer_arguments,
    watches_validation,
)
from pcle_torch.training.selection import Candidate, Fit, Learner, Selection, label

log = logging.getLogger(__name__)

CHECKPOINT = "latest.ckpt"


@dataclass(kw_only=True)
class ChainLearner(Learner[Chain]):
    """Learns a `Chain` with `MetricLearning`, one candidate at a time."""

    data: PairData
    trainer: Mapping[str, Any] = field(default_factory=dict)
    logger: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    """The stage and the fold, for a logger that does not write into `folder`."""

    @classmethod
    def of(cls, data: PairData, **others: Any) -> "ChainLearner":
        """The folder must be particular to the data and the settings."""
        return cls(lambda _: data.model(), data.feed, data.metric, data.seed, data=data, **others)

    def learn(
        self, judgements: Judgements, candidates: Sequence[Candidate] | None = None
    ) -> tuple[Chain, Selection]:
        try:
            return super().learn(judgements, candidates)
        except MisconfigurationException as error:  # a rehearsal runs no callback or logger
            raise InputError(f"trainer cannot be used: {' '.join(str(error).split())}") from error

    def groups(self, candidates: Sequence[Candidate]) -> dict[str, Sequence[Candidate]]:
        return {f"selection_{label(candidate)}": [candidate] for candidate in candidates}

    def optimise(self, fit: Fit[Chain]) -> None:
        (gamma, penalty), team = fit.candidates[0], current()
        keys: dict[str, Any] = asdict(self.settings) | {"gamma": gamma, "penalty": penalty}
        keys["end_to_end_rate"] = self.settings.rate
        module = MetricLearning(model=fit.model, **keys)
        module.loss = fit.loss
        folder = self.folder and self.folder / fit.name
        record = _Record(fit, fingerprint(fit.candidates, fit.stops))
        stored = by_first(lambda: _resumable(folder, record.key))
        if stored and stored["callbacks"][record.state_key]["finished"]:
            module.to(stored["state_dict"]["model.metric.theta"].dtype)
            module.load_state_dict(stored["state_dict"])
            record.load_state_dict(stored["callbacks"][record.state_key])
            return
        leads = team is None or not team.rank
        record.path = folder / CHECKPOINT if folder and leads else None
        data = self.data.among(fit.judgements, fit.held_out, fit.stops)
        with contained(), torch.enable_grad(), full_precision():
            trainer = Trainer(**self._arguments(record, folder, stored, leads))
            try:
                trainer.fit(module, datamodule=data, ckpt_path=CHECKPOINT if stored else None)
            except SystemExit as error:  # Lightning's answer to Ctrl-C, which it then ignores
                if not isinstance(error.__context__, KeyboardInterrupt):
                    raise
                raise KeyboardInterrupt from None
            except (InputError, OSError, MisconfigurationException) as error:
                if team is None:
                    raise
                raise TeamError(str(error)) from error  # the others wait for a gradient
            module.to(self.feed.device)
            fit.steps, record.finished = trainer.global_step, True
            if fit.held_out is not None and fit.steps not in fit.scores:
                fit.scores[fit.steps] = self.distances(fit.model, fit.held_out)
            if record.path:
                trainer.save_checkpoint(record.path)

    def _arguments(
        self, record: "_Record", folder: Path | None, stored: dict[str, Any] | None, leads: bool
    ) -> dict[str, Any]:
        own = trainer_arguments(self.trainer, self.feed.device)
        own.pop("max_steps", None)  # the stops end there
        callbacks, plugins = own.pop("callbacks"), own.pop("plugins")
        if record.fit.held_out is None:
            callbacks = [each for each in callbacks if not watches_validation(each)]
            own["limit_val_batches"] = 0
        if own.get("barebones"):
            own |= {"logger": False, "enable_checkpointing": False}
        if own.get("enable_checkpointing") is False:
            record.path = None
        if not leads:
            callbacks = [each for each in callbacks if not isinstance(each, Checkpoint)]
            own |= {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        if "logger" not in own:
            own["logger"] = make_logger(self.logger, folder, f"{self.title}/{record.fit.name}")
        for kind, ours in (
            (ClusterEnvironment, LightningEnvironment()),
            (CheckpointIO, _Checkpoints(stored)),
        ):
            if not any(isinstance(each, kind) for each in plugins):
                plugins.append(ours)
        if record.path:
            callbacks.append(_Saver(record.path))
        saves = any(isinstance(each, Checkpoint) for each in callbacks)
        defaults = {"max_epochs": -1, "default_root_dir": folder, "enable_checkpointing": saves}
        arguments = lightning_options(self.feed.device) | QUIET | defaults | own
        return arguments | {"callbacks": [*callbacks, record], "plugins": plugins}


class _Record(Callback):
    """Notes a fit's scores, ends it at its last stop, and keeps a checkpoint to resume from."""

    def __init__(self, fit: Fit[Chain], key: str) -> None:
        self.fit, self.key, self.finished = fit, key, False
        self.path: Path | None = None
        self._terminate = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Lightning would put SIGTERM off, and then exit as if all were well.
        _restore(signal.SIGTERM, self._terminate)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, MetricLearning)
        if trainer.global_step and module.held_out_distances is not None:
            self.fit.scores[trainer.global_step] = module.held_out_distances

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step >= self.fit.stops[-1]:
            trainer.should_stop = True

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.finished and self.fit.held_out is not None:
            del checkpoint["optimizer_states"]  # a selection never goes on

    def state_dict(self) -> dict[str, Any]:
        progress = {"scores": self.fit.scores, "steps": self.fit.steps}
        return progress | {"key": self.key, "finished": self.finished}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.fit.scores, self.fit.steps = state_dict["scores"], state_dict["steps"]


class _Saver(Checkpoint):
    """Lightning calls a `Checkpoint` last, when the other callbacks have had their say."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.should_stop:
            trainer.save_checkpoint(self.path)


class _Checkpoints(TorchCheckpointIO):
    """Written whole or not at all. Every process resumes from what the first has read."""

    def __init__(self, stored: dict[str, Any] | None) -> None:
        super().__init__()
        self.stored = stored or {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        torch.save(checkpoint, content := BytesIO())  # torch's own error would name no file
        write_bytes(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return self.stored


def _resumable(folder: Path | None, key: str) -> dict[str, Any] | None:
    """The folder's checkpoint if it is this fit's, read with no code run. Else the folder goes."""
    if folder is None:
        return None
    if (path := folder / CHECKPOINT).exists():
        try:
            stored = dict(torch.load(path, map_location="cpu", weights_only=True))
            if stored["callbacks"][_Record.__qualname__]["key"] == key:
                return stored
        except (*_UNREADABLE, pickle.UnpicklingError):
            log.warning("%s cannot be read, so this fit starts again.", path)
    shutil.rmtree(folder, ignore_errors=True)
    return None


_UNREADABLE = OSError, EOFError, RuntimeError, LookupError, ValueError, TypeError


def _restore(number: int, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)


@contextmanager
def contained() -> Iterator[None]:
    """Drop Lightning's banners and advice, and undo what a Trainer does to the process."""

    def serious(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    grouped = dist.is_initialized()
    with ExitStack() as stack:
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("lightning") and ".callbacks." not in name:
                logging.getLogger(name).addFilter(serious)
                stack.callback(logging.getLogger(name).removeFilter, serious)
        # Lightning reads a launcher's rank, but every process logs the folds that it fits.
        stack.callback(setattr, rank_zero_only, "rank", vars(rank_zero_only)["rank"])
        vars(rank_zero_only)["rank"] = 0
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(_restore, number, signal.getsignal(number))
        try:
            yield
        finally:
            if dist.is_initialized() and not grouped:
                dist.destroy_process_group()
