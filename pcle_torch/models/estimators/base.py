"""What the estimators share: scikit-learn's conventions, with `InputError` for bad input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, TransformerMixin
from torch import Tensor

from pcle_torch.arrays import as_tensor, in_kind
from pcle_torch.errors import InputError


class NotFittedError(exceptions.NotFittedError, InputError):  # type: ignore[misc]
    """An estimator was used before `fit`."""


class Estimator(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer of arrays or tensors. It is fitted once it has `n_features_in_`."""

    n_features_in_: int

    def __init_subclass__(cls) -> None:
        # The wrapper behind `set_output` would rename the first argument of `transform` to X.
        super().__init_subclass__(auto_wrap_output_keys=None)

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit first.")

    def _check_width(self, rows: Tensor, remedy: str) -> None:
        self._check_fitted()
        if (width := rows.shape[-1] if rows.ndim else 0) != self.n_features_in_:
            raise InputError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. {remedy}"
            )

    def _check_target(self, target: Any, name: str) -> None:
        if target is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                f"Give the {name}."
            )


def holds_matrices(values: Any) -> bool:
    """Whether this is a 3-D array or a list of 2-D ones, rather than one matrix."""
    if isinstance(values, Sequence) or getattr(values, "dtype", None) == np.dtype(object):
        first = next(iter(values), None)
        return as_tensor(first, "the first row").ndim == 2
    return getattr(values, "ndim", None) == 3


def as_matrix(values: Any, name: str) -> Tensor:
    """(n, d), with d above 0."""
    rows = as_tensor(values, name)
    if rows.ndim != 2:
        raise InputError(f"{name} has shape {tuple(rows.shape)}. Reshape your data to (n, d).")
    if not rows.shape[1]:
        raise InputError(
            f"{name} has 0 feature(s) (shape={tuple(rows.shape)}) while a minimum of 1 is required."
        )
    return rows


def require_finite(rows: Tensor, name: str) -> Tensor:
    if not rows.isfinite().all():
        raise InputError(f"There is NaN or infinity in {name}. Remove or recompute those rows.")
    return rows


def answer(result: Tensor, given: Any) -> Any:
    """A float64 result as an array, or as a tensor of the floating type of `given`."""
    if isinstance(given, Tensor) and given.is_floating_point():
        return result.to(given.dtype)
    return in_kind(result, given)
