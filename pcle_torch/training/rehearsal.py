"""Trying the user's `trainer` and `logger` before the long work. It imports Lightning."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Trainer

from pcle_torch.errors import InputError
from pcle_torch.nn.aggregation import SoftWords
from pcle_torch.nn.pairs import Judgements
from pcle_torch.ops.devices import lightning_options
from pcle_torch.settings import Settings
from pcle_torch.settings.choices import TARGET
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.team.sharing import acting_as
from pcle_torch.training.batches import DescriptorFeed
from pcle_torch.training.chain import Chain
from pcle_torch.training.data import PairData
from pcle_torch.training.options import (
    make_logger,
    naming,
    trainer_arguments,
    watches_validation,
)
from pcle_torch.training.trainers import ChainLearner, contained

log = logging.getLogger(__name__)

_SEEN = ("callbacks", "logger", "profiler", "enable_progress_bar", "enable_model_summary")
"""The arguments whose effects would be seen outside a rehearsal."""


def check_trainer(settings: Settings, device: torch.device) -> None:
    """Refuse a bad key or value by its name, from a fit of two updates on made-up cases."""
    config, logger = settings.trainer, settings.logger
    for key, value in (("trainer", config), ("logger", logger)):
        if not isinstance(value, Mapping):
            raise InputError(f"{key}={value!r}: give a mapping of its arguments.")
    own = trainer_arguments(config, device)
    if not settings.metric.select and any(map(watches_validation, own["callbacks"])):
        log.warning("metric.select=false holds no patient out, so callbacks on val_… are idle.")
    if logger.get(TARGET) and not (settings.output or logger.get("save_dir")):
        log.warning("Without `output` or logger.save_dir, a logger has no folder to write into.")
    with tempfile.TemporaryDirectory() as folder, contained():
        make_logger(logger, Path(folder), "check")
    if type(steps := own.get("max_steps", -1)) is not int or steps == 0 or steps < -1:
        raise InputError(f"trainer.max_steps={steps}: give a whole number of at least 1.")
    rows, cases = torch.linspace(0, 1, 8).view(8, 1, 1), np.arange(8)
    judged = Judgements.from_labels(cases % 2, cases, 0)
    feed = DescriptorFeed(lambda _, i: rows[i], 1, cases=8, descriptors=1, room=0, device=device)
    held_out, metric = judged.some_cases(8, np.random.default_rng(0)), MetricSettings(steps=2)
    data = PairData(
        lambda: Chain([SoftWords(rows[:2, 0], 1.0)], [2]), feed, judged, None, metric, 0
    )

    def rehearse(key: str, some: dict[str, Any]) -> None:
        with naming(key), acting_as(None):
            with contained():
                own = trainer_arguments(some, device)
                own["plugins"] = own["plugins"] or [LightningEnvironment()]  # not SLURM's
                Trainer(**lightning_options(device) | own)
            silent = {k: x for k, x in some.items() if k not in _SEEN}
            learner = ChainLearner.of(data, trainer=silent | {"enable_checkpointing": False})
            fit = learner.fit("check", judged, held_out, [(1.0, 0.1)], [2])
        if not (fit and fit.steps):
            raise InputError(f"{key} leaves no update to make. Leave it out.")

    try:
        rehearse("trainer", dict(config))
    except InputError:
        for key, value in config.items():
            rehearse(f"trainer.{key}={value}", {key: value})
        raise
