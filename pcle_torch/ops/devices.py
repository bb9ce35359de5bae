"""Which device the work runs on."""

import re

import torch

from pcle_torch.errors import InputError


def resolve_device(name: str) -> torch.device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"device={name}: choose auto, cpu or cuda.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device={name}: torch finds {torch.cuda.device_count() or 'no'} CUDA GPU on this "
            "machine. Use device=cpu or device=auto, or check the driver and your torch build."
        )
    return device
