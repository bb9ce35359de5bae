"""Two diagnoses from the same distances: a vote of the neighbours, and a kernel SVM."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance, pairwise
from pcle_torch.models.tuning import Refit, deal_patients
from pcle_torch.ops.batching import tile_size
from pcle_torch.ops.precision import floating

MOST_CASES = 30_000  # the kernel then takes 7.2 GB
CALIBRATION_FOLDS = 5
CALIBRATION_CASES = 4000  # the most that an inner fold trains on, since it copies their kernel
STATE = ("support", "owners", "weights", "offsets", "columns", "width", "sharpness", "shifts")
SHIFT_SPREAD = 2.0  # of the multiple of the log sizes, before any held-out case is seen


def neighbour_vote(distances: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Class shares, weighted by 1/distance: (n, k), (n, k) → (n, classes).

    Neighbours at distance 0 share the whole vote. A slot with an infinite distance or a negative
    label has none, and a row without any vote is uniform.
    """
    votes = distances.new_zeros(len(distances), classes, dtype=floating(distances))
    if distances.shape[1]:
        absent = (labels < 0) | ~distances.isfinite()
        distances = distances.to(votes.dtype).masked_fill(absent, math.inf)
        least = distances.amin(1, keepdim=True)
        weights = torch.where(distances == least, 1, least / distances).masked_fill(absent, 0)
        votes = votes.scatter_add(1, labels.masked_fill(absent, 0), weights)
    total = votes.sum(1, keepdim=True)
    return torch.where(total > 0, votes / total.clamp_min(1), 1 / classes)


class KernelSVM:
    """One-against-one SVMs on the kernel exp(−d / mean training d); Euclidean d is squared.

    A class scores its worst margin against any other, so a class that wins all its duels scores
    highest. Each class's errors cost the same in total. Probabilities are a softmax of the scores
    times `sharpness_`, plus `shifts_`, a multiple of the classes' log sizes. Both are fitted on
    held-out training patients to the smoothed targets of Platt (1999). With too few patients to
    hold any out they are 1 and 0: a case on the margin gets 0.73.

    Args:
        distance: how features are compared.
        cost: the SVM's penalty C.
        seed: decides the inner folds.
        balanced: whether to weigh the classes; if not, each row's error costs the same.
    """

    support_: Tensor  # (S, D) training rows
    owners_: Tensor  # (S,) their classes, numbered among the C seen in training
    weights_: Tensor  # (S, C) a row's weight for its own class against each other
    offsets_: Tensor  # (C, C) intercepts of each class against each other
    columns_: Tensor  # (C, classes) one-hot, from seen classes to all
    width_: Tensor  # () the mean training distance
    sharpness_: Tensor  # ()
    shifts_: Tensor  # (classes,)
    held_out_: Tensor  # (n, classes) on the CPU: probabilities without a row's patient, or NaN

    def __init__(
        self, distance: Distance = "chi2", cost: float = 10.0, seed: int = 0, balanced: bool = True
    ) -> None:
        self.distance = distance
        self.cost = cost
        self.seed = seed
        self.balanced = balanced

    @torch.no_grad()
    def fit(
        self,
        features: Tensor,
        labels: Tensor,
        classes: int,
        patients: Tensor,
        refit: Refit = lambda _: None,
    ) -> Self:
        """Learn from (n, D) features, (n,) labels in [0, classes) and (n,) patient codes.

        Features that were learned from these labels need `refit`, or the calibration is too sure.
        """
        self.check(features, labels, classes, patients)
        if len(features) > MOST_CASES:
            raise InputError(
                f"A kernel SVM takes at most {MOST_CASES:,} cases, not {len(features):,}. "
                "Train on fewer, or leave out the classifier stage."
            )
        kernel, width = self.kernel(features)
        self.fit_kernel(features, kernel, width, labels, classes)
        codes = labels.cpu().unique(return_inverse=True)[1]
        held_out = self._held_out(kernel, codes, patients.cpu(), refit)
        sharpness, shifts = _calibration(held_out, codes)
        self.held_out_ = (held_out * sharpness + shifts).softmax(1) @ self.columns_.cpu()
        self.sharpness_ = sharpness.to(features.device)
        self.shifts_ = shifts.to(features.device) @ self.columns_
        return self

    def kernel(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel (n, n) of training rows (n, D) and its width, both on the CPU."""
        kernel = torch.empty(len(features), len(features), dtype=torch.float64)
        for start in range(0, len(features), 512):  # symmetric, so only the upper part is computed
            rows = slice(start, start + 512)
            block = self._distances(features[rows], features[start:]).cpu()
            kernel[rows, start:], kernel[start:, rows] = block, block.T
        mean = kernel.fill_diagonal_(0).sum() / (len(kernel) * (len(kernel) - 1))
        width = torch.where(mean > 0, mean, 1)
        return kernel.div_(-width).exp_(), width

    def fit_kernel(
        self, features: Tensor, kernel: Tensor, width: Tensor, labels: Tensor, classes: int
    ) -> Self:
        """`fit` from the result of `kernel`, with no calibration."""
        seen, codes = labels.cpu().unique(return_inverse=True)
        support, *machine = _solve(kernel, codes, self.cost, self.balanced)
        columns, sharpness = torch.eye(classes, dtype=torch.float64)[seen], width.new_ones(())
        shifts = width.new_zeros(classes)
        values = features[support.to(features.device)], *machine, columns, width, sharpness, shifts
        return self.load_state(
            {name: value.to(features.device) for name, value in zip(STATE, values, strict=True)}
        )

    @torch.no_grad()
    def scores(self, features: Tensor) -> Tensor:
        """(n, D) → (n, classes) in float64. A class unseen in training scores −inf."""
        support, owners, weights, offsets, columns, width, *_ = (
            value.to(features.device) for value in self.state().values()
        )
        scores = [
            _scores((self._distances(rows, support) / -width).exp_(), owners, weights, offsets)
            for rows in features.split(512)
        ]
        return torch.cat(scores) @ columns + columns.sum(0).log()

    def kernel_scores(self, train: Tensor, held: Tensor, labels: Tensor, classes: int) -> Tensor:
        """`scores` (m, classes) of a new fit, from kernels (n, n), (m, n) with n labelled rows."""
        seen, codes = labels.unique(return_inverse=True)
        support, *machine = _solve(train, codes, self.cost, self.balanced)
        scores = held.new_full((len(held), classes), -math.inf)
        scores[:, seen] = _scores(held[:, support], *machine)
        return scores

    def predict_proba(self, features: Tensor) -> Tensor:
        """Class probabilities: (n, D) → (n, classes). A class unseen in training gets 0."""
        logits = self.scores(features) * self.sharpness_.to(features.device)
        return (logits + self.shifts_.to(features.device)).softmax(1).to(floating(features))

    def state(self) -> dict[str, Tensor]:
        """What fitting learned. The constructor's settings are not part of it."""
        if not hasattr(self, "support_"):
            raise InputError("This classifier is not fitted. Call fit or load_state first.")
        return {name: getattr(self, f"{name}_") for name in STATE}

    def load_state(self, state: Mapping[str, Tensor]) -> Self:
        """Take over the result of `state`. Atlases of formats 1 and 2 have no shifts."""
        state = {"shifts": state["columns"].new_zeros(state["columns"].shape[1]), **state}
        for name in STATE:
            setattr(self, f"{name}_", state[name])
        return self

    def _distances(self, a: Tensor, b: Tensor) -> Tensor:
        distances = pairwise(a, b, self.distance).double()
        return distances.square_() if self.distance == "euclidean" else distances

    def _held_out(self, kernel: Tensor, labels: Tensor, patients: Tensor, refit: Refit) -> Tensor:
        """(n, C) each row's scores by an SVM that has not seen its patient, or NaN."""
        generator = torch.Generator().manual_seed(self.seed)
        folds = deal_patients(labels, patients, CALIBRATION_FOLDS, generator)
        shuffled = torch.randperm(len(labels), generator=generator)
        scores = kernel.new_full((len(labels), int(labels.max()) + 1), math.nan)
        for fold in folds.unique():
            train = shuffled[folds[shuffled] != fold][:CALIBRATION_CASES]
            seen = labels[train].unique()
            held = ((folds == fold) & torch.isin(labels, seen)).nonzero()[:, 0]
            if len(seen) < 2 or not len(held):
                continue
            rows = torch.cat([train, held])
            if (features := refit(train)) is None:
                own = kernel[rows[:, None], train]
            else:
                own = self._distances(features[rows], features[train]).cpu()
                width = own[: len(train)].sum() / (len(train) * (len(train) - 1))
                own = own.div_(-width.clamp_min(1e-300)).exp_()
            among, across = own.split([len(train), len(held)])
            scores[held] = self.kernel_scores(among, across, labels[train], scores.shape[1])
        return scores

    def check(self, features: Tensor, labels: Tensor, classes: int, patients: Tensor) -> None:
        """Refuse what `fit` cannot learn from."""
        if features.ndim != 2 or not labels.shape == patients.shape == features.shape[:1]:
            raise InputError(
                f"Features, labels and patients have shapes {tuple(features.shape)}, "
                f"{tuple(labels.shape)} and {tuple(patients.shape)}. Pass (n, D), (n,) and (n,)."
            )
        if len(labels.unique()) < 2:
            raise InputError(
                "The training cases have only one class, so no classifier can be fitted. "
                "Add cases with another label, or leave out the classifier stage."
            )
        if labels.min() < 0 or labels.max() >= classes:
            raise InputError(f"Labels must be 0 to {classes - 1}. Leave out unlabelled cases.")
        if not 0 < self.cost < math.inf:
            raise InputError(f"The SVM's cost is {self.cost}. It must be a positive number.")
        if not features.isfinite().all():
            raise InputError("The features hold NaN or infinity. Remove or recompute those rows.")


def _calibration(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The sharpness () and shifts (C,) with the least cross-entropy for held-out scores (n, C).

    Shifts follow the log sizes, so classes of like sizes keep the SVM's own boundary.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    sizes, judged = labels.bincount().double(), ~scores[:, 0].isnan()
    scores, labels, logs = scores[judged], labels[judged], sizes.log() - sizes.log().mean()
    seen, doubt = scores.isfinite(), 1 / (sizes[labels, None] + 2)
    own = labels[:, None] == torch.arange(len(sizes))
    targets = torch.where(own, 1 - doubt, doubt / (seen.sum(1, keepdim=True) - 1)) * seen
    terms = torch.stack([scores.where(seen, 0), logs.expand_as(scores)], 2).numpy()
    known, wanted = seen.numpy(), targets.numpy()

    # In NumPy, and with a solver that calls no BLAS: its threads and torch's would wait in turns.
    def loss(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        odds = log_softmax(np.where(known, (terms * values).sum(2), -np.inf), 1)
        slopes = ((np.exp(odds) - wanted)[..., None] * terms).sum((0, 1))
        pull = np.array([0, values[1] / SHIFT_SPREAD**2])
        return float(pull[1] * values[1] / 2 - (wanted[known] * odds[known]).sum()), slopes + pull

    bounds = [(0.1, 32), (None, None)]
    best = minimize(loss, np.array([1.0, 0.0]), jac=True, method="TNC", bounds=bounds, tol=1e-13).x
    return sizes.new_tensor(best[0]), best[1] * logs


def _solve(
    kernel: Tensor, labels: Tensor, cost: float, balanced: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Support rows, owners, weights and offsets, for labels that use all of 0 … C − 1."""
    from sklearn.svm import SVC  # a second to import, and a query never needs it

    weighing = "balanced" if balanced else None
    # Without a random_state, SVC draws from NumPy's global generator even when it needs nothing.
    # At its usual tolerance, rounding in the kernel shows in the third digit of the weights.
    svc = SVC(C=cost, kernel="precomputed", class_weight=weighing, random_state=0, tol=1e-5)
    svc.fit(kernel.numpy(), labels.numpy())
    support = torch.from_numpy(svc.support_.astype(np.int64))
    owners, count = labels[support], len(svc.classes_)
    # LIBSVM lists a row's coefficients against the other classes in order, skipping its own.
    weights = kernel.new_zeros(len(support), count)
    weights[owners[:, None] != torch.arange(count)] = torch.tensor(svc.dual_coef_.T).abs().flatten()
    # Its margins favour the first class of a pair; scikit-learn flips that for two classes.
    offsets = kernel.new_zeros(count, count)
    first, second = torch.triu_indices(count, count, 1)
    offsets[first, second] = torch.tensor(svc.intercept_) * (-1 if count == 2 else 1)
    return support, owners, weights, offsets - offsets.T


def _scores(kernel: Tensor, owners: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """Half of each class's worst margin, from the kernel with the support rows: (n, S) → (n, C)."""
    count = len(offsets)
    itself = torch.eye(count, dtype=torch.bool, device=kernel.device)
    scores = []
    for rows in kernel.split(max(1, tile_size(kernel) // weights.numel())):
        pull = rows.new_zeros(count, len(rows), count)
        pull = pull.index_add_(0, owners, rows.T[:, :, None] * weights[:, None]).transpose(0, 1)
        scores.append((pull - pull.mT + offsets).masked_fill(itself, math.inf).amin(2) / 2)
    return torch.cat(scores)
