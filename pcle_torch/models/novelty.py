"""Whether a case lies outside the ground that the training cases cover.

The score is a Mahalanobis distance (Lee et al. 2018). Its limit is a conformal quantile of the
scores that training cases get from other patients alone.
"""

import math
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.search import nearest
from pcle_torch.models.subspaces import principal_axes
from pcle_torch.ops.batching import batch_size, in_batches

RATE = 0.05
"""The share of new patients' cases, of the training kind, that may be flagged."""
LEAST_CASES = 19  # a new case exceeds the largest of n scores once in n + 1 times
LEAST_PATIENTS = 8
MOST_CASES = 1000  # the most that the shape and the limits are taken from
MOST_AXES = 256
FOLDS = 10
RIDGE = 0.3  # of the mean variance, added in every direction
STATE = ("mean", "axes", "variances", "ridge", "limit", "close", "reach", "part_limit")


def can_calibrate(patients: Tensor) -> bool:
    """Whether cases of these (n,) patient codes are enough for a limit."""
    return len(patients) >= LEAST_CASES and len(patients.cpu().unique()) >= LEAST_PATIENTS


class Novelty:
    """Flags rows unlike the training rows. With too few cases or patients it flags nothing.

    Args:
        seed: decides the sample and the folds.
    """

    mean_: Tensor  # (D,)
    axes_: Tensor  # (D, r) principal axes
    variances_: Tensor  # (r,) along them
    ridge_: Tensor  # ()
    limit_: Tensor  # () of the score; infinite if it could not be calibrated
    close_: Tensor  # () the median distance to the nearest case of another patient
    reach_: Tensor  # () that distance's upper quantile
    part_limit_: Tensor  # () of the score of a part of a case

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    @torch.no_grad()
    def fit(
        self, features: Tensor, patients: Tensor, parts: tuple[Tensor, Tensor] | None = None
    ) -> Self:
        """Learn from (n, D) features and (n,) patient codes. `parts` are those of their parts."""
        if features.ndim != 2 or patients.shape != features.shape[:1] or not features.numel():
            raise InputError(
                f"Features and patients have shapes {tuple(features.shape)} and "
                f"{tuple(patients.shape)}. Pass (n, D) and (n,)."
            )
        if not features.isfinite().all():
            raise InputError("The features hold NaN or infinity. Remove or recompute those rows.")
        generator = torch.Generator().manual_seed(self.seed)
        drawn = torch.randperm(len(features), generator=generator)[:MOST_CASES].to(features.device)
        rows = features[drawn].double().cpu()
        names, codes = patients[drawn].cpu().unique(return_inverse=True)
        limits = [rows.new_tensor(math.inf)] * 4
        if can_calibrate(codes):
            dealt = torch.randperm(len(names), generator=generator) % FOLDS
            pieces, owners = (x.cpu() for x in parts or (rows[:0], codes[:0]))
            scores, of_parts = [], []
            for fold in dealt.unique():
                held = dealt[codes] == fold
                shape = _shape(rows[~held])
                scores.append(_scores(rows[held], *shape))
                # The parts of a patient who was not drawn are new to every fold.
                own = ~torch.isin(owners, names[dealt != fold])
                of_parts.append(_scores(pieces[own].double(), *shape))
            gaps = nearest(features[drawn], features, 1, "euclidean", patients[drawn], patients)[0]
            limit = _upper(torch.cat(scores))
            wider = _upper(torch.cat(of_parts)) if parts else limit
            limits = [limit, gaps.median(), _upper(gaps[:, 0]), limit.maximum(wider)]
        values = (value.to(features.device).contiguous() for value in (*_shape(rows), *limits))
        return self.load_state(dict(zip(STATE, values, strict=True)))

    @property
    def calibrated(self) -> bool:
        return bool(self.limit_.isfinite())

    def score(self, features: Tensor) -> Tensor:
        """The Mahalanobis distance from the training rows: (n, D) → (n,), float64."""
        shape = [self.state()[name].to(features.device) for name in STATE[:4]]
        size = batch_size(features.device, 32 * features.shape[1], on_cpu=4096, most=2**16)
        parts = in_batches(
            lambda part: _scores(features[part].double(), *shape),
            len(features),
            size,
            "score cases",
        )
        return torch.cat([shape[0].new_empty(0), *parts])

    @torch.no_grad()
    def flag(
        self,
        features: Tensor,
        training: Tensor,
        added: Tensor | None = None,
        *,
        parts: bool = False,
    ) -> Tensor:
        """(n, D) → (n,) whether each row is unlike the `training` rows and those `added` since.

        A row past the limit is let off if it is closer than usual to a known row, or within reach
        of an added row that is itself past the limit.
        """
        flags = self.score(features) > (self.part_limit_ if parts else self.limit_)
        if not flags.any():
            return flags
        known = [(training, self.close_)]
        if added is not None:
            known += [(added, self.close_), (added[self.score(added) > self.limit_], self.reach_)]
        for gallery, radius in known:
            if len(gallery) and len(rows := flags.nonzero()[:, 0]):
                flags[rows] = nearest(features[rows], gallery, 1, "euclidean")[0][:, 0] > radius
        return flags

    def state(self) -> dict[str, Tensor]:
        """What fitting learned."""
        if not hasattr(self, "mean_"):
            raise InputError("This detector is not fitted. Call fit or load_state first.")
        return {name: getattr(self, f"{name}_") for name in STATE}

    def load_state(self, state: Mapping[str, Tensor]) -> Self:
        """Take over the result of `state`."""
        state = {"part_limit": state["limit"], **state}  # atlas formats 1 and 2 have one limit
        for name in STATE:
            setattr(self, f"{name}_", state[name])
        return self


def _shape(rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean, the principal axes, the variances along them, and the ridge."""
    mean = rows.mean(0)
    centred = rows - mean
    axes = principal_axes(centred)[1][:, :MOST_AXES]
    ridge = (RIDGE * centred.square().mean()).clamp_min(1e-12)
    return mean, axes, (centred @ axes).square().mean(0), ridge


def _scores(rows: Tensor, mean: Tensor, axes: Tensor, variances: Tensor, ridge: Tensor) -> Tensor:
    centred = rows - mean
    along = (centred @ axes).square()
    across = (centred.square().sum(1) - along.sum(1)).clamp_min(0)
    return ((along / (variances + ridge)).sum(1) + across / ridge).sqrt()


def _upper(values: Tensor) -> Tensor:
    """The value that a new one of the same kind exceeds with a chance of at most `RATE`."""
    above = max(1, math.floor(RATE * (len(values) + 1)))
    return values.sort().values[-above].clone()
