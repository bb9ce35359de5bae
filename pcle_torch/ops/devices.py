"""Which device the work runs on."""

import logging
import re
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch

from pcle_torch.errors import InputError

log = logging.getLogger(__name__)

GPU = "cuda"
"""torch's name for the type of device that `device=cuda` asks for."""


def runtime() -> Any:
    """`torch.cuda`."""
    return getattr(torch, GPU)


def resolve_device(name: str) -> torch.device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"device={name}: choose auto, cpu or cuda.")
    if name == "auto":
        return _first_usable()
    if name == "cpu":
        return torch.device(name)
    device, count = torch.device(name.replace("cuda", GPU)), runtime().device_count()
    if (device.index or 0) >= count:
        raise InputError(
            f"device={name}: torch finds {count or 'no'} CUDA GPU on this "
            "machine. Use device=cpu or device=auto, or check the driver and your torch build."
        )
    if fault := _lacks_kernels(device):
        raise InputError(f"device={name}: {fault} Install a build that has, or use device=cpu.")
    return device


def own_device(name: str, local_rank: int, processes: int) -> torch.device:
    """The device of one of a machine's processes. GPUs are taken in order, from the one named."""
    device = resolve_device(name)
    if device.type != GPU:
        return device
    first = device.index or 0
    if (count := runtime().device_count() - first) < processes:
        raise InputError(
            f"devices: {processes} processes need a GPU each, and torch finds {count} from "
            f"cuda:{first} on. Use fewer processes, or device=cpu."
        )
    return resolve_device(f"cuda:{first + local_rank}")


def as_current(device: torch.device) -> AbstractContextManager[Any]:
    """Inside, work that names no GPU goes to this one."""
    return runtime().device(device) if device.type == GPU else nullcontext()


def device_name(device: torch.device) -> str:
    """A device in words."""
    return f"{device} ({runtime().get_device_name(device)})" if device.type == GPU else "the CPU"


def lightning_options(device: torch.device) -> dict[str, Any]:
    """The arguments that put a Lightning Trainer on a device."""
    numbered = device.type == GPU and device.index is not None
    return {"accelerator": device.type, "devices": [device.index] if numbered else 1}


def _first_usable() -> torch.device:
    if runtime().is_available():
        others = [torch.device(GPU, index) for index in range(1, runtime().device_count())]
        for device in (torch.device(GPU), *others):
            if not (fault := _lacks_kernels(device)):
                return device
            _warn_once(f"device=auto passes over a GPU: {fault}")
    return torch.device("cpu")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _lacks_kernels(device: torch.device) -> str | None:
    """Why this build of torch cannot run on a GPU, if it cannot.

    Machine code (sm_86) runs on the later GPUs of its generation, and PTX (compute_86) on every
    later GPU. A build that names neither, such as one for AMD's GPUs, is trusted.
    """
    names = runtime().get_arch_list()
    builds = re.findall(r"\b(sm|compute)_(\d+)(\d)(a?)", " ".join(names))
    own = tuple(runtime().get_device_capability(device)) if builds else ()
    for kind, major, minor, only in builds:
        built = int(major), int(minor)
        if built == own or (built < own and not only and (kind != "sm" or built[0] == own[0])):
            return None
    if not builds:
        return None
    return (
        f"torch {torch.__version__} has no kernels for {device_name(device)}, "
        f"which is sm_{own[0]}{own[1]}. It is built for {', '.join(names)}."
    )
