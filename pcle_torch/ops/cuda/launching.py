"""The one place where a Triton kernel starts, so that tests can compile or count each launch."""

from typing import Any

import torch
import triton
from torch import Tensor

from pcle_torch.ops.dispatch import KernelError


def kernel(function: Any) -> Any:
    """`triton.jit`, with one build for all values of the arguments that are annotated `int`."""
    sizes = [name for name, kind in function.__annotations__.items() if kind is int]
    return triton.jit(function, do_not_specialize=sizes)


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Run `kernel` on its first argument's device. Only `grid[0]` may exceed 65,535."""
    if all(grid):
        start(kernel, grid, args, options)


def start(kernel: Any, grid: tuple[int, ...], args: Any, options: dict[str, Any]) -> None:
    first: Tensor = args[0]
    try:
        with torch.cuda.device(first.device.index if first.is_cuda else -1):
            kernel[grid](*args, **options)
    except Exception as error:  # a compiler can fail in any way
        raise KernelError(f"{type(error).__name__}: {error}") from error
