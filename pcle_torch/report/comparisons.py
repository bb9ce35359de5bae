"""Tables that compare the methods: every figure, the tests between them, and what was learned."""

from collections.abc import Iterator, Mapping
from typing import Any

from pcle_torch.evaluation.comparison import tested
from pcle_torch.report.exhibits import Metrics, Table
from pcle_torch.report.wording import title

CORRECTED = "corrected p"
HOW_TESTED = (
    "p comes from exchanging the two results patient by patient, in every way. The verdict "
    "is at 5%, by the p that is corrected for all the tests in this table (Holm). An interval "
    "allows for an unseen patient who goes wholly the other way, so it can hold 0 where p is small."
)


def all_figures(metrics: Metrics) -> Table:
    rows = [
        [
            *(method, measure, value),
            *metrics["intervals"][method].get(measure, (None, None)),
            metrics["chance"][method].get(measure),
            metrics["undefined"][method].get(measure),
        ]
        for method, own in metrics["methods"].items()
        for measure, value in own.items()
    ]
    header = ["method", "measure", "value", "low", "high", "chance", "undefined because"]
    return Table("figures", "Every figure", header, rows)


def poolings(metrics: Metrics) -> Iterator[Table]:
    if not (tests := metrics.get("poolings")):
        return
    header = ["method", "measure", "mean", "max", "max − mean", "low", "high", "p by patient"]
    rows = [
        [
            *(test["method"], title(test["measure"]), test["mean"], test["max"]),
            *(test["difference"], *(test["interval"] or (None, None)), test["p"], _verdict(test)),
            test["p_adjusted"],
        ]
        for test in tests
    ]
    chosen = "max" if metrics["settings"]["classifier"]["pooling"] == "max" else "mean"
    note = (
        "The SVM judges a case's average (mean), or its most suspicious stretch (max). "
        f"All other SVM figures are those of classifier.pooling={chosen}. "
        f"Lower is better for the Brier score. {HOW_TESTED}"
    )
    name = "The average against the most suspicious stretch"
    yield Table("poolings", name, [*header, "verdict", CORRECTED], rows, note, len(rows) > 20)


def _verdict(test: Mapping[str, Any]) -> str:
    return test["reason"] or ("differ" if test["significant"] else "no clear difference")


def comparisons(metrics: Metrics) -> Iterator[Table]:
    if tests := metrics.get("tests"):
        header = ["measure", "a", "b", "a − b", "low", "high", "p by patient", "the paper's p"]
        rows = [
            [
                *(title(tested(test["measure"])), test["a"], test["b"], test["difference"]),
                *(test["interval"] or (None, None)),
                test["p"],
                "" if test["paper_p"] is None else test["paper_p"],
                _verdict(test),
                test["p_adjusted"],
            ]
            for test in tests
        ]
        note = (
            f"{HOW_TESTED} For correlations the test is approximate. "
            "The paper's tests (Steiger, DeLong) treat one patient's cases as independent."
        )
        yield Table(
            "tests",
            "Tests between methods",
            [*header, "verdict", CORRECTED],
            rows,
            note,
            len(rows) > 12,
        )
    if learning := metrics.get("learning"):
        rows = [[method, *entry] for method, own in learning.items() for entry in own.items()]
        yield Table("learning", "What learning did", ["method", "outcome", "folds"], rows)
