"""What the SVM's calls would mean in the clinic: the ROC curve, and leaving unsure cases out."""

from typing import Any

import numpy as np

from pcle_torch.evaluation.summary import Repeats

COVERAGES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)


def prevalence(repeats: Repeats) -> dict[str, float] | None:
    """The share of the labelled held-out cases, and of their patients, that have the disease."""
    truth = repeats.truth
    if truth.positive is None or not len(repeats.labels):
        return None
    ill = repeats.labels == truth.classes.index(truth.positive)
    patients = len(np.unique(repeats.patients[ill])) / len(np.unique(repeats.patients))
    return {"cases": float(ill.mean()), "patients": patients}


def decisions(repeats: Repeats) -> dict[str, Any]:
    """One method's entry in metrics.json, over all repeats. It is empty without an SVM."""
    if not len(repeats.labels) or not repeats.has("svm"):
        return {}
    weighed = np.concatenate(repeats.weighed("svm"))
    labels = np.resize(repeats.labels, len(weighed))
    truth, right = repeats.truth, weighed.argmax(1) == labels
    code = truth.classes.index(truth.positive) if truth.positive else -1
    ill, called = labels == code, weighed.argmax(1) == code
    ordered = np.sort(weighed, 1)
    surest = np.argsort(ordered[:, -2] - ordered[:, -1], kind="stable")
    found: dict[str, Any] = {"coverage": []}
    for rows in (surest[: round(share * len(surest))] for share in COVERAGES):
        if len(rows):
            cleared = rows[~called[rows]]
            found["coverage"].append(
                {
                    "coverage": len(rows) / len(surest),
                    "accuracy": float(right[rows].mean()),
                    "npv": float(1 - ill[cleared].mean()) if ill.any() and len(cleared) else None,
                    "missed": float(ill[cleared].sum() / ill.sum()) if ill.any() else None,
                }
            )
    if ill.any() and not ill.all():
        from sklearn.metrics import roc_curve

        # Each fold has its own threshold, so cases are ranked by how far they are past it.
        rival = np.delete(weighed, code, 1).max(1)
        false, true, _ = roc_curve(ill, weighed[:, code] / (weighed[:, code] + rival))
        found["roc"] = {"false_positive_rate": false.tolist(), "sensitivity": true.tolist()}
        found["point"] = {
            "false_positive_rate": float(called[~ill].mean()),
            "sensitivity": float(called[ill].mean()),
        }
    if repeats.has("svm_threshold"):
        found["thresholds"] = [float(own["svm_threshold"]) for own in repeats.scores]
        found["met"] = [bool(own["svm_met"]) for own in repeats.scores]
    return found
