"""How much work a device is given at once, and how that work reaches it."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.ops import devices

R = TypeVar("R")


class TooLittleMemoryError(InputError, torch.OutOfMemoryError):
    """Not even one item fits. An enclosing `in_batches` may still make room by halving its own."""


def tile_size(like: Tensor) -> int:
    """Elements in a working tile: about the cores' own caches, or enough to keep a GPU busy."""
    on_cpu = torch.get_num_threads() * 2**20 // like.element_size()
    return on_cpu if like.device.type == "cpu" else 2**26


def batch_size(device: torch.device, bytes_each: int, *, on_cpu: int, most: int) -> int:
    """Items in a batch: `on_cpu`, or as many as fit half of a GPU's free memory, up to `most`."""
    if device.type == "cpu":
        return on_cpu
    return max(1, min(most, free_bytes(device) // 2 // max(1, bytes_each)))


def has_queue(device: torch.device) -> bool:
    """Whether the device works through a queue of its own, while the host's threads go on."""
    return device.type != "cpu"


def free_bytes(device: torch.device) -> int:
    """What a GPU can still allocate, with what torch has reserved and is not using."""
    gpu = devices.runtime()
    if device.type != devices.GPU or not gpu.is_available():  # a stand-in, such as `meta`
        return 2**32
    spare = gpu.memory_reserved(device) - gpu.memory_allocated(device)
    return int(gpu.mem_get_info(device)[0] + spare)


def in_batches(work: Callable[[slice], R], count: int, size: int, what: str) -> Iterator[R]:
    """`work` on successive slices of `count` items. They are halved whenever memory runs out.

    `work` must change nothing before it can fail. `what` completes "too little free memory to …".
    """
    done = 0
    while done < count:
        size = min(size, count - done)
        try:
            result = work(slice(done, done + size))
        except torch.OutOfMemoryError:
            if size == 1:
                raise TooLittleMemoryError(
                    f"The device has too little free memory to {what}. "
                    "Close other programs that use it, or set device=cpu."
                ) from None
            size //= 2
            continue
        done += size
        yield result


def staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Empty host memory, pinned if a GPU is to read it."""
    return torch.empty(tuple(shape), dtype=dtype, pin_memory=device.type == "cuda")


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device, without waiting for the work that is queued there."""
    if tensor.device.type == "cpu" and device.type == "cuda":
        # Pinning keeps strides: it refuses an expanded tensor, and would pin a slice's gaps too.
        tensor = tensor.contiguous().pin_memory()  # free if it is pinned already
    return tensor.to(device, non_blocking=tensor.device.type == "cpu")
