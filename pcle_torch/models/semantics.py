"""Semantic signatures (Eq. 2–4 of André et al. 2012), and the paper's SVM baselines."""

from typing import Any, Literal, Self

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.arrays import as_real, in_kind
from pcle_torch.nn.fisher import FisherProjection


def fisher_weights(signatures: Tensor, annotations: Tensor, epsilon: float) -> Tensor:
    """(…, n, K), (…, n, C) → (…, C, K). Annotations are 1, 0, or anything else for unknown.

    F = (μ₁ − μ₀) / (v + ε · mean v), where v = σ₁² + σ₀². It is 0 where a concept lacks one of its
    values, or the denominator is 0.
    """
    members = torch.stack([annotations == 0, annotations == 1]).mT.to(signatures.dtype)
    sizes = members.sum(-1, keepdim=True)
    shares = members / sizes.clamp_min(1)
    centred = signatures - signatures.mean(-2, keepdim=True)
    means, squares = shares @ centred, shares @ centred.square()
    variance = (squares - means.square()).sum(0)
    # A variance that is only the rounding of that difference is no variance.
    noise = 64 * torch.finfo(variance.dtype).eps * squares.sum(0)
    variance = variance * (variance > noise)
    denominator = variance + epsilon * variance.mean(-1, keepdim=True)
    usable = (denominator > 0) & (sizes > 0).all(0)
    return (means[1] - means[0]) * usable / torch.where(usable, denominator, 1)


def both_values(annotations: Tensor) -> Tensor:
    """(…, n, C) → (…, C): whether a concept is present somewhere and absent somewhere."""
    return (annotations == 0).any(-2) & (annotations == 1).any(-2)


def to_unit_range(scores: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Scores (…, C) with `low` at 0 and `high` at 1, not clipped; 0.5 where the two are equal."""
    spread = high > low
    return torch.where(spread, (scores - low) / torch.where(spread, high - low, 1), 0.5)


class FisherSemantics:
    """One signed weight for each concept and word: a diagonal linear discriminant.

    Args:
        epsilon: the floor under a word's variance, as a share of the mean variance. The paper has
            none, and then a word that is all but absent in training can swamp a new case's score.

    Fitting sets `weights_` (C, K), `defined_` (C,), false for a concept that lacks one of its
    values, and the training scores' range, `low_` and `high_`. Never judge the weights on the
    cases that they were fitted on: random annotations reach an AUC of about 0.8 there.

    >>> signatures = [[.8, .2], [.6, .4], [.3, .7], [.1, .9]]
    >>> model = FisherSemantics(epsilon=0).fit(signatures, [1, 1, 0, 0])
    >>> model.transform([[.8, .2]]).round(6)
    array([[15.]])
    """

    def __init__(self, epsilon: float = 0.01) -> None:
        self.epsilon = epsilon

    def fit(self, signatures: Any, annotations: Any) -> Self:
        """Learn from (n, K) signatures and (n, C) annotations: 1, 0, or NaN or −1 for unknown."""
        rows = as_real(signatures, "signatures").detach()
        known = as_real(annotations, "annotations").to(rows.device)
        known = known[:, None] if known.ndim == 1 else known
        if rows.ndim != 2 or known.ndim != 2 or len(rows) != len(known) or not rows.numel():
            raise InputError(
                f"Signatures and annotations have shapes {tuple(rows.shape)} and "
                f"{tuple(known.shape)}. Pass (n, K) and (n, C), with at least one row."
            )
        if not rows.isfinite().all():
            raise InputError("The signatures hold NaN or infinity. Remove or recompute those rows.")
        if not (known.isnan() | (known == 0) | (known.abs() == 1)).all():
            raise InputError("Annotations must be 1 (present), 0 (absent), or NaN or −1 (unknown).")
        if not self.epsilon >= 0:
            raise InputError(f"epsilon is {self.epsilon}. It must be 0 or more.")
        self.weights_ = fisher_weights(rows, known, self.epsilon)
        self.defined_ = both_values(known)
        self.low_, self.high_ = (rows @ self.weights_.T).aminmax(dim=0)
        return self

    def transform(self, signatures: Any) -> Any:
        """Semantic signatures, compared by Euclidean distance: (…, K) → (…, C)."""
        return in_kind(self._scores(signatures), signatures)

    def strengths(self, signatures: Any) -> Any:
        """The same, scaled to the training range and clipped to [0, 1], as in a star plot."""
        scores = self._scores(signatures)
        bounds = (bound.to(scores.device) for bound in (self.low_, self.high_))
        return in_kind(to_unit_range(scores, *bounds).clamp(0, 1), signatures)

    def module(self) -> FisherProjection:
        """The weights as a trainable torch module, with its own copy of them."""
        if not hasattr(self, "weights_"):
            raise InputError("This FisherSemantics is not fitted. Call fit first.")
        return FisherProjection(self.weights_)

    def _scores(self, signatures: Any) -> Tensor:
        rows = as_real(signatures, "signatures")
        scores: Tensor = self.module().requires_grad_(False).to(rows.device)(rows)
        return scores


Kernel = Literal["linear", "rbf"]


def fit_concept_svms(
    signatures: Tensor, annotations: Tensor, kernel: Kernel, cost: float
) -> dict[str, Tensor]:
    """An SVM for each concept, on (n, K) signatures scaled to a total variance of 1."""
    from sklearn.svm import SVC

    rows = signatures.double()
    origin = rows.mean(0)
    scale = (rows - origin).square().sum(1).mean().sqrt().clamp_min(1e-12)
    support = (rows - origin) / scale
    gram = _kernel(support, support, kernel).cpu()
    weights = gram.new_zeros(len(rows), annotations.shape[1])
    offsets = gram.new_zeros(annotations.shape[1])
    for concept in both_values(annotations).nonzero()[:, 0].tolist():
        values = annotations[:, concept].cpu()
        known = (values >= 0).nonzero()[:, 0]
        svc = SVC(C=cost, kernel="precomputed", random_state=0)
        svc.fit(gram[known[:, None], known].numpy(), values[known].numpy())
        weights[known[svc.support_], concept] = torch.tensor(svc.dual_coef_[0])
        offsets[concept] = svc.intercept_[0]
    fitted = {"weights": weights.to(rows.device), "offsets": offsets.to(rows.device)}
    return fitted | {"origin": origin, "scale": scale, "support": support}


def concept_margins(signatures: Tensor, state: dict[str, Tensor], kernel: Kernel) -> Tensor:
    """(n, K) → (n, C): positive where a concept is called present."""
    rows = (signatures.double() - state["origin"]) / state["scale"]
    return _kernel(rows, state["support"], kernel) @ state["weights"] + state["offsets"]


def _kernel(a: Tensor, b: Tensor, kernel: Kernel) -> Tensor:
    return a @ b.T if kernel == "linear" else torch.cdist(a, b).square_().div_(-2).exp_()
