"""End-to-end learning as a LightningModule. Importing this module imports Lightning."""

from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.nn.pairs import Pairs
from pcle_torch.ops.precision import full_precision
from pcle_torch.settings import Settings
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.team.sharing import by_first, current
from pcle_torch.training.batches import Batch, with_room
from pcle_torch.training.chain import Chain
from pcle_torch.training.data import PairData
from pcle_torch.training.data_parallel import average_gradients, shared_signatures
from pcle_torch.training.selection import OUTCOMES, Outcome, calibrated, grid, loss_for
from pcle_torch.version import __version__

METRICS = ("train_loss", "val_loss", "val_kendall_tau")


class MetricLearning(LightningModule):
    """Adam on the pair loss, through the distance, the aggregation and the descriptor.

    Examples:
        >>> Trainer(max_epochs=6).fit(MetricLearning(), datamodule=CohortData(cohort, settings))

    Args:
        settings: its `metric.*` keys are used. By default they are those of the data.
        model: by default `CohortData.model()`.
        metric: single `metric.*` keys, such as `gamma=3`, in place of those.

    It logs `train_loss` and, on held-out patients, `val_loss` and `val_kendall_tau`. The losses
    leave out the penalty, which is the optimiser's weight decay.
    `MetricLearning.load_from_checkpoint(path)` restores it; if it trains modules of your own, add
    `model=data.model()`.
    """

    model: Chain

    def __init__(
        self, settings: Settings | None = None, model: Chain | None = None, **metric: Any
    ) -> None:
        super().__init__()
        if not isinstance(settings, Settings | None):
            raise InputError("MetricLearning takes Settings first. Give a model as model=….")
        if unknown := sorted(metric.keys() - {each.name for each in fields(MetricSettings)}):
            raise InputError(f"MetricLearning: there is no key metric.{unknown[0]}.")
        self._given = (asdict(settings.metric) if settings else {}) | metric
        self._adopt(MetricSettings())
        if model is not None:
            self.model = model
        self.held_out_distances: Tensor | None = None
        """(P,1) of the latest validation, if it saw all the held-out cases."""
        self._signatures: list[Tensor] = []
        self._latest: Tensor | None = None

    def forward(self, inputs: Any) -> Tensor:
        """The signatures of a batch's cases, (n,F)."""
        signatures: Tensor = self.model(inputs)
        return signatures

    def setup(self, stage: str) -> None:
        fitted = self.loss.get_extra_state()[0].isfinite()
        if not fitted:
            self._adopt(self._data.metric)
        if not hasattr(self, "model"):
            self.model = self._data.model()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        theta, own, settings = self.model.theta, self.model.own_parameters(), self.settings
        others = {id(theta), *map(id, own)}
        words = [x for x in self.model.parameters() if id(x) not in others]
        groups: list[dict[str, Any]] = [
            {"params": [theta], "weight_decay": 2 * grid(settings)[0][1] / theta.numel()},
            {"params": [x for x in words if x.requires_grad]},
            {"params": [x for x in own if x.requires_grad], "lr": settings.module_rate},
        ]
        fused = not self.trainer.gradient_clip_val  # in mixed precision, Lightning refuses both
        groups = [group for group in groups if group["params"]]
        return torch.optim.Adam(groups, settings.end_to_end_rate, fused=fused)

    def on_fit_start(self) -> None:
        data = self._data
        if not self.loss.calibrated:
            with full_precision():
                if not calibrated(self.loss, self.model, data.feed, data.judgements, data.seed):
                    raise InputError(OUTCOMES[Outcome.NO_SPREAD])

    def on_validation_start(self) -> None:
        self.on_fit_start()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        (inputs, pairs), team = batch, current()
        place = (team.rank, team.size) if team else (self.global_rank, self.trainer.world_size)
        distances = self.model.compare(shared_signatures(self.model, inputs, *place), pairs)
        loss = self.loss.of_votes(distances, pairs.votes).view(())
        self._latest, every = loss.detach(), getattr(self.trainer, "log_every_n_steps", 0)
        if every and (self.global_step + 1) % every == 0:  # the others would only cost launches
            self.log("train_loss", self._latest, batch_size=1)
        return loss

    def on_after_backward(self) -> None:
        for parameter in self.model.own_parameters():
            if parameter.grad is not None:  # such as a root's at 0
                parameter.grad.nan_to_num_(0, 0, 0)
        if team := current():
            average_gradients(self.model.parameters(), team.size)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = partial(super().optimizer_step, *args, **kwargs)
        if current() or self.trainer.world_size > 1:
            step()  # one of several cannot start again, as the others may have gone on
        else:
            with_room(self._data.feed, step)

    def on_train_epoch_end(self) -> None:
        if self._latest is not None:
            self.log("train_loss", self._latest, prog_bar=True, batch_size=1)

    def on_validation_epoch_start(self) -> None:
        self._signatures.clear()

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        with full_precision():  # as the learned model is used
            work = partial(self.model.signatures, batch)
            self._signatures.append(with_room(self._data.feed, work))

    def on_validation_epoch_end(self) -> None:
        from scipy.stats import kendalltau

        signatures, every = torch.cat(self._signatures), self._data.held_out
        assert every is not None
        seen = (every.ends < len(signatures)).all(1)  # a Trainer may leave batches out
        pairs = Pairs.of(every.ends[seen].numpy(), every.votes[seen].numpy())
        sent = pairs.to(self.device)
        distances = self.model.compare(signatures[pairs.rows], sent)
        self.held_out_distances = distances.float().cpu() if seen.all() else None
        scores, tau = pairs.votes[:, 2] / pairs.votes[:, :2].sum(1), torch.nan
        if len(scores) > 1:
            tau = kendalltau(-distances[:, 0].double().cpu().numpy(), scores.numpy()).statistic
        loss = float(self.loss.of_votes(distances, sent.votes)) if len(scores) else torch.nan
        found = by_first(
            lambda: {"val_loss": loss, "val_kendall_tau": float(tau)}
        )  # all stop alike
        self.log_dict(found, prog_bar=True, batch_size=1)
        self._signatures.clear()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["pcle_torch"] = {"version": __version__, "model": self.model.recipe()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not hasattr(self, "model"):
            state = {k.removeprefix("model."): x for k, x in checkpoint["state_dict"].items()}
            self.model = Chain.rebuilt(checkpoint["pcle_torch"]["model"], state)

    def _adopt(self, defaults: MetricSettings) -> None:
        self.settings = replace(defaults, **self._given)
        Settings(metric=self.settings).check()
        self.loss = loss_for(self.settings, grid(self.settings)[:1])
        self.save_hyperparameters(asdict(self.settings))

    @property
    def _data(self) -> PairData:
        if not isinstance(data := getattr(self.trainer, "datamodule", None), PairData):
            raise InputError("MetricLearning needs datamodule=CohortData(cohort, settings).")
        return data
