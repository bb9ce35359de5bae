"""The precision that the product computes in, whatever its caller has set."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def floating(*tensors: Tensor) -> torch.dtype:
    """The type to compute in: float64 if any input is, else float32."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend a caller's autocast. Also a decorator."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
