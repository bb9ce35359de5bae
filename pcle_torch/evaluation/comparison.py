"""Every pair of methods, and each method's two poolings, tested on each measure."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from pcle_torch.evaluation.concepts import ALL_PAIRS, ConceptResults
from pcle_torch.evaluation.ratings import RatingResults
from pcle_torch.evaluation.statistics.figures import Figure, Resampling
from pcle_torch.evaluation.statistics.paired import Verdict, compare, corrected
from pcle_torch.evaluation.summary import POOLINGS, Repeats, classification
from pcle_torch.evaluation.trust import calibration_figures

RATED = ("pearson", "spearman", "kendall_tau")
LABELLED = ("knn_accuracy", "svm_accuracy", "fine_accuracy", "own_histology_auc")
POOLED = ("accuracy", "sensitivity", "specificity", "auc", "brier")


def tested(measure: str) -> str:
    """The figure that a measure's test compares: a median of folds has no exact test."""
    return measure.replace("concept_auc:", f"{ALL_PAIRS}:", 1)


def compare_methods(
    figures: Mapping[str, Mapping[str, Figure]],
    ratings: RatingResults,
    concepts: ConceptResults,
    *,
    labelled: bool,
) -> list[dict[str, Any]]:
    """The `tests` of metrics.json, for the measures that the cohort has data for."""
    known = next(iter(figures.values()))
    measures = [*RATED] if "pearson" in known else []
    measures += [measure for measure in known if measure.startswith("concept_auc:")]
    measures += LABELLED if labelled else ()
    rows, verdicts = [], []
    for measure in measures:
        concept = measure.partition(":")[2]
        name = tested(measure)
        for a, b in combinations((own for own in figures if measure in figures[own]), 2):
            verdict, paper_p = compare(figures[a][name], figures[b][name]), None
            if verdict.difference is not None and measure not in LABELLED:
                paper = concepts if concept else ratings
                paper_p = paper.paper_p(concept or measure, a, b)
            reason = verdict.reason
            if not reason and paper_p is None and measure not in LABELLED:
                reason = "No fold has enough held-out data, or spread in it, for the paper's test."
            rows.append({"measure": measure, "a": a, "b": b, "paper_p": paper_p, "reason": reason})
            verdicts.append(verdict)
    return _with_verdicts(rows, verdicts)


def compare_poolings(
    methods: Mapping[str, Repeats], resampling: Resampling
) -> list[dict[str, Any]]:
    """The `poolings` of metrics.json, for the methods that were scored under both."""
    rows, verdicts = [], []
    for method, repeats in methods.items():
        if not repeats.has("svm_max") or not len(repeats.labels):
            continue
        figures = {
            pooling: dict(classification(repeats, f"svm_{pooling}", resampling))
            | calibration_figures(repeats, f"svm_{pooling}", resampling)
            for pooling in POOLINGS
        }
        for measure in POOLED:
            own = {pooling: figures[pooling][measure] for pooling in POOLINGS}
            verdicts.append(compare(own["max"], own["mean"]))
            rows.append(
                {
                    "method": method,
                    "measure": f"svm_{measure}",
                    **{pooling: figure.value for pooling, figure in own.items()},
                    "intervals": {name: x.interval and list(x.interval) for name, x in own.items()},
                    "reason": verdicts[-1].reason,
                }
            )
    return _with_verdicts(rows, verdicts)


def _with_verdicts(rows: list[dict[str, Any]], verdicts: list[Verdict]) -> list[dict[str, Any]]:
    """The rows are one family, which is corrected as a whole."""
    return [
        row
        | {
            "difference": verdict.difference,
            "interval": verdict.interval and list(verdict.interval),
            "p": verdict.p,
            "p_adjusted": verdict.p_adjusted,
            "significant": verdict.significant,
        }
        for row, verdict in zip(rows, corrected(verdicts), strict=True)
    ]
