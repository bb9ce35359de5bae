"""Arrays work wherever tensors do, and are answered in kind."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcle_torch.errors import InputError


class _NotNumbersError(InputError, TypeError):
    """Also the TypeError that NumPy and scikit-learn raise for such values."""


def as_tensor(values: Any, name: str) -> Tensor:
    """A tensor of the same type, which shares an array's memory if it can. None becomes NaN."""
    if isinstance(values, Tensor):
        return values
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass its toarray().")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufc":
            array = array.astype(np.float64)
        tensor = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError) as error:
        raise _NotNumbersError(f"{name} must be an array of numbers ({error}).") from None
    if tensor.is_complex():
        raise InputError(f"Complex data not supported: {name} must be real.")
    return tensor


def in_kind(result: Tensor, given: Any) -> Any:
    """The result as it is if `given` is a tensor, else as a NumPy array."""
    return result if isinstance(given, Tensor) else result.detach().cpu().numpy()
