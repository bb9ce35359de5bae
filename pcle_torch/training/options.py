"""From `settings.trainer` and `settings.logger` to a Trainer's arguments. It imports Lightning."""

import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import Logger

from pcle_torch.errors import InputError
from pcle_torch.ops.devices import lightning_options
from pcle_torch.settings.choices import TARGET
from pcle_torch.training.learning import METRICS

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
CSV = {TARGET: "lightning.pytorch.loggers.CSVLogger"}


def trainer_arguments(config: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """The user's arguments, made afresh. `callbacks` and `plugins` are lists."""
    known = inspect.signature(Trainer).parameters
    if unknown := [key for key in config if key not in known]:
        raise InputError(f"trainer.{unknown[0]}: Lightning's Trainer has no such argument.")
    arguments = {key: _made(f"trainer.{key}", value) for key, value in config.items()}
    for key in ("callbacks", "plugins"):
        items = arguments.get(key) or []
        items = list(items.values()) if isinstance(items, dict) else items
        arguments[key] = [x for x in items if x is not None] if isinstance(items, list) else [items]
    accelerator = lightning_options(device)["accelerator"]
    own = {"accelerator": (accelerator, "auto"), "devices": (1, "auto"), "num_nodes": (1,)}
    for key, allowed in own.items():
        if (value := arguments.pop(key, allowed[0])) not in allowed:
            raise InputError(
                f"trainer.{key}={value}: every stage runs in one place. Set `device` and "
                "`devices`, as in device=cuda devices=2."
            )
    if isinstance(strategy := arguments.get("strategy"), str):
        if any(word in strategy for word in ("spawn", "fork", "notebook")):
            raise InputError(f"trainer.strategy={strategy}: to start processes, set devices=N.")
        if strategy == "auto" or (strategy.startswith("ddp") and dist.is_initialized()):
            del arguments["strategy"]  # the job's processes share each update as it is
    if "strategy" in arguments and dist.is_initialized():
        raise InputError("trainer.strategy: several processes share a fit by `ddp`. Leave it out.")
    _check_callbacks(arguments["callbacks"])
    return arguments


def make_logger(config: Mapping[str, Any], folder: Path | None, name: str) -> Logger | bool:
    """It writes into `folder` or, if it has a `save_dir`, into `name` there."""
    config = dict(config or CSV)
    if TARGET not in config:
        config = CSV | config
    if config[TARGET] is None:
        return False
    with naming(f"logger ({config[TARGET]})"):
        takes = inspect.signature(pkgutil.resolve_name(config[TARGET])).parameters
    if "save_dir" in takes and config.get("save_dir") is None:
        if folder is None:
            return False
        config["save_dir"] = str(folder)
        name = "" if config[TARGET].endswith(("CSVLogger", "TensorBoardLogger")) else name
    if "name" in takes:
        config["name"] = "/".join(filter(None, [config.get("name"), name]))
    if not isinstance(logger := _made("logger", config), Logger):
        raise InputError(f"logger ({config[TARGET]}) is not a Lightning Logger. Name one that is.")
    return logger


def watches_validation(callback: Callback) -> bool:
    return str(getattr(callback, "monitor", "")).startswith("val_")


@contextmanager
def naming(key: str) -> Iterator[None]:
    """Any error inside is the fault of this setting."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{key} cannot be used ({type(error).__name__}: {reason})") from error


def _made(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_made(key, item) for item in value]
    if not isinstance(value, Mapping):
        with naming(key):
            return deepcopy(value)  # a callback remembers its fit
    made = {name: _made(f"{key}.{name}", item) for name, item in value.items() if name != TARGET}
    if TARGET not in value:
        return made
    with naming(f"{key} ({value[TARGET]})"):
        return pkgutil.resolve_name(value[TARGET])(**made)


def _check_callbacks(callbacks: list[Any]) -> None:
    if strangers := [each for each in callbacks if not isinstance(each, Callback)]:
        raise InputError(f"trainer.callbacks: {strangers[0]!r} is no Callback. Give its {TARGET}.")
    if all(type(each) in (EarlyStopping, ModelCheckpoint) for each in callbacks):  # none logs
        for each in callbacks:
            if each.monitor not in (None, "step", "epoch", *METRICS):
                raise InputError(
                    f"trainer.callbacks: {each.monitor!r} is not logged. "
                    f"Monitor one of {', '.join(METRICS)}."
                )
