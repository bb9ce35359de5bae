"""Every pair of methods, and each method's two poolings, tested on each measure."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from pcle_torch.evaluation.concepts import ConceptResults
from pcle_torch.evaluation.ratings import RatingResults
from pcle_torch.evaluation.significance import LEVEL, Verdict, bootstrap_test
from pcle_torch.evaluation.summary import (
    POOLINGS,
    Figure,
    Repeats,
    Resampling,
    case_weights,
    classification,
)
from pcle_torch.evaluation.trust import calibration
from pcle_torch.settings import Settings

RATED = ("pearson", "spearman", "kendall_tau")
LABELLED = ("knn_accuracy", "svm_accuracy", "fine_accuracy", "own_histology_auc")
POOLED = ("accuracy", "sensitivity", "specificity", "auc", "brier")


def compare_methods(
    figures: Mapping[str, Mapping[str, Figure]],
    ratings: RatingResults,
    concepts: ConceptResults,
    labelled_patients: int,
) -> Iterator[dict[str, Any]]:
    """The `tests` of metrics.json, for the measures that the cohort has data for."""
    known = next(iter(figures.values()))
    measures = [*RATED] if "pearson" in known else []
    measures += [measure for measure in known if measure.startswith("concept_auc:")]
    measures += LABELLED if labelled_patients else ()
    for measure in measures:
        for a, b in combinations((name for name in figures if measure in figures[name]), 2):
            first, second = figures[a][measure], figures[b][measure]
            paper_p = None
            if first.samples is None or second.samples is None:
                verdict = Verdict(reason=first.reason or second.reason)
            elif measure in LABELLED:
                verdict = bootstrap_test(first.samples - second.samples, labelled_patients)
            elif measure in RATED:
                verdict = bootstrap_test(first.samples - second.samples, ratings.patients)
                paper_p = ratings.paper_p(measure, a, b)
            else:
                verdict, paper_p = concepts.compare(measure.partition(":")[2], a, b)
            reason = verdict.reason
            if not reason and paper_p is None and measure not in LABELLED:
                reason = "No fold has enough held-out data, or spread in it, for the paper's test."
            yield {
                "measure": measure,
                "a": a,
                "b": b,
                **_entries(verdict),
                "paper_p": paper_p,
                "reason": reason,
            }


def compare_poolings(
    methods: Mapping[str, Repeats], resampling: Resampling, settings: Settings
) -> Iterator[dict[str, Any]]:
    """The `poolings` of metrics.json, for the methods that were scored under both."""
    for method, repeats in methods.items():
        if not repeats.has("svm_max") or not len(repeats.labels):
            continue
        weights, figures = case_weights(repeats, settings), {}
        drawn = resampling.weights[:, repeats.known]  # as for `svm_brier`
        for pooling in POOLINGS:
            shares, labels = repeats.labelled(f"svm_{pooling}"), repeats.labels
            brier = np.mean([calibration(own, labels, drawn)[0] for own in shares], 0)
            figures[pooling] = dict(classification(shares, labels, repeats.truth, weights))
            figures[pooling]["brier"] = Figure.of(brier, None, "")
        for measure in POOLED:
            own = {pooling: figures[pooling][measure] for pooling in POOLINGS}
            first, second = own["max"].samples, own["mean"].samples
            if first is None or second is None:
                verdict = Verdict(reason=own["max"].reason)
            else:
                verdict = bootstrap_test(first - second, len(np.unique(repeats.patients)))
            yield {
                "method": method,
                "measure": f"svm_{measure}",
                **{pooling: figure.value for pooling, figure in own.items()},
                "intervals": {name: x.interval and list(x.interval) for name, x in own.items()},
                **_entries(verdict),
                "reason": verdict.reason,
            }


def _entries(verdict: Verdict) -> dict[str, Any]:
    return {
        "difference": verdict.difference,
        "interval": verdict.interval and list(verdict.interval),
        "p": verdict.p,
        "significant": None if verdict.p is None else verdict.p < LEVEL,
    }
