"""The tables and figures of André et al. 2012, from an evaluation's metrics."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pcle_torch.evaluation.concepts import ALL_PAIRS
from pcle_torch.evaluation.correlation import CORRELATIONS
from pcle_torch.report.exhibits import Metrics, Plot, Table, line_style, panels
from pcle_torch.report.wording import marked, title

LEVELS = {"very_similar": "Rated very similar (+2)", "similar": "Rated similar (+1 or +2)"}
SCORES = {
    "-2": ("very dissimilar", "#b2182b"),
    "-1": ("rather dissimilar", "#ef8a62"),
    "1": ("rather similar", "#67a9cf"),
    "2": ("very similar", "#2166ac"),
}
DETECTORS = {
    "semantic": "Fisher weights",
    "semantic_linear_svm": "linear SVM",
    "semantic_rbf_svm": "RBF SVM",
}
AUCS = ("concept_auc", ALL_PAIRS)
MOST_PANELS = 32
SIGMAS = {"patients": "σ by patient", "folds": "σ over folds", "paper": "the paper's σ"}
SIGMA = "σ is a correlation's standard deviation when the patients are resampled."
RECALL = "The share of such ratings in which one case is among the other's n nearest."


def rating_exhibits(metrics: Metrics) -> Iterator[Table | Plot]:
    if "sparse_recall" not in metrics:
        return
    note = "Medians over folds, on pairs of held-out cases. " + SIGMA
    if any(method.endswith("_printed") for method in metrics["methods"]):
        note += (
            " Methods that end in _printed use the loss of André et al. as printed (γ 10, λ 0, "
            "T 1, plain accuracy), and learn whether or not that helps. The other learned "
            "distances are used only where held-out training patients show a clear gain."
        )
    heading = "Correlation of similarity with the ratings"
    yield _correlations(Table("correlations", heading, [], [], note), metrics)
    yield Table(
        "correlation-sigmas",
        "Three standard deviations of each correlation",
        ["method", "correlation", "value", *SIGMAS.values()],
        [
            [method, title(name), metrics["methods"][method][name], *map(sigmas.get, SIGMAS)]
            for method, own in metrics["sigma"].items()
            for name, sigmas in own.items()
        ],
        "The last column divides the spread of the n folds by √(n − 1), as André et al. do. Folds "
        "overlap, so it shrinks with more repeats and overstates the precision.",
        folded=True,
    )
    recall = metrics["sparse_recall"] or {}
    yield from _recall(Plot("sparse-recall", "Sparse recall", RECALL), recall, recall, metrics)
    note = "These pairs were drawn from one method's neighbours, which favours that method."
    apart = Plot("sparse-recall-nearest", "Sparse recall on pairs drawn as neighbours", note)
    yield from _recall(apart, recall.get("apart") or {}, recall, metrics)
    plot = Plot("distance-histograms", "Distances by score", "Medians over folds.")
    yield from _histograms(plot, metrics)
    yield from _bhattacharyya("bhattacharyya", metrics)


def whole_exhibits(metrics: Metrics) -> Iterator[Table | Plot]:
    """The results on all ratings, of the distances that use none."""
    whole = metrics.get("whole_database", {}) | {"simulated": metrics["simulated"]}
    if not whole.get("methods"):
        return
    note = (
        f"All {whole['ratings']:,} ratings, for the methods that use none. Nothing is held out: "
        f"words and concept weights are fitted on all {whole['cases']:,} cases. That flatters "
        f"the semantic methods, which have seen these cases' annotations. {SIGMA}"
    )
    heading = "Correlation with all ratings"
    yield _correlations(Table("whole-correlations", heading, [], [], note), whole)
    plot, recall = Plot("whole-sparse-recall", "Sparse recall", RECALL), whole["sparse_recall"]
    yield from _recall(plot, recall, recall, whole)
    yield from _histograms(Plot("whole-distance-histograms", "Distances by score"), whole)
    yield from _bhattacharyya("whole-bhattacharyya", whole)


def _correlations(table: Table, metrics: Metrics) -> Table:
    """The table with the correlations, and then their σ."""
    names = list(map(title, CORRELATIONS))
    rows = [
        [
            *(method, *map(own.get, CORRELATIONS)),
            *(metrics["sigma"][method][name]["patients"] for name in CORRELATIONS),
        ]
        for method, own in metrics["methods"].items()
    ]
    return replace(table, header=["method", *names, *(f"σ of {x}" for x in names)], rows=rows)


def _bhattacharyya(name: str, metrics: Metrics) -> Iterator[Table]:
    if gaps := {m: own for m, own in (metrics.get("bhattacharyya") or {}).items() if own}:
        pairs = [f"{a}/{b}" for a in SCORES for b in SCORES if int(a) < int(b)]
        yield Table(
            name,
            "Bhattacharyya distances between the scores' histograms",
            ["method", *(pair.replace("/", " and ").replace("-", "−") for pair in pairs)],
            [[m, *map(own.get, pairs)] for m, own in gaps.items() if m in metrics["methods"]],
            "Larger is better. Undefined where a score is missing, or two histograms do not meet.",
        )


def _recall(plot: Plot, curves: Metrics, recall: Metrics, metrics: Metrics) -> Iterator[Plot]:
    levels = [level for level in LEVELS if (curves.get("chance") or {}).get(level)]
    if not levels:
        return
    with panels(plot, len(levels), metrics["simulated"], size=(4.2, 3)) as axes:
        for own, level in zip(axes, levels, strict=True):
            for number, (method, curve) in enumerate(curves["methods"].items()):
                own.plot(recall["n"], curve[level], label=marked(method), **line_style(number))
            own.plot(recall["n"], curves["chance"][level], ":", color="grey", label="chance")
            own.set(
                title=LEVELS[level], xlabel="neighbours, n", ylabel="sparse recall", ylim=(0, 1.01)
            )
    yield plot


def _histograms(plot: Plot, metrics: Metrics) -> Iterator[Plot]:
    known = metrics.get("histograms") or {}
    found = {m: known[m] for m in metrics["methods"] if (known.get(m) or {}).get("shares")}
    if not found:
        return
    with panels(plot, len(found), metrics["simulated"]) as axes:
        for own, (method, histogram) in zip(axes, found.items(), strict=True):
            for score, (label, colour) in SCORES.items():
                if shares := histogram["shares"].get(score):
                    low, high = histogram["range"]
                    edges = np.linspace(low, high, len(shares) + 1)
                    middles = [(a + b) / 2 for a, b in pairwise(edges)]
                    own.plot(middles, shares, color=colour, label=label)
                    own.fill_between(middles, shares, color=colour, alpha=0.15, linewidth=0)
            own.set(
                title=marked(method), xlabel="distance", ylabel="share of ratings", ylim=(0, None)
            )
    yield plot


def concept_exhibits(metrics: Metrics) -> Iterator[Table | Plot]:
    counts = metrics.get("concept_frequencies")
    if not counts:
        return
    yield Table(
        "concept-frequencies",
        "How often each concept is annotated",
        ["concept", "present", "absent", "unknown", "share present"],
        [
            [name, n["present"], n["absent"], n["unknown"], _share(n["present"], n["absent"])]
            for name, n in counts.items()
        ],
    )
    roc = metrics.get("roc") or {}
    curves = roc.get("methods") or {}
    shown = [method for method in DETECTORS if method in curves] or list(curves)
    if not shown:
        return
    headings = [DETECTORS.get(method, method) for method in shown]
    yield Table(
        "concept-auc",
        "AUC of each concept",
        ["concept", *headings, *(f"{heading}, all pairs" for heading in headings)],
        [
            [name, *(metrics["methods"][m].get(f"{x}:{name}") for x in AUCS for m in shown)]
            for name in counts
        ],
        "First the median over folds, as in the paper. Small folds often score exactly 1, and then "
        "so does their median. “All pairs” counts the pairs of cases of every fold together, and "
        "is the steadier figure. Neither pairs cases of different folds, whose estimates come from "
        "different models.",
    )
    names = [name for name in counts if any(curves[m].get(name) for m in shown)][:MOST_PANELS]
    if names:
        plot = Plot("concept-roc", "ROC curves of the concepts", "Medians over folds.")
        with panels(plot, len(names), metrics["simulated"]) as axes:
            for own, name in zip(axes, names, strict=True):
                own.plot([0, 1], [0, 1], ":", color="grey")
                for i, method in enumerate(shown):
                    if curve := curves[method].get(name):
                        points = [0, *roc["false_positive_rate"]], [0, *curve]
                        own.plot(
                            *points, label=DETECTORS.get(method, marked(method)), **line_style(i)
                        )
                own.set(
                    title=name.replace("_", " "), xlabel="1 − specificity", ylabel="sensitivity"
                )
        yield plot
    if cases := (metrics.get("hard_cases") or {}).get("cases"):
        yield Table(
            "hard-cases",
            "Cases whose annotations disagree most with their held-out estimates",
            ["case", "patient", "disagreement", "where"],
            [[c["id"], c["patient"], c["disagreement"], _disputed(c["concepts"])] for c in cases],
            "Look at these again: they are hard to read, or wrongly annotated.",
        )


def _share(present: int, absent: int) -> float | None:
    return present / (present + absent) if present + absent else None


def _disputed(concepts: list[Metrics]) -> str:
    return "; ".join(
        f"{c['name']} annotated {'present' if c['annotated'] else 'absent'}, "
        f"estimated {c['estimate']:.2f}"
        for c in concepts
    )
