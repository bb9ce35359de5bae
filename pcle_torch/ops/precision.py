"""The precision that the product computes in, whatever its caller has set."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from pcle_torch.ops import devices

_backends: Any = torch.backends
_SWITCHES = (
    *(_backends.cuda.matmul, _backends.cudnn.conv, _backends.cudnn.rnn),
    *(_backends.mkldnn.matmul, _backends.mkldnn.conv),
)
_EXACT = ("none", "ieee")


def floating(*tensors: Tensor) -> torch.dtype:
    """The type to compute in: float64 if any input is, else float32."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def mixed_type(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it, else float32, which beats its emulation."""
    if device.type == devices.GPU:
        native = devices.runtime().get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


@contextmanager
def computing_in(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Products in a `mixed_type`, or else in full precision."""
    with full_precision(), torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16):
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend autocast, and the rounding of float32 products to TF32 or bfloat16. Also a decorator.

    torch's switches for that rounding belong to the whole process, so they are off for every
    thread while any is in here. A backward pass obeys them as they are when it runs.
    """
    if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield from _unrounded()
    else:
        yield from _unrounded()


class _Holders:
    """How many are inside `full_precision`, and how the last to leave restores the switches."""

    lock, count, undo = threading.RLock(), 0, ExitStack()


def _unrounded() -> Iterator[None]:
    if torch.compiler.is_compiling():  # a compiled graph follows the switches when it runs
        yield
        return
    with _Holders.lock:
        if not _Holders.count:
            _switch_off(_Holders.undo)
        _Holders.count += 1
    try:
        yield
    finally:
        with _Holders.lock:
            _Holders.count -= 1
            if not _Holders.count:
                _Holders.undo.close()


def _switch_off(undo: ExitStack) -> None:
    """torch has an older and a newer interface, and the older raises where the two disagree."""
    undo.callback(_restore, [switch.fp32_precision for switch in _SWITCHES])
    with suppress(RuntimeError):
        if _backends.cudnn.allow_tf32:
            _backends.cudnn.allow_tf32 = False
            undo.callback(setattr, _backends.cudnn, "allow_tf32", True)
    with suppress(RuntimeError):
        if (older := torch.get_float32_matmul_precision()) != "highest":
            torch.set_float32_matmul_precision("highest")
            undo.callback(torch.set_float32_matmul_precision, older)
    for switch in _SWITCHES:
        if switch.fp32_precision not in _EXACT:
            switch.fp32_precision = "ieee"


def _restore(values: list[str]) -> None:
    for switch, value in zip(_SWITCHES, values, strict=True):
        if value not in _EXACT or switch.fp32_precision != value:
            switch.fp32_precision = "none"  # it may have had its value from a wider switch
            if switch.fp32_precision != value:
                switch.fp32_precision = value
