"""Plugging the pretend GPU into torch, as its PrivateUse1 device, and into the product."""

from functools import partial

import torch
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

from pcle_torch.ops import devices
from tests.pretend import kernels, rules
from tests.pretend.tensor import NAME, run, unwrap

aten = torch.ops.aten
FACTORIES = (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.scalar_tensor.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.linspace.default),
    *(aten.eye.default, aten.eye.m, aten.hann_window.default, aten.randperm.generator),
)
_libraries = []  # their registrations last as long as they do


class Runtime(_DummyBackendModule):
    """The part of `torch.cuda` that the product uses."""

    free = 78 << 30

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def device_count(self):
        return 1

    def get_device_name(self, device=None):
        return "pretend GPU"

    def get_device_capability(self, device=None):
        return 9, 0

    def get_arch_list(self):
        return ["sm_80", "sm_90"]

    def mem_get_info(self, device=None):
        return self.free, 80 << 30

    def memory_reserved(self, device=None):
        return 0

    def memory_allocated(self, device=None):
        return 0

    def synchronize(self, device=None):
        pass


def install():
    """Return the device. Call this before importing any of the product but `ops`."""
    _setup_privateuseone_for_python_backend(NAME, Runtime())
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    own, every = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([own, every])
    every.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for op in FACTORIES:
        own.impl(op, partial(_make, op), "PrivateUse1")
    own.impl("_copy_from", _copy_from, "PrivateUse1")
    kernels.install()
    devices.GPU, devices.lightning_options = NAME, partial(_lightning, devices.lightning_options)
    return torch.device(NAME, 0)


def _make(op, *args, **kwargs):
    return run(op, args, kwargs)


def _copy_from(source, target, non_blocking=False):
    """`torch.tensor(…, device=…)` comes this way."""
    rules.upload(source, non_blocking)
    target.held.copy_(unwrap(source))
    return target


def _lightning(usual, device):
    from lightning.pytorch.accelerators import CPUAccelerator
    from lightning.pytorch.strategies import SingleDeviceStrategy

    class Accelerator(CPUAccelerator):
        def setup_device(self, device):
            pass

    if device.type != NAME:
        return usual(device)
    strategy = SingleDeviceStrategy(torch.device(NAME, 0))
    return {"accelerator": Accelerator(), "strategy": strategy, "devices": 1}
