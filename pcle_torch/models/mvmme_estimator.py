"""MVMME as a scikit-learn-style estimator."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.arrays import as_real, in_kind
from pcle_torch.models.mvmme import LAPLACIAN_ROWS, MVMMEProblem, Paired, check_components, solve
from pcle_torch.models.subspaces import Projection
from pcle_torch.models.tuning import PAIRINGS, RIDGES, choose_embedding

Auto = Literal["auto"]


class MVMME(BaseEstimator):  # type: ignore[misc]
    """Multi-view multi-modal embedding (Gu et al. 2016; docs/embedding.md has the corrections).

    It maps several views of a mosaic, and its histology, into one space in which cases with the
    same labels lie together. Prediction needs no histology. Inputs are arrays or tensors; the work
    is done in float64 on the first view's device.

    Args:
        n_components: the dimension, which is also the weight c of the label term. `auto` keeps as
            many as carry labels or pairing, up to 10, with c = 10.
        ridge: α, in units of the mean non-zero variance.
        pairing: the weight of the term that draws each mosaic to its own histology. The paper has
            none. `auto`, here or for the ridge, chooses on held-out training patients.
        laplacian_rows: with more rows than this, the Laplacian is that of a sample.
        seed: decides that sample, and the held-out patients.

    Fitting sets `eigenvalues_`, `n_components_`, `ridge_`, `pairing_`, `classes_`, and `weights_`
    (d, c) and `histology_weights_`, which act on centred features in their own units.

    >>> model = MVMME(1, ridge=0).fit([[[-1], [-1], [1], [1]]], [0, 0, 1, 1])
    >>> model.transform([[[-1], [1]]]).round(6).tolist()
    [[-1.0], [1.0]]
    """

    histology_mean_: Tensor | None
    histology_weights_: Tensor | None

    def __init__(
        self,
        n_components: int | Auto = 10,
        *,
        ridge: float | Auto = 1.0,
        pairing: float | Auto = 0.0,
        laplacian_rows: int = LAPLACIAN_ROWS,
        seed: int = 0,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.pairing = pairing
        self.laplacian_rows = laplacian_rows
        self.seed = seed

    def fit(
        self,
        views: Any,
        labels: Any,
        fine_labels: Any = None,
        histology: Any = None,
        histology_of: Any = None,
        patients: Any = None,
    ) -> Self:
        """Learn from a list of (n, d) views and n labels.

        `fine_labels` is a label a row, or an (n, F) matrix of 0 and 1. `histology` is (m, d), and
        `histology_of` gives the mosaic row of each of its rows. `patients` keeps a patient's rows
        together when a setting is chosen.
        """
        self._check_settings()
        blocks = _views(views)
        count, device = len(blocks[0]), blocks[0].device
        classes, codes = _codes(labels, count, "labels")
        if len(classes) < 2:
            raise InputError("The labels have only one class. MVMME needs at least two.")
        fine = _fine_matrix(fine_labels, count).to(device)
        data = Paired(
            blocks, codes.to(device), fine, *_histology(histology, histology_of, blocks[0])
        )
        if len(data.owners) and (absent := data.classes_without_histology()):
            warnings.warn(
                f"There is no histology of {classes[absent].tolist()}, so the classes are also "
                "drawn apart among the mosaics themselves.",
                stacklevel=2,
            )
        pose = partial(MVMMEProblem, laplacian_rows=self.laplacian_rows, seed=self.seed)
        problem, components = pose(data), None if self.n_components == "auto" else self.n_components
        check_components(problem, components)
        groups = torch.arange(count) if patients is None else _codes(patients, count, "patients")[1]
        choice = choose_embedding(
            pose,
            data,
            groups.to(device),
            components=components,
            ridges=RIDGES if self.ridge == "auto" else [self.ridge],
            pairings=PAIRINGS if self.pairing == "auto" else [self.pairing],
            cost=10.0,
            seed=self.seed,
        )
        (embedding,) = solve([(problem, choice)])
        self.mean_, self.weights_ = embedding.mosaics
        self.histology_mean_, self.histology_weights_ = (
            embedding.histology if len(data.owners) else (None, None)
        )
        self.eigenvalues_, self.n_components_ = embedding.eigenvalues, len(embedding.eigenvalues)
        self.ridge_, self.pairing_ = choice.ridge, choice.pairing
        self.classes_, self.view_widths_ = classes, problem.x.widths
        return self

    def transform(self, views: Any) -> Any:
        """Embed mosaics: a list of (n, d) views → (n, c)."""
        check_is_fitted(self)
        blocks = _views(views)
        if (widths := [block.shape[1] for block in blocks]) != self.view_widths_:
            raise InputError(f"The views have {widths} features; fitting had {self.view_widths_}.")
        embedded = Projection(self.mean_, self.weights_)(torch.cat(blocks, 1))
        return in_kind(embedded, _listed(views)[0])

    def transform_histology(self, histology: Any) -> Any:
        """Embed histology into the same space: (m, d) → (m, c). Compare the two by cosine."""
        check_is_fitted(self)
        if self.histology_mean_ is None or self.histology_weights_ is None:
            raise InputError("This model was fitted without histology, so it cannot embed any.")
        rows, width = _matrix(histology, "histology"), len(self.histology_mean_)
        if rows.shape[1] != width:
            raise InputError(f"The histology has {rows.shape[1]} features; fitting had {width}.")
        return in_kind(Projection(self.histology_mean_, self.histology_weights_)(rows), histology)

    def fit_transform(self, views: Any, labels: Any, **data: Any) -> Any:
        return self.fit(views, labels, **data).transform(views)

    def _check_settings(self) -> None:
        for name, kind, least in (
            ("n_components", Integral, 1),
            ("ridge", Real, 0),
            ("pairing", Real, 0),
            ("laplacian_rows", Integral, 2),
        ):
            value: Any = getattr(self, name)
            automatic = value == "auto" and name != "laplacian_rows"
            if not (automatic or (isinstance(value, kind) and least <= float(value) < math.inf)):
                raise InputError(f"{name} is {value!r}. Give a number of at least {least}.")


def _listed(views: Any) -> Sequence[Any]:
    """One 2-D array may stand for a list of one view."""
    return [views] if getattr(views, "ndim", None) == 2 else views


def _matrix(values: Any, name: str) -> Tensor:
    rows = as_real(values, name)
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(f"{name} has shape {tuple(rows.shape)}. Pass a row for each case, (n, d).")
    if not rows.sum().isfinite():
        raise InputError(f"{name} holds NaN or infinity. Remove or recompute those rows.")
    return rows


def _views(views: Any) -> list[Tensor]:
    blocks = [_matrix(view, f"view {i}") for i, view in enumerate(_listed(views))]
    if len({len(block) for block in blocks}) != 1:
        raise InputError(
            f"The views have {[len(b) for b in blocks]} rows. Give each the same rows."
        )
    return [block.to(blocks[0].device) for block in blocks]


def _array(values: Any) -> Any:
    return values.cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def _codes(values: Any, count: int, name: str) -> tuple[Any, Tensor]:
    array = _array(values)
    if array.shape != (count,):
        raise InputError(f"{name} has shape {array.shape}. Give one for each of the {count} rows.")
    if any(value is None or value != value for value in array.tolist()):
        raise InputError(f"Some {name} are missing. Leave those rows out.")
    names, codes = np.unique(array, return_inverse=True)
    return names, torch.from_numpy(codes)


def _fine_matrix(fine_labels: Any, count: int) -> Tensor:
    if fine_labels is None:
        return torch.zeros(count, 0)
    array = _array(fine_labels)
    if array.ndim == 1:
        return torch.nn.functional.one_hot(_codes(array, count, "fine_labels")[1])
    if array.ndim != 2 or len(array) != count or not np.isin(array, (0, 1)).all():
        raise InputError(f"fine_labels must be {count} labels, or {count} rows of 0 and 1.")
    return as_real(array, "fine_labels")


def _histology(histology: Any, histology_of: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    if histology is None or not len(histology):
        if histology_of is not None and len(histology_of):
            raise InputError("histology_of was given without histology.")
        return like.new_zeros(0, 1), like.new_zeros(0, dtype=torch.int64)
    rows = _matrix(histology, "histology").to(like.device)
    owners = np.arange(len(like)) if histology_of is None else _array(histology_of)
    if (
        owners.shape != (len(rows),)
        or owners.dtype.kind not in "iu"
        or not 0 <= owners.min() <= owners.max() < len(like)
    ):
        raise InputError(
            f"histology_of must give a mosaic row, from 0 to {len(like) - 1}, for each of the "
            f"{len(rows)} histology rows."
        )
    return rows, torch.from_numpy(owners.astype(np.int64)).to(like.device)
