"""Semantic signatures (Eq. 2–4 of André et al. 2012), and the paper's SVM baselines."""

from typing import Literal

import torch
from torch import Tensor


def fisher_weights(signatures: Tensor, annotations: Tensor, epsilon: float) -> Tensor:
    """(…, n, K), (…, n, C) → (…, C, K). Annotations are 1, 0, or anything else for unknown.

    F = (μ₁ − μ₀) / (v + ε · mean v), where v = σ₁² + σ₀². If no word varies within either value of
    a concept, the mean of (μ₁ − μ₀)² is the denominator. F is 0 where a concept lacks one of its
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
    gap = means[1] - means[0]
    spread = variance.mean(-1, keepdim=True)
    apart = (gap.square() * (gap.square() > noise)).mean(-1, keepdim=True)
    denominator = torch.where(spread > 0, variance + epsilon * spread, apart)
    usable = (denominator > 0) & (sizes > 0).all(0)
    return gap * usable / torch.where(usable, denominator, 1)


def both_values(annotations: Tensor) -> Tensor:
    """(…, n, C) → (…, C): whether a concept is present somewhere and absent somewhere."""
    return (annotations == 0).any(-2) & (annotations == 1).any(-2)


def to_unit_range(scores: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Scores (…, C) with `low` at 0 and `high` at 1, not clipped; 0.5 where the two are equal."""
    spread = high > low
    return torch.where(spread, (scores - low) / torch.where(spread, high - low, 1), 0.5)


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


def concept_svms_on(state: dict[str, Tensor], rows: list[int], kernel: Kernel) -> dict[str, Tensor]:
    """The SVMs with only these of their training rows, which keep their margins."""
    support = state["support"][rows]
    if not rows:
        return state | {"support": support, "weights": state["weights"][rows]}
    margins = _kernel(support, state["support"], kernel) @ state["weights"] + state["offsets"]
    shift, offsets = support.mean(0), margins.mean(0)
    support = support - shift  # rows that summed to 0 would give the missing ones away
    inverse = torch.linalg.pinv(_kernel(support, support, kernel), rtol=1e-10, hermitian=True)
    fitted = {"weights": inverse @ (margins - offsets), "offsets": offsets, "support": support}
    return state | fitted | {"origin": state["origin"] + shift * state["scale"]}


def _kernel(a: Tensor, b: Tensor, kernel: Kernel) -> Tensor:
    return a @ b.T if kernel == "linear" else torch.cdist(a, b).square_().div_(-2).exp_()
