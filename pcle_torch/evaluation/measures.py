"""Classification and retrieval measures, for many weightings of the cases at once.

`weights` is (B,n): the plain figure and every bootstrap resampling are rows of one array. A measure
that a weighting leaves undefined is NaN here, and is reported as undefined further up.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """The quotient, NaN where the denominator is 0."""
    undefined = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), np.nan)
    result: Floats = np.divide(numerator, denominator, out=undefined, where=denominator > 0)
    return result


def defined_mean(values: Floats) -> Floats:
    """The mean along the last axis of the values that are defined."""
    return ratio(np.nansum(values, -1), np.isfinite(values).sum(-1).astype(np.float64))


def defined_median(values: Floats) -> Floats:
    """The median along the first axis of the values that are defined."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    count = (~np.isnan(values)).sum(0, keepdims=True)
    middle = np.concatenate([(count - 1).clip(0) // 2, count // 2])
    median: Floats = np.take_along_axis(np.sort(values, 0), middle, 0).mean(0)
    return median


def weighted_mean(values: Floats, weights: Floats) -> Floats:
    """(B,) the mean of the defined `values` (n,)."""
    return ratio(weights @ np.nan_to_num(values), weights @ np.isfinite(values))


def mean_over_repeats(repeats: list[Floats], weights: Floats) -> Floats:
    """(B,) the mean of each repeat's `weighted_mean`."""
    mean: Floats = np.mean([weighted_mean(values, weights) for values in repeats], 0)
    return mean


def auc(scores: Floats, positive: Bools, weights: Floats) -> Floats:
    """(B,) the chance that a positive outscores a negative, ties counting a half."""
    return ratio(*pair_counts(scores, positive, weights))


def pair_counts(scores: Floats, positive: Bools, weights: Floats) -> tuple[Floats, Floats]:
    """Each (B,): the pairs of a positive and a negative that the positive wins, and all such."""
    order = np.argsort(scores, kind="stable")
    starts = np.unique(scores[order], return_index=True)[1]
    ordered = weights[:, order]
    positives = np.add.reduceat(ordered * positive[order], starts, axis=1)
    negatives = np.add.reduceat(ordered * ~positive[order], starts, axis=1)
    won = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return won, positives.sum(1) * negatives.sum(1)


def wins(scores: Floats, rivals: Floats) -> Floats:
    """For each score, how many of the rivals it beats, ties counting a half."""
    ordered = np.sort(rivals)
    return (
        np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    ) / 2


def roc_curve(scores: Floats, positive: Bools, rates: Floats) -> Floats:
    """The best true positive rate at each of the false positive `rates`. Ties are diagonals."""
    tie = np.unique(-scores, return_inverse=True)[1]
    x, y = (
        np.r_[0, np.bincount(tie, side).cumsum()] / side.sum() for side in (~positive, positive)
    )
    before = np.searchsorted(x, rates, "right") - 1
    after = np.minimum(before + 1, len(x) - 1)
    along = np.nan_to_num(ratio(rates - x[before], x[after] - x[before]))
    curve: Floats = y[before] + along * (y[after] - y[before])
    return curve


def bhattacharyya(first: Floats, second: Floats) -> float:
    """The distance between two histograms that sum to 1; infinite if they are disjoint."""
    overlap = np.sqrt(first * second).sum()
    return max(0.0, -float(np.log(overlap))) if overlap else np.inf


def average_precision(relevant: Bools) -> Floats:
    """(n,) from (n,m) hits in order of rank; NaN for a query with nothing to find."""
    precision = relevant.cumsum(1) / np.arange(1, relevant.shape[1] + 1)
    return ratio((precision * relevant).sum(1), relevant.sum(1).astype(np.float64))


def chance_average_precision(relevant: Ints, gallery: int) -> Floats:
    """(n,) the expected average precision of a random ranking with `relevant` hits in it."""
    mean_reciprocal_rank = (digamma(gallery + 1) + np.euler_gamma) / gallery
    others = (relevant - 1) / max(gallery - 1, 1)
    return np.where(relevant > 0, others + (1 - others) * mean_reciprocal_rank, np.nan)


def patient_weights(patients: Ints, resamplings: int, seed: int) -> Floats:
    """(1+B,n): ones, then how often each case's patient is drawn in each bootstrap resampling."""
    _, codes = np.unique(patients, return_inverse=True)
    count = codes.max() + 1
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), resamplings)
    return np.vstack([np.ones(len(codes)), draws[:, codes]])
