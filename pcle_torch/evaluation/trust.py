"""When to trust an answer: the SVM's calibration, and how many held-out cases are flagged."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from pcle_torch.evaluation.measures import Bools, Floats, Ints, ratio
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.statistics.figures import Figure, Resampling, mean_figure
from pcle_torch.evaluation.statistics.intervals import BRIER, LEVEL, LOG_LOSS
from pcle_torch.evaluation.summary import Repeats
from pcle_torch.models.novelty import LEAST_CASES, LEAST_PATIENTS, RATE
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.steps.strangeness import Strangeness

BINS = 10
LEAST_PROBABILITY = 1e-6  # a class unseen in training gets 0, whose logarithm is infinite


def score_unfamiliar(step: Strangeness, run: Run, test: Ints, known: Tensor) -> Scores:
    """`unfamiliar` (n,): 1 where a case of `test` is flagged, and NaN if none can be."""
    flags = step.flags(run, run.output(step.appearance)[test], known)
    values = np.full(len(test), np.nan) if flags is None else flags.double().cpu().numpy()
    return {"unfamiliar": values}


def trust_figures(repeats: Repeats, resampling: Resampling) -> dict[str, Figure]:
    """Pooled within a repeat, then averaged over repeats."""
    figures = {}
    if len(repeats.labels) and repeats.has("svm"):
        found = calibration_figures(repeats, "svm", resampling)
        figures = {f"svm_{name}": figure for name, figure in found.items()}
    if repeats.has("unfamiliar"):
        flags, patients = repeats.joined("unfamiliar"), resampling.patients[resampling.held_out]
        reason = f"The flag needs {LEAST_CASES} training cases from {LEAST_PATIENTS} patients."
        figures["unfamiliar_share"] = mean_figure(flags, patients, resampling, RATE, reason)
    return figures


def calibration_figures(repeats: Repeats, name: str, resampling: Resampling) -> dict[str, Figure]:
    """The Brier score, the log loss and the calibration error of the probabilities `name`."""
    probabilities, labels, patients = repeats.labelled(name), repeats.labels, repeats.patients
    share = np.bincount(labels) / len(labels)
    share = share[share > 0]
    squares, logs = np.stack([losses(p, labels) for p in probabilities], 1)
    brier = mean_figure(squares, patients, resampling, float(1 - share @ share), scale=BRIER)
    loss = mean_figure(logs, patients, resampling, float(-share @ np.log(share)), scale=LOG_LOSS)
    weights = resampling.draws[patients].T
    gaps = np.array([calibration_gaps(p, labels, weights) for p in probabilities])
    floor = float(np.mean([sampling_error(p.max(1)) for p in probabilities]))
    error = Figure.of(abs(gaps).sum(2).mean(0), brier.patients, floor)
    if error.value is not None and error.interval:
        # Noise in any bin adds to the error, so the truth may lie lower by all of that noise.
        noise = np.nanquantile(abs(gaps - gaps[:, :1]).sum(2).mean(0)[1:], 1 - LEVEL / 2)
        noise *= brier.patients / max(brier.patients - 1, 1)
        low = min(error.interval[0], max(0.0, error.value - float(noise)))
        error = replace(error, interval=(low, error.interval[1]))
    return {"brier": brier, "log_loss": loss, "calibration_error": error}


def losses(probabilities: Floats, labels: Ints) -> Floats:
    """(2,n) each case's Brier score and log loss, from (n,C) and (n,)."""
    actual = labels[:, None] == np.arange(probabilities.shape[1])
    squares = np.square(probabilities - actual).sum(1)
    return np.stack([squares, -np.log(probabilities[actual].clip(LEAST_PROBABILITY))])


def calibration_gaps(probabilities: Floats, labels: Ints, weights: Floats) -> Floats:
    """(B,BINS) accuracy less confidence, times the bin's share. Their sizes sum to the error."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    gaps = weights @ (_bins(confidence) * (right - confidence)[:, None])
    return ratio(gaps, weights.sum(1, keepdims=True))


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
