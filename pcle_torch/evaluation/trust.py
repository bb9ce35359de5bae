"""When to trust an answer: the SVM's calibration, and how many held-out cases are flagged."""

from typing import Any

import numpy as np
from torch import Tensor

from pcle_torch.evaluation.measures import (
    Bools,
    Floats,
    Ints,
    mean_over_repeats,
    ratio,
    weighted_mean,
)
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.summary import Figure, Repeats, Resampling
from pcle_torch.models.novelty import LEAST_CASES, LEAST_PATIENTS, RATE
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.steps.strangeness import Strangeness

BINS = 10
LEAST_PROBABILITY = 1e-6  # a class unseen in training gets 0, whose logarithm is infinite
CALIBRATION = ("svm_brier", "svm_log_loss", "svm_calibration_error")


def score_unfamiliar(step: Strangeness, run: Run, test: Ints, known: Tensor) -> Scores:
    """`unfamiliar` (n,): 1 where a case of `test` is flagged, and NaN if none can be."""
    flags = step.flags(run, run.output(step.appearance)[test], known)
    values = np.full(len(test), np.nan) if flags is None else flags.double().cpu().numpy()
    return {"unfamiliar": values}


def trust_figures(repeats: Repeats, resampling: Resampling) -> dict[str, Figure]:
    """Pooled within a repeat, then averaged over repeats."""
    figures, labels = {}, repeats.labels
    if len(labels) and repeats.has("svm"):
        probabilities, weights = repeats.labelled("svm"), resampling.weights[:, repeats.known]
        share = np.bincount(labels) / len(labels)
        share = share[share > 0]
        floor = np.mean([sampling_error(p.max(1)) for p in probabilities])
        chances = 1 - share @ share, -share @ np.log(share), floor
        values = np.mean([calibration(p, labels, weights) for p in probabilities], 0)
        for name, own, chance in zip(CALIBRATION, values, chances, strict=True):
            figures[name] = Figure.of(own, float(chance), "")
    if repeats.has("unfamiliar"):
        shares = mean_over_repeats(repeats.joined("unfamiliar"), resampling.weights)
        reason = f"The flag needs {LEAST_CASES} training cases from {LEAST_PATIENTS} patients."
        figures["unfamiliar_share"] = Figure.of(shares, RATE, reason)
    return figures


def calibration(probabilities: Floats, labels: Ints, weights: Floats) -> Floats:
    """(3,B) the Brier score, the log loss and the calibration error, from (n,C), (n,), (B,n)."""
    actual = labels[:, None] == np.arange(probabilities.shape[1])
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    gaps = weights @ (_bins(confidence) * (right - confidence)[:, None])
    return np.stack(
        [
            weighted_mean(np.square(probabilities - actual).sum(1), weights),
            weighted_mean(-np.log(probabilities[actual].clip(LEAST_PROBABILITY)), weights),
            ratio(np.abs(gaps).sum(1), weights.sum(1)),
        ]
    )


def sampling_error(confidence: Floats) -> float:
    """About the calibration error that independent cases show if `confidence` (n,) is exact."""
    variances = (confidence * (1 - confidence)).clip(0) @ _bins(confidence)
    return float(np.sqrt(2 / np.pi * variances).sum() / len(confidence))


def reliability(repeats: Repeats) -> list[dict[str, Any]]:
    """The SVM's calls by their probability, over all repeats. Empty bins are left out."""
    if not len(repeats.labels) or not repeats.has("svm"):
        return []
    probabilities = repeats.labelled("svm")
    confidence = np.concatenate([p.max(1) for p in probabilities])
    right = np.concatenate([p.argmax(1) == repeats.labels for p in probabilities])
    return [
        {
            "low": number / BINS,
            "high": (number + 1) / BINS,
            "count": int(inside.sum()),
            "probability": float(confidence[inside].mean()),
            "accuracy": float(right[inside].mean()),
        }
        for number, inside in enumerate(_bins(confidence).T)
        if inside.any()
    ]


def _bins(confidence: Floats) -> Bools:
    """(n,BINS) one-hot."""
    inside: Bools = np.minimum(confidence * BINS, BINS - 1).astype(int)[:, None] == np.arange(BINS)
    return inside
