"""All methods in one chart, and what each name stands for."""

from collections.abc import Iterator

from pcle_torch.pipeline.method import is_control
from pcle_torch.report.exhibits import COLOURS, Plot, Table, panels
from pcle_torch.report.opening.standing import Standing
from pcle_torch.report.study.forest import MOST_LETTERS, forest
from pcle_torch.report.wording import CONTROLS, marked, title

TERMS = (
    "A method turns a case into numbers, its signature. Most sort small patches of tissue into "
    "kinds, called words, and count them. The neighbour vote calls a case as its most similar "
    "training cases are labelled, and the SVM is a classifier that is trained on the signatures."
)


def method_exhibits(standing: Standing) -> Iterator[Table | Plot]:
    if standing.measure:
        yield _chart(standing)
    rows = [[method, standing.metrics["descriptions"].get(method, "")] for method in standing.order]
    yield Table("method-names", "What the names mean", ["method", "what it is"], rows, TERMS)


def _chart(standing: Standing) -> Plot:
    metrics, order = standing.metrics, standing.order
    wanted = [standing.measure, *(f"{standing.classifier}_{x}" for x in ("sensitivity", "auc"))]
    measures = [
        measure
        for measure in dict.fromkeys([*wanted, "spearman", "concept_auc"])
        if measure and any(own.get(measure) is not None for own in metrics["methods"].values())
    ][:4]
    note = (
        "The best is on top. A dot is the figure on held-out patients, and its line is the 95% "
        "interval. A line that crosses the dotted one cannot be told from chance."
    )
    if any(measure.endswith("sensitivity") for measure in measures):
        note += f" Sensitivity is the share of {metrics['positive']} lesions that were found."
    if metrics["controls"]:
        note += f" {CONTROLS} It still learns from the true labels, so it can score well."
    plot, names = Plot("overview", "Every method, with its interval", note), [*map(marked, order)]
    colours = ["grey" if is_control(method) else "black" for method in order]
    width = 2.1 + 0.065 * min(MOST_LETTERS, max(map(len, names))) / len(measures)
    size = width + (len(measures) == 1), 0.5 + 0.24 * len(order)
    with panels(plot, len(measures), metrics["simulated"], size=size) as axes:
        for own, measure in zip(axes, measures, strict=True):
            values, intervals, chances = (
                [metrics[key][method].get(measure) for method in order]
                for key in ("methods", "intervals", "chance")
            )
            forest(own, names, list(zip(values, intervals, strict=True)), colours)
            if (chance := next((x for x in chances if x is not None), None)) is not None:
                own.axvline(chance, color=COLOURS[0], linestyle=":", label="chance")
            own.tick_params(labelleft=own is axes[0])
            own.set(title=title(measure), xlim=(-1 if measure == "spearman" else 0, 1))
    return plot
