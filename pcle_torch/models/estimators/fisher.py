"""The Fisher weights of André et al. 2012 as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metadata_routing import UNUSED
from torch import Tensor

from pcle_torch.arrays import as_tensor
from pcle_torch.errors import InputError
from pcle_torch.models.estimators.base import Estimator, answer, as_matrix, require_finite
from pcle_torch.models.semantics import fisher_weights, to_unit_range
from pcle_torch.nn.fisher import FisherProjection


class FisherSemantics(Estimator):
    """One signed weight for each concept and word: a diagonal linear discriminant.

    Args:
        epsilon: the floor under a word's variance, as a share of the mean variance. The paper has
            none, and then a word that is all but absent in training can swamp a new case's score.

    Fitting sets `weights_` (C, K), `defined_` (C,), false for a concept that lacks one of its
    values or that no word tells apart, and the training scores' range, `low_` and `high_`. Never
    judge the weights on the cases that they were fitted on: random annotations reach an AUC of
    about 0.8 there.

    Examples:
        >>> signatures = [[.8, .2], [.6, .4], [.3, .7], [.1, .9]]
        >>> model = FisherSemantics(epsilon=0).fit(signatures, [1, 1, 0, 0])
        >>> model.transform([[.8, .2]]).round(6)
        array([[15.]])
    """

    __metadata_request__fit: ClassVar = {"signatures": UNUSED, "annotations": UNUSED}
    __metadata_request__transform: ClassVar = {"signatures": UNUSED}

    def __init__(self, epsilon: float = 0.01) -> None:
        self.epsilon = epsilon

    def fit(self, signatures: Any, annotations: Any) -> Self:
        """Learn from (n, K) signatures and (n, C) annotations: 1, 0, or NaN or −1 for unknown."""
        self._check_target(annotations, "annotations")
        rows = require_finite(as_matrix(signatures, "signatures"), "signatures").detach().double()
        known = as_tensor(annotations, "annotations").to(rows.device).double()
        known = known[:, None] if known.ndim == 1 else known
        if known.ndim != 2 or len(rows) != len(known) or not rows.numel():
            raise InputError(
                f"Signatures and annotations have shapes {tuple(rows.shape)} and "
                f"{tuple(known.shape)}. Pass (n, K) and (n, C), with at least one row."
            )
        if not (known.isnan() | (known == 0) | (known.abs() == 1)).all():
            raise InputError("Annotations must be 1 (present), 0 (absent), or NaN or −1 (unknown).")
        if not self.epsilon >= 0:
            raise InputError(f"epsilon is {self.epsilon}. It must be 0 or more.")
        self.weights_ = fisher_weights(rows, known, self.epsilon)
        self.defined_ = self.weights_.any(-1)
        self.low_, self.high_ = (rows @ self.weights_.T).aminmax(dim=0)
        self.n_features_in_ = rows.shape[1]
        return self

    def fit_transform(self, signatures: Any, y: Any = None) -> Any:
        """`fit`, then `transform`. `y` is scikit-learn's name for the annotations."""
        return self.fit(signatures, y).transform(signatures)

    def transform(self, signatures: Any) -> Any:
        """Semantic signatures, compared by Euclidean distance: (…, K) → (…, C)."""
        return answer(self._scores(signatures), signatures)

    def strengths(self, signatures: Any) -> Any:
        """The same, scaled to the training range and clipped to [0, 1], as in a star plot."""
        scores = self._scores(signatures)
        bounds = (bound.to(scores.device) for bound in (self.low_, self.high_))
        return answer(to_unit_range(scores, *bounds).clamp(0, 1), signatures)

    def module(self) -> FisherProjection:
        """The weights as a trainable torch module, with its own copy of them."""
        self._check_fitted()
        return FisherProjection(self.weights_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.classifier_tags = ClassifierTags(multi_class=False)  # a concept is present or absent
        return tags

    def _scores(self, signatures: Any) -> Tensor:
        rows = as_tensor(signatures, "signatures").double()
        self._check_width(rows, "Reshape your data to (…, K), over the words that were fitted.")
        require_finite(rows, "signatures")
        scores: Tensor = self.module().requires_grad_(False).to(rows.device)(rows)
        return scores
