"""Exact tests between two methods on the same patients, and the correction for their number.

If two methods are alike, then exchanging their results for any patient changes nothing. Such an
exchange flips the sign of that patient's part of the difference, so p is the share of all choices
of signs whose sum is at least as far from 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pcle_torch.evaluation.measures import Floats, wins
from pcle_torch.evaluation.statistics.figures import Curves, Figure, Totals
from pcle_torch.evaluation.statistics.intervals import LEVEL, interval

MIN_PATIENTS = 6
"""With fewer, not even a method that wins on every patient passes."""
_ROUNDING = 1e-9
_STEPS = 2**13  # at least so many whole numbers stand for the sum of the patients' parts


@dataclass(frozen=True)
class Verdict:
    """A difference between two methods, and what the test by patient makes of it."""

    difference: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None
    reason: str | None = None
    p_adjusted: float | None = None
    """Set by `corrected`."""

    @property
    def significant(self) -> bool | None:
        return None if self.p_adjusted is None else self.p_adjusted < LEVEL


def compare(first: Figure, second: Figure) -> Verdict:
    """`first` less `second`: one measure, on the same cases and folds, from one `Resampling`."""
    a, b = first.evidence, second.evidence
    if first.samples is None or second.samples is None or a is None or b is None:
        return Verdict(reason=first.reason or second.reason or "This measure has no test.")
    samples = first.samples - second.samples
    samples[abs(samples) < _ROUNDING] = 0
    if isinstance(a, Totals) and isinstance(b, Totals):
        parts, count = _mean_parts(a, b), int(np.count_nonzero(a.sizes + b.sizes))
    else:
        assert not isinstance(a, Totals)
        assert not isinstance(b, Totals)
        parts, count = _auc_parts(a, b)
    if count < MIN_PATIENTS:
        reason = f"A test needs at least {MIN_PATIENTS} held-out patients."
        return Verdict(float(samples[0]), reason=reason)
    ends = interval(samples, min(first.patients, second.patients), first.scale.of_differences())
    return Verdict(float(samples[0]), ends, sign_flip_p(parts))


def corrected(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """With Holm's `p_adjusted`: the chance that any of them is wrongly significant is 5%."""
    tested = sorted((own.p, place) for place, own in enumerate(verdicts) if own.p is not None)
    found, highest = list(verdicts), 0.0
    for rank, (p, place) in enumerate(tested):
        highest = min(1.0, max(highest, p * (len(tested) - rank)))
        found[place] = replace(found[place], p_adjusted=highest)
    return found


def sign_flip_p(parts: Floats) -> float:
    """The two-sided p of the sum of `parts` (P,), over all 2^P choices of their signs.

    The parts are scaled by a power of two and rounded, which keeps counts as they are. Rounding
    ignores the sign, so the test stays exact for any other parts.
    """
    parts = parts[abs(parts) > _ROUNDING]
    if not len(parts):
        return 1.0
    factor = 2 ** np.ceil(np.log2(max(_STEPS, 8 * len(parts)) / abs(parts).sum()))
    steps = np.rint(parts * factor).astype(np.int64)
    steps //= np.gcd.reduce(steps)
    lesser = min(steps[steps > 0].sum(), -steps[steps < 0].sum())
    chances = np.zeros(lesser + 1)  # of each sum of the parts that get a plus
    chances[0] = 1
    for step in abs(steps[steps != 0]).tolist():
        chances[step:] += chances[:-step]
        chances /= 2
    return float(np.clip(2 * chances.sum(), np.finfo(float).tiny, 1))


def _mean_parts(a: Totals, b: Totals) -> Floats:
    """The differences of the sums. Where the methods count other cases, as for a predictive value,
    they are taken from the common mean, and the test is approximate."""
    common = (a.sums + b.sums).sum() / (a.sizes + b.sizes).sum()
    first, second = (own.sums - common * own.sizes for own in (a, b))
    parts: Floats = first - second * (a.sizes.sum() / b.sizes.sum())
    return parts


def _auc_parts(a: Curves, b: Curves) -> tuple[Floats, int]:
    """Each patient's part, and their number.

    What two patients' exchanges do together is the same for both methods, and so leaves the
    difference. It is the sum of how much better each case ranks among both methods' rivals.
    """
    patients, gains = [], []
    for firsts, seconds in zip(a, b, strict=True):
        weight = sum(x.pairs for x in a[0]) / sum(x.pairs for x in firsts)
        for x, y in zip(firsts, seconds, strict=True):
            for side, sign in ((x.positive, 1), (~x.positive, -1)):
                rivals = np.concatenate([x.scores[~side], y.scores[~side]])
                lead = wins(x.scores[side], rivals) - wins(y.scores[side], rivals)
                gains.append(sign * lead * weight)
                patients.append(x.patients[side])
    codes = np.concatenate(patients)
    return np.bincount(codes, np.concatenate(gains)).astype(np.float64), len(np.unique(codes))
