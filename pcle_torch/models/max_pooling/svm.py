"""A kernel SVM on instances, whose most suspicious one decides its case."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.classifier import CALIBRATION_FOLDS, KernelSVM
from pcle_torch.models.max_pooling.calibration import Calibration, calibrate
from pcle_torch.models.max_pooling.witnesses import choose, sample
from pcle_torch.models.search import Distance
from pcle_torch.models.tuning import Refit, deal_patients
from pcle_torch.ops.precision import floating

COST_FACTORS = (1.0, 0.1)
"""A high cost learns wrong witnesses by heart, and the greatest of many instances finds them."""


class MaxPooledSVM:
    """A `KernelSVM` on the negative instances and the witnesses, and a `Calibration` of cases.

    The calibration is fitted on training patients that were held out from both the SVM and its
    choice of witnesses. An instance's own probabilities are those of a case that has no other.

    Args:
        distance: how features are compared.
        cost: the SVM's penalty C. A tenth of it is taken if the held-out patients favour that.
        seed: decides the inner folds and the sample.
    """

    svm_: KernelSVM
    calibration_: Calibration
    held_out_: Tensor  # as a `KernelSVM`'s, for each case

    def __init__(self, distance: Distance = "chi2", cost: float = 10.0, seed: int = 0) -> None:
        self.distance = distance
        self.cost = cost
        self.seed = seed

    @torch.no_grad()
    def fit(
        self,
        instances: Tensor,
        owners: Tensor,
        labels: Tensor,
        classes: int,
        patients: Tensor,
        positive: Sequence[int],
        refit: Refit = lambda _: None,
    ) -> Self:
        """Learn from (S, D) instances of the cases `owners` (S,), with (n,) labels and patients.

        `positive` are the classes that one instance suffices for. Features that were learned from
        these labels need `refit`, which takes rows of the cases and gives all instances.
        """
        device, plain = instances.device, KernelSVM(self.distance, self.cost)
        owners, labels, patients = owners.cpu(), labels.cpu(), patients.cpu()
        _check(owners, labels, patients, classes, positive)
        plain.check(instances, labels[owners], classes, patients[owners])
        marked = torch.isin(torch.arange(classes), torch.tensor(positive, dtype=torch.long))
        generator = torch.Generator().manual_seed(self.seed)
        folds = deal_patients(labels, patients, CALIBRATION_FOLDS, generator)
        pool = sample(owners, labels, generator)
        shared, shared_width = plain.kernel(instances[pool.to(device)])

        def learn(
            features: Tensor, rows: Tensor, kernel: Tensor, width: Tensor, cost: float
        ) -> KernelSVM:
            own = owners[rows]
            kept = choose(kernel, own, labels[own], patients[own], marked, cost, self.seed)
            features, kernel = features[rows[kept].to(device)], kernel[kept[:, None], kept]
            svm = KernelSVM(self.distance, cost, balanced=False)  # witnesses are few by design
            return svm.fit_kernel(features, kernel, width, labels[own[kept]], classes)

        # The folds learn exactly as the whole does, or their calibration would not hold for it.
        costs = [self.cost * x for x in COST_FACTORS] if len(owners) > len(labels) else [self.cost]
        scores = shared.new_full((len(costs), len(owners), classes), math.nan)
        for fold in folds.unique():
            inside = (folds[owners[pool]] != fold).nonzero()[:, 0]
            rows, held = pool[inside], (folds[owners] == fold).nonzero()[:, 0]
            if len(marked[labels[owners[rows]]].unique()) < 2:
                continue
            if (features := refit((folds != fold).nonzero()[:, 0])) is None:
                features, kernel, width = instances, shared[inside[:, None], inside], shared_width
            else:
                kernel, width = plain.kernel(features[rows.to(device)])
            for number, cost in enumerate(costs):
                svm = learn(features, rows, kernel, width, cost)
                scores[number, held] = svm.scores(features[held.to(device)]).cpu()
        trials = [calibrate(own, owners, labels, marked) for own in scores]
        best = min(range(len(costs)), key=lambda number: trials[number][1])
        self.svm_ = learn(instances, pool, shared, shared_width, costs[best])
        self.held_out_ = trials[best][0](scores[best], owners, len(labels))
        self.calibration_ = Calibration(*(value.to(device) for value in trials[best][0]))
        return self

    @torch.no_grad()
    def predict_proba(self, instances: Tensor, owners: Tensor, cases: int) -> Tensor:
        """(S, D) instances of the cases `owners` (S,) → (cases, classes)."""
        scores = self.svm_.scores(instances)
        calibration = Calibration(*(value.to(scores.device) for value in self.calibration_))
        return calibration(scores, owners.to(scores.device), cases).to(floating(instances))

    def state(self) -> dict[str, Tensor]:
        """What fitting learned. The constructor's settings are not part of it."""
        return self.svm_.state() | self.calibration_._asdict()

    def load_state(self, state: Mapping[str, Tensor]) -> Self:
        """Take over the result of `state`."""
        self.svm_ = KernelSVM(self.distance).load_state(state)
        self.calibration_ = Calibration(*(state[name] for name in Calibration._fields))
        return self


def _check(
    owners: Tensor, labels: Tensor, patients: Tensor, classes: int, positive: Sequence[int]
) -> None:
    if labels.shape != patients.shape or not owners.unique().equal(torch.arange(len(labels))):
        raise InputError("Give each case a label, a patient, and an instance that it owns.")
    if not set(positive) < set(range(classes)):
        raise InputError(f"The positive classes must be some of 0 to {classes - 1}, and not all.")
