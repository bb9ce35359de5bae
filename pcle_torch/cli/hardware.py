"""Telling the user what a command runs on."""

import logging

import torch

from pcle_torch.ops.devices import device_name, resolve_device
from pcle_torch.ops.dispatch import kernels_for

log = logging.getLogger(__name__)


def announce(name: str) -> torch.device:
    """Log the device of that name and its kernels. A wrong choice of either fails here."""
    device = resolve_device(name)
    log.info("Running on %s, with %s.", device_name(device), kernels_for(device))
    return device
