"""Which form of an op runs: its Triton kernel, its compiled CPU loop, or plain torch.

The function under `@op` is the plain form: short, differentiable, right on any device, and the
definition that the others are tested against. The kernels of `ops/words.py` are the functions of
the same names in `ops/cuda/words.py` and `ops/cpu/words.py`. A kernel may return `NotImplemented`
for input that it does not serve.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import update_wrapper
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Generic, Literal, ParamSpec, TypeVar, cast

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.ops.precision import full_precision

P = ParamSpec("P")
R = TypeVar("R")
Backend = Literal["cpu", "cuda"]
Examples = Callable[[], Iterator[tuple[Any, ...]]]

log = logging.getLogger(__name__)

MODES = ("auto", "off", "interpret")
TRITON_DEVICES = {"cuda"}
"""The types of device that run the kernels in `ops/cuda`."""
TENSOR_TYPES: set[type] = {Tensor, torch.nn.Parameter}
"""Other subclasses, such as the fake tensors of `torch.compile`, may have no memory to read."""
OPS: dict[str, "Op[Any, Any]"] = {}


def mode() -> str:
    """The value of `PCLE_KERNELS`."""
    value = os.environ.get("PCLE_KERNELS", "").strip().lower() or "auto"
    if value not in MODES:
        raise InputError(f"PCLE_KERNELS={value}: choose {', '.join(MODES)}.")
    return value


def backend_for(device: torch.device) -> Backend | None:
    """The folder whose kernels serve a device, or None for plain torch."""
    if mode() == "off":
        return None
    if device.type in TRITON_DEVICES:
        return "cuda"
    if device.type == "cpu":
        return "cuda" if mode() == "interpret" else "cpu"
    return None


def kernels_for(device: torch.device) -> str:
    """What runs the ops on a device, in words."""
    backend = backend_for(device)
    if backend == "cpu" and find_spec("numba"):
        return "compiled loops"
    if backend == "cuda" and find_spec("triton"):
        return "Triton's interpreter" if mode() == "interpret" else "Triton kernels"
    return "plain torch"


class Op(Generic[P, R]):
    """A plain torch form with its kernels. See `op`."""

    def __init__(
        self,
        plain: Callable[P, R],
        examples: Examples,
        backends: Sequence[Backend],
        backward: bool,
        tolerance: float,
    ) -> None:
        update_wrapper(self, plain)
        self.plain, self.examples, self.backends = plain, examples, backends
        self.backward, self.tolerance, self.name = backward, tolerance, plain.__name__
        self._chosen: dict[tuple[Backend, torch.device], Callable[P, R] | None] = {}
        self._choosing = threading.Lock()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        device = tensors[0].device
        backend = backend_for(device)
        with full_precision():
            if backend and backend in self.backends and self.suits(tensors):
                result = self._run_kernel(backend, device, args, kwargs)
                if result is not NotImplemented:
                    return cast(R, result)
            return self.plain(*args, **kwargs)

    def kernel(self, backend: Backend) -> Callable[P, R]:
        """The kernel itself, unchecked."""
        if backend == "cuda" and mode() == "interpret":
            _interpret()
        file = self.plain.__module__.rpartition(".")[2]
        module = import_module(f"pcle_torch.ops.{backend}.{file}")
        return cast(Callable[P, R], getattr(module, self.name))

    def difference(self, backend: Backend, device: torch.device, example: tuple[Any, ...]) -> float:
        """How far a kernel on `device` is from the plain form on the CPU, gradients included."""
        with full_precision(), torch.inference_mode(False), torch.set_grad_enabled(self.backward):
            expected = self._outputs(self.plain, example, torch.device("cpu"))
            found = self._outputs(self.kernel(backend), example, device)
        return max(_difference(*pair) for pair in zip(found, expected, strict=True))

    def give_up(self, backend: Backend, device: torch.device, error: "KernelError") -> None:
        """Leave a device to the plain form."""
        self._chosen[backend, device] = None
        self._warn(device, f"could not be built ({error})")

    def suits(self, tensors: list[Tensor]) -> bool:
        """Kernels compute in float32, on ordinary tensors of one device."""
        for tensor in tensors:
            if type(tensor) not in TENSOR_TYPES or tensor.device != tensors[0].device:
                return False
            if tensor.is_floating_point() and tensor.dtype != torch.float32:
                return False
            if tensor.requires_grad and torch.is_grad_enabled() and not self.backward:
                return False
        return not torch.compiler.is_compiling()

    def _run_kernel(self, backend: Backend, device: torch.device, args: Any, kwargs: Any) -> Any:
        with self._choosing:
            if (backend, device) not in self._chosen:
                self._chosen[backend, device] = self._checked(backend, device)
        if (kernel := self._chosen[backend, device]) is None:
            return NotImplemented
        try:
            return kernel(*args, **kwargs)
        except KernelError as error:  # each new shape may need a new build
            self.give_up(backend, device, error)
            return NotImplemented

    def _checked(self, backend: Backend, device: torch.device) -> Callable[P, R] | None:
        """The kernel, if it loads and, on a GPU, gives the plain form's result on an example."""
        try:
            kernel = self.kernel(backend)
            if device.type == "cpu":
                return kernel
            difference = self.difference(backend, device, next(self.examples()))
        except (torch.OutOfMemoryError, InputError):
            raise
        except Exception as error:  # a compiler can fail in any way
            self._warn(device, f"could not be built ({type(error).__name__}: {error})")
            return None
        if difference > self.tolerance:
            self._warn(device, f"differs from its definition by {difference:.2g}")
            return None
        return kernel

    def _warn(self, device: torch.device, why: str) -> None:
        log.warning("The kernel %s %s on %s, so plain torch runs instead.", self.name, why, device)

    def _outputs(
        self, form: Callable[..., Any], example: tuple[Any, ...], device: torch.device
    ) -> list[Tensor]:
        args = [x.detach().to(device, copy=True) if isinstance(x, Tensor) else x for x in example]
        reals = [x for x in args if isinstance(x, Tensor) and x.is_floating_point()]
        for tensor in reals:
            tensor.requires_grad_(self.backward)
        result = form(*args)
        if result is NotImplemented:
            raise KernelError(f"{self.name} declined its own example")
        outputs = [result] if isinstance(result, Tensor) else list(result)
        if self.backward:
            upstream = torch.rand(outputs[0].shape, generator=torch.Generator().manual_seed(0))
            slopes = torch.autograd.grad(outputs[0], reals, upstream.to(device), allow_unused=True)
            outputs += [slope for slope in slopes if slope is not None]
        return [output.detach().cpu() for output in outputs]


class KernelError(RuntimeError):
    """A kernel could not be built or started."""


def op(
    examples: Examples,
    backends: Sequence[Backend] = ("cpu", "cuda"),
    *,
    backward: bool = False,
    tolerance: float = 1e-5,
) -> Callable[[Callable[P, R]], Op[P, R]]:
    """Make a plain form, which returns a tensor or a tuple of them, into an op.

    Args:
        examples: yields small, seeded arguments on the CPU. The tests run each through every
            kernel, and a GPU checks its kernel on the first.
        backends: the folders that have a kernel for it.
        backward: its kernels pass gradients back. If not, the plain form runs where one is needed.
        tolerance: how far a kernel may be from the plain form, as a share of the largest value.
    """

    def register(plain: Callable[P, R]) -> Op[P, R]:
        OPS[plain.__name__] = made = Op(plain, examples, backends, backward, tolerance)
        return made

    return register


def _interpret() -> None:
    """Turn on Triton's interpreter, which is chosen for each function as it is defined."""
    if os.environ.get("TRITON_INTERPRET") != "1" and "triton" in sys.modules:
        raise InputError(
            "PCLE_KERNELS=interpret came too late, as Triton is already imported. "
            "Set TRITON_INTERPRET=1 as well, before Python starts."
        )
    os.environ["TRITON_INTERPRET"] = "1"


def _difference(found: Tensor, expected: Tensor) -> float:
    """The largest error as a share of the largest value. Whole numbers must be equal."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return torch.inf
    exact = ~expected.isfinite() if expected.is_floating_point() else torch.ones_like(expected) > 0
    if not torch.allclose(found[exact].double(), expected[exact].double(), 0, 0, equal_nan=True):
        return torch.inf
    if exact.all():
        return 0.0
    error = (found - expected)[~exact].abs().max() / expected[~exact].abs().max().clamp_min(1e-30)
    return float(error.nan_to_num(torch.inf))


if (
    os.environ.get("PCLE_KERNELS", "").strip().lower() == "interpret"
    and "triton" not in sys.modules
):
    _interpret()  # before torch's optimisers or torchvision import Triton
