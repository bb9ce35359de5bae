"""95% intervals that hold for few patients, and for a figure at the end of its range."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import betaincinv, stdtrit

from pcle_torch.evaluation.measures import Floats

LEVEL = 0.05


@dataclass(frozen=True)
class Scale:
    """The values that a measure can take."""

    low: float
    high: float
    kind: Literal["bounded", "loss", "student"] = "bounded"

    def of_differences(self) -> "Scale":
        span = self.high - self.low
        return Scale(-span, span, "bounded" if self.kind == "bounded" else "student")


SHARE = Scale(0, 1)
BRIER = Scale(0, 2)
LOG_LOSS = Scale(0, np.inf, "loss")
CORRELATION = Scale(-1, 1, "student")


def effective_count(weights: Floats) -> float:
    """How many equal patients tell as much as these, whose `weights` (P,) differ (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def interval(samples: Floats, patients: float, scale: Scale) -> tuple[float, float] | None:
    """From (1+B,) values, the plain one first, and the `effective_count` of their patients."""
    if np.isfinite(samples[1:]).sum() < 2:
        return None
    if scale.kind == "student":
        return _student(samples, patients, scale)
    if scale.kind == "loss":  # exp(−loss) is the typical probability of the right class
        low, high = _with_an_unseen_patient(np.exp(-samples), patients)
        return max(0.0, -float(np.log(high))), -float(np.log(max(low, np.finfo(float).tiny)))
    span = scale.high - scale.low
    low, high = _with_an_unseen_patient((samples - scale.low) / span, patients)
    return scale.low + span * low, scale.low + span * high


def _with_an_unseen_patient(shares: Floats, count: float) -> tuple[float, float]:
    """Each end allows for one more patient, whose cases all lie at that end of 0 to 1.

    The patients get Dirichlet weights, and a beta distribution is matched to the moments of their
    weighted mean. For patients with one case each, that gives Clopper and Pearson's interval.
    """
    value = float(shares[0].clip(0, 1))
    variance = min(float(np.nanvar(shares[1:])), value * (1 - value)) * count / (count + 1)

    def lower(share: float) -> float:
        if share < 1e-9:
            return 0.0
        mean = share * count / (count + 1)
        spread = (share**2 + variance) * count / (count + 2) - mean**2
        size = mean * (1 - mean) / spread - 1
        return float(betaincinv(mean * size, (1 - mean) * size, LEVEL / 2))

    return lower(value), 1 - lower(1 - value)


def _student(samples: Floats, count: float, scale: Scale) -> tuple[float, float]:
    """Student's interval, which also allows for unseen patients in whom the figure is 0."""
    if count < 2:
        return float(scale.low), float(scale.high)
    value = float(samples[0])
    error = np.nanstd(samples[1:]) * np.sqrt(count / (count - 1))
    reach = float(error * stdtrit(count - 1, 1 - LEVEL / 2))
    diluted = value * (LEVEL / 2) ** (1 / count)
    low, high = min(value - reach, diluted), max(value + reach, diluted)
    return float(max(low, scale.low)), float(min(high, scale.high))
