"""Every pair of methods, tested on each measure."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from pcle_torch.evaluation.concepts import ConceptResults
from pcle_torch.evaluation.ratings import RatingResults
from pcle_torch.evaluation.significance import LEVEL, Verdict, bootstrap_test
from pcle_torch.evaluation.summary import Figure

RATED = ("pearson", "spearman", "kendall_tau")
LABELLED = ("knn_accuracy", "svm_accuracy", "fine_accuracy", "own_histology_auc")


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
                "difference": verdict.difference,
                "interval": verdict.interval and list(verdict.interval),
                "p": verdict.p,
                "significant": None if verdict.p is None else verdict.p < LEVEL,
                "paper_p": paper_p,
                "reason": reason,
            }
