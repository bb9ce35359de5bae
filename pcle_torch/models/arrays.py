"""Estimators take arrays or tensors, and answer in kind."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.errors import InputError


def as_real(values: Any, name: str) -> Tensor:
    """A float64 tensor, on the device of `values` if they have one. None becomes NaN."""
    if isinstance(values, Tensor):
        return values.double()
    try:
        return torch.from_numpy(np.array(values, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers ({error}).") from None


def in_kind(result: Tensor, given: Any) -> Any:
    """A tensor of the floating type of `given` if that is a tensor, else a NumPy array."""
    if not isinstance(given, Tensor):
        return result.detach().cpu().numpy()
    return result.to(given.dtype) if given.is_floating_point() else result
