"""The reliability plot: whether the SVM is right as often as its probabilities say."""

from collections.abc import Iterator

from pcle_torch.report.exhibits import COLOURS, Metrics, Plot, Table, panels
from pcle_torch.report.wording import marked

MOST_PANELS = 8
_COLUMNS = ("low", "high", "count", "probability", "accuracy")


def trust_exhibits(metrics: Metrics) -> Iterator[Table | Plot]:
    curves = metrics["reliability"]
    if not curves:
        return
    shown = list(curves)[:MOST_PANELS]
    note = (
        "Held-out calls, grouped by the probability that the SVM gave them. Below the diagonal it "
        "is too sure. Each point has its number of calls; one with few says little."
    )
    if metrics["protocol"]["repeats"] > 1:
        note += " The counts are summed over repeats."
    if len(curves) > len(shown):
        note += " The table has the other methods."
    plot = Plot("reliability", "Reliability of the SVM's probabilities", note)
    with panels(plot, len(shown), metrics["simulated"], size=(2.6, 2.5)) as axes:
        for own, method in zip(axes, shown, strict=True):
            x, y, counts = (
                [each[key] for each in curves[method]]
                for key in ("probability", "accuracy", "count")
            )
            own.plot([0, 1], [0, 1], ":", color="grey", label="exact probabilities")
            own.plot(x, y, "o-", color=COLOURS[0], markersize=3.5, label="held-out calls")
            for place, count in zip(zip(x, y, strict=True), counts, strict=True):
                own.annotate(str(count), place, (0, 4), textcoords="offset points", ha="center")
            error, floor = (
                metrics[key][method]["svm_calibration_error"] for key in ("methods", "chance")
            )
            own.set(
                title=f"{marked(method)}\nerror {error:.3f}; by chance {floor:.3f}",
                xlabel="probability of the called class",
                ylabel="share called rightly",
                xlim=(1 / len(metrics["classes"]) - 0.03, 1.03),
                ylim=(-0.03, 1.1),
            )
    yield plot
    rows = [[m, *(each[key] for key in _COLUMNS)] for m, own in curves.items() for each in own]
    header = ["method", "from", "to", "calls", "mean probability", "share right"]
    yield Table("reliability", "Calls by their probability", header, rows, folded=True)
