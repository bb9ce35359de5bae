"""MVMME as a scikit-learn estimator, and its baseline CCA."""

import math
import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from torch import Tensor

from pcle_torch.arrays import as_tensor
from pcle_torch.errors import InputError
from pcle_torch.models.cca import CCAProblem
from pcle_torch.models.estimators.base import (
    Estimator,
    answer,
    as_matrix,
    holds_matrices,
    require_finite,
)
from pcle_torch.models.mvmme import (
    LAPLACIAN_ROWS,
    LEAST_HISTOLOGY,
    MVMMEProblem,
    Paired,
    Problem,
    check_components,
    solve,
)
from pcle_torch.models.subspaces import Projection
from pcle_torch.models.tuning import PAIRINGS, RIDGES, choose_embedding

Auto = Literal["auto"]


class MVMME(Estimator):
    """Multi-view multi-modal embedding (Gu et al. 2016; docs/method/papers.md has the corrections).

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
        view_widths: how many columns each view has, where all come side by side in one (n, d)
            array. Cross-validation can split that form by rows.
        cost: of the SVM that judges the candidates for `auto`.

    Fitting sets `eigenvalues_`, `n_components_`, `ridge_`, `pairing_`, `classes_`, and `weights_`
    (d, c) and `histology_weights_`, which act on centred features in their own units.

    Examples:
        >>> model = MVMME(1, ridge=0).fit([[[-1], [-1], [1], [1]]], [0, 0, 1, 1])
        >>> model.transform([[[-1], [1]]]).round(6).tolist()
        [[-1.0], [1.0]]
    """

    __metadata_request__fit: ClassVar = {"views": UNUSED, "labels": UNUSED}
    __metadata_request__transform: ClassVar = {"views": UNUSED}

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
        view_widths: Sequence[int] | None = None,
        cost: float = 10.0,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.pairing = pairing
        self.laplacian_rows = laplacian_rows
        self.seed = seed
        self.view_widths = view_widths
        self.cost = cost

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

        `fine_labels` is a label a row, or an (n, F) matrix of 0 and 1. `histology` is (n, d), with
        a row of NaN for a mosaic that has none; or it is (m, d), and `histology_of` gives the
        mosaic row of each of its rows. `patients` keeps a patient's rows together when a setting
        is chosen.
        """
        self._check_settings()
        self._check_target(labels, "labels")
        blocks = self._views(views)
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
        groups = torch.arange(count) if patients is None else _codes(patients, count, "patients")[1]
        self.fit_paired(data, groups.to(device))
        self.classes_ = classes
        return self

    def fit_paired(self, data: Paired, patients: Tensor) -> Self:
        """`fit` for data that is already checked, with its labels and (n,) patients as codes."""
        problem, components = (
            self.pose(data),
            None if self.n_components == "auto" else self.n_components,
        )
        check_components(problem, components)
        choice = choose_embedding(
            self.pose,
            data,
            patients,
            components=components,
            ridges=RIDGES if self.ridge == "auto" else [self.ridge],
            pairings=PAIRINGS if self.pairing == "auto" else [self.pairing],
            cost=self.cost,
            seed=self.seed,
        )
        (embedding,) = solve([(problem, choice)])
        self.mean_, self.weights_ = embedding.mosaics
        self.histology_mean_, self.histology_weights_ = (
            embedding.histology if len(data.owners) else (None, None)
        )
        self.eigenvalues_, self.n_components_ = embedding.eigenvalues, len(embedding.eigenvalues)
        self.ridge_, self.pairing_ = choice.ridge, choice.pairing
        self.view_widths_ = [view.shape[1] for view in data.views]
        self.n_features_in_ = sum(self.view_widths_)
        return self

    def pose(self, data: Paired) -> Problem:
        """The eigenproblem of some training data."""
        return MVMMEProblem(data, self.laplacian_rows, self.seed)

    def transform(self, views: Any) -> Any:
        """Embed mosaics: a list of (n, d) views → (n, c)."""
        self._check_fitted()
        blocks = self._views(views)
        rows, remedy = torch.cat(blocks, 1), f"The views had {self.view_widths_} in fitting."
        self._check_width(rows, remedy)
        if (widths := [block.shape[1] for block in blocks]) != self.view_widths_:
            raise InputError(f"The views have {widths} features. {remedy}")
        embedded = Projection(self.mean_, self.weights_)(rows)
        return answer(embedded, views[0] if holds_matrices(views) else views)

    def transform_histology(self, histology: Any) -> Any:
        """Embed histology into the same space: (m, d) → (m, c). Compare the two by cosine."""
        self._check_fitted()
        if self.histology_mean_ is None or self.histology_weights_ is None:
            raise InputError("This model was fitted without histology, so it cannot embed any.")
        rows, width = _matrix(histology, "histology"), len(self.histology_mean_)
        if rows.shape[1] != width:
            raise InputError(f"The histology has {rows.shape[1]} features; fitting had {width}.")
        return answer(Projection(self.histology_mean_, self.histology_weights_)(rows), histology)

    def fit_transform(self, views: Any, labels: Any = None, *, y: Any = None, **data: Any) -> Any:
        """`fit`, then `transform`. `y` is scikit-learn's name for the labels."""
        return self.fit(views, y if labels is None else labels, **data).transform(views)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _views(self, views: Any) -> list[Tensor]:
        listed = views if holds_matrices(views) else [views]
        blocks = [_matrix(view, f"view {number}") for number, view in enumerate(listed)]
        if len(set(counts := [len(block) for block in blocks])) != 1:
            raise InputError(f"The views have {counts} rows. Give each the same rows.")
        if self.view_widths is None:
            return [block.to(blocks[0].device) for block in blocks]
        wanted, found = list(self.view_widths), [block.shape[1] for block in blocks]
        if found not in (wanted, [sum(wanted)]):
            raise InputError(f"view_widths is {wanted}, but the views have {found} features.")
        return list(torch.cat([block.to(blocks[0].device) for block in blocks], 1).split(wanted, 1))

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
        if not (isinstance(self.cost, Real) and 0 < float(self.cost) < math.inf):
            raise InputError(f"cost is {self.cost!r}. Give a number above 0.")
        if self.view_widths is not None:
            widths = np.asarray(self.view_widths)
            if widths.ndim != 1 or widths.dtype.kind not in "iu" or (widths < 1).any():
                raise InputError(f"view_widths is {self.view_widths!r}. List counts above 0.")


class CCA(MVMME):
    """The baseline of Gu et al. 2016, which sees the rows with histology and not their labels."""

    def pose(self, data: Paired) -> Problem:
        return CCAProblem(data)


def _matrix(values: Any, name: str) -> Tensor:
    return require_finite(as_matrix(values, name), name).double()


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
    return as_tensor(array, "fine_labels").double()


def _histology(histology: Any, histology_of: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    """The histology's (m, d) rows, and the mosaic row of each."""
    none = like.new_zeros(0, 1), like.new_zeros(0, dtype=torch.int64)
    if histology is None or not len(histology):
        if histology_of is not None and len(histology_of):
            raise InputError("histology_of was given without histology.")
        return none
    rows = as_matrix(histology, "histology").double().to(like.device)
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
    present = ~rows.isnan().all(1)
    if not (count := int(present.sum())):
        return none
    if count < LEAST_HISTOLOGY:
        raise InputError("Nothing can be learned from one row of histology. Give more, or none.")
    codes = torch.from_numpy(owners.astype(np.int64)).to(like.device)
    return require_finite(rows[present], "histology"), codes[present]
