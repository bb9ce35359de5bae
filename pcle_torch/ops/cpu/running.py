"""How CPU loops are compiled, and shared among threads.

Numba's own thread pool aborts when two Python threads enter it, as the web app's do. So each loop
is serial and releases the GIL, and a pool of ours runs parts of it side by side.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar, cast

import numba
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcle_torch.ops.dispatch import KernelError

F = TypeVar("F", bound=Callable[..., Any])
Array = NDArray[Any]


def compiled(loop: F) -> F:
    """Build a loop at its first call, and keep the build on disk.

    NaN and infinity keep their meaning, and sums keep their order. Numba builds again only when
    the loop's own file changes: after editing a helper in another file, delete `__pycache__`.
    """
    options = {"nogil": True, "cache": True, "error_model": "numpy", "fastmath": {"contract"}}
    return cast(F, numba.njit(**options)(loop))


def inlined(step: F) -> F:
    """A small step of a loop, which costs no call."""
    return cast(F, numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})(step))


def array(tensor: Tensor) -> Array:
    """The tensor as a C-ordered array, which shares its memory if it is contiguous."""
    return tensor.detach().contiguous().numpy()


def aligned(values: Array) -> Array:
    """A C-ordered copy that starts at a cache line. Lanes that straddle two load at half speed."""
    return torch.from_numpy(values).clone(memory_format=torch.contiguous_format).numpy()


def in_parts(loop: Callable[..., None], count: int, *args: Any, least: int = 1) -> None:
    """Call `loop(*args, start, stop)` on parts of `range(count)`, one for each of torch's threads.

    A part has at least `least` items. No result may depend on where the parts end.
    """
    parts = max(1, min(torch.get_num_threads(), count // least))
    ends = [count * part // parts for part in range(parts + 1)]
    others = [_pool().submit(loop, *args, *ends[part : part + 2]) for part in range(1, parts)]
    try:
        loop(*args, *ends[:2])
    except numba.NumbaError as error:
        raise KernelError(f"{type(error).__name__}: {error}") from error
    finally:
        wait(others)
    for other in others:
        other.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "pcle-loop")


if hasattr(os, "register_at_fork"):  # a forked child has none of the pool's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
