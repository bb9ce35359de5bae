"""The ROC curve with the operating point, and accuracy when unsure cases are left to histology."""

from collections.abc import Iterator

from pcle_torch.report.exhibits import COLOURS, Metrics, Plot, Table, panels
from pcle_torch.report.trust import MOST_PANELS
from pcle_torch.report.wording import marked


def decision_exhibits(metrics: Metrics) -> Iterator[Table | Plot]:
    found, simulated = metrics["decisions"], metrics["simulated"]
    if curves := [method for method, own in found.items() if "roc" in own][:MOST_PANELS]:
        share = metrics["prevalence"]
        note = (
            "Each place on a curve is another threshold, and the dot is the one that the training "
            f"patients chose. The prevalence is {share['cases']:.0%} of the cases, and "
            f"{share['patients']:.0%} of the patients. PPV and NPV, the shares of positive and of "
            "negative calls that are right, hold only at that prevalence. The curve joins the "
            "folds, so its area can differ from the AUC."
        )
        plot = Plot("roc", "ROC curve of the SVM", note)
        with panels(plot, len(curves), simulated, size=(2.6, 2.5)) as axes:
            for own, method in zip(axes, curves, strict=True):
                own.plot([0, 1], [0, 1], ":", color="grey", label="chance")
                own.plot(*found[method]["roc"].values(), color=COLOURS[0], label="held-out cases")
                point = found[method]["point"].values()
                own.plot(*point, "o", color=COLOURS[1], label="operating point")
                own.set(
                    title=marked(method), xlabel="1 − specificity", ylabel="sensitivity", aspect=1
                )
        yield plot
    if chosen := {method: own for method, own in found.items() if "thresholds" in own}:
        goal = metrics["settings"]["classifier"]["operating_point"]
        header = [
            "method",
            "least threshold",
            "greatest",
            "folds that met it",
            "held-out NPV",
            "PPV",
        ]
        rows = [
            [
                *(method, min(own["thresholds"]), max(own["thresholds"])),
                f"{sum(own['met'])} of {len(own['met'])}",
                *(metrics["methods"][method].get(key) for key in ("svm_npv", "svm_ppv")),
            ]
            for method, own in chosen.items()
        ]
        note = f"Each threshold was chosen for {goal} on training patients alone."
        yield Table("operating-point", "The operating point", header, rows, note)
    if found:
        yield from _coverage(metrics)


def _coverage(metrics: Metrics) -> Iterator[Table | Plot]:
    curves = {method: own["coverage"] for method, own in metrics["decisions"].items()}
    shown = list(curves)[:MOST_PANELS]
    note = (
        "The SVM answers only its surest cases, and the others go to histology. The coverage is "
        "the share that it answers."
    )
    plot = Plot("coverage", "Accuracy against coverage", note)
    with panels(plot, len(shown), metrics["simulated"], size=(2.6, 2.3)) as axes:
        for own, method in zip(axes, shown, strict=True):
            for colour, key, name in zip(
                COLOURS, ("accuracy", "npv"), ("accuracy", "NPV"), strict=False
            ):
                if points := [
                    (x["coverage"], x[key]) for x in curves[method] if x[key] is not None
                ]:
                    own.plot(
                        *zip(*points, strict=True), "o-", color=colour, label=name, markersize=3
                    )
            own.set(title=marked(method), xlabel="coverage", ylabel="among the answered cases")
            own.set_ylim(min(0.7, own.get_ylim()[0]), 1.02)
    yield plot
    header = ["method", "coverage", "accuracy", "NPV", "share of all lesions missed"]
    rows = [[method, *each.values()] for method, own in curves.items() for each in own]
    yield Table("coverage", "Figures at each coverage", header, rows, folded=True)
