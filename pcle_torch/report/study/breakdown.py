"""Tables and plots of the figures by level, and by the columns of `protocol.by`."""

from collections.abc import Iterator, Mapping
from typing import Any

from pcle_torch.report.exhibits import COLOURS, Metrics, Plot, Table, panels
from pcle_torch.report.opening.standing import Standing
from pcle_torch.report.study.forest import forest
from pcle_torch.report.wording import marked, number, span, title

MEASURES = ("accuracy", "sensitivity", "specificity", "ppv", "npv", "auc")
DRAWN = ("accuracy", "sensitivity", "specificity", "auc")
LONG = ["method", "measure", "value", "low", "high", "chance", "undefined because"]
MOST_ROWS = 24


def level_table(metrics: Metrics) -> Iterator[Table]:
    """The main figures at each level, unless the levels are all the same units."""
    levels = {name: own for name, own in metrics["levels"].items() if "methods" in own}
    if len({own["count"] for own in levels.values()}) > 1:
        note = (
            "A lesion is a case: the rows of one id. Each recording is also judged alone, against "
            "its lesion's label. "
        ) + metrics["levels"]["patient"].get(
            "reason", "A patient is ill if any lesion is, and is called ill if any is called so."
        )
        parts = {name: (own, own) for name, own in levels.items()}
        yield _summary("levels", "The main figures at each level", "level", parts, note, metrics)


def subgroup_tables(metrics: Metrics) -> Iterator[Table]:
    for place, (column, groups) in enumerate(metrics["subgroups"].items(), 1):
        parts = {value: (own["levels"]["lesion"], own) for value, own in groups.items()}
        note = (
            f"The held-out lesions by {column}. Small groups have wide intervals, "
            "and differences between groups are not tested."
        )
        yield _summary(f"subgroups-{place}", f"By {column}", column, parts, note, metrics)


def level_exhibits(metrics: Metrics) -> Iterator[Table]:
    yield from level_table(metrics)
    rows = [
        [name, own["count"], own["patients"], *row]
        for name, own in metrics["levels"].items()
        for row in _long(own)
    ]
    if rows:
        header = ["level", "count", "patients", *LONG]
        yield Table("levels-all", "Every figure at each level", header, rows, folded=True)


def subgroup_exhibits(metrics: Metrics) -> Iterator[Table | Plot]:
    for table, column in zip(subgroup_tables(metrics), metrics["subgroups"], strict=True):
        yield table
        yield from _plot(table.name, column, metrics)
    rows = []
    for column, groups in metrics["subgroups"].items():
        for value, group in groups.items():
            for name, level in group["levels"].items():
                start = [column, value, name, level.get("count", 0), level.get("patients", 0)]
                rows += [[*start, *row] for row in _long(group if name == "lesion" else level)]
    if rows:
        header = ["column", "group", "level", "count", "patients", *LONG]
        yield Table("subgroups-all", "Every figure of each subgroup", header, rows, folded=True)


def _long(part: Metrics) -> Iterator[list[Any]]:
    for method, own in part.get("methods", {}).items():
        for measure, value in own.items():
            yield [
                *(method, measure, value),
                *part["intervals"][method].get(measure, (None, None)),
                part["chance"][method].get(measure, ""),
                part["undefined"][method].get(measure, ""),
            ]


def _measures(metrics: Metrics, names: tuple[str, ...]) -> list[str]:
    """The SVM's, or else the vote's, or else those of ratings and concepts."""
    defined = {x for own in metrics["methods"].values() for x in own if own[x] is not None}
    classifier = "svm" if "svm_accuracy" in defined else "knn"
    named = [x for name in names if (x := f"{classifier}_{name}") in defined]
    return named or [x for x in ("spearman", "concept_auc", "unfamiliar_share") if x in defined]


def _summary(
    name: str,
    heading: str,
    column: str,
    parts: Mapping[str, tuple[Metrics, Metrics]],
    note: str,
    metrics: Metrics,
) -> Table:
    """A row for each method and part. A part is given as its counts and its figures."""
    measures, positive = _measures(metrics, MEASURES), metrics["positive"]
    header = ["method", column, "labelled", *([positive] if positive else []), "patients"]
    rows = []
    for method in metrics["methods"]:
        for part, (counts, figures) in parts.items():
            row = [method, part, counts.get("count", 0)]
            row += [counts.get("classes", {}).get(positive, 0)] if positive else []
            row.append(counts.get("patients", 0))
            for measure in measures:
                interval = span(figures["intervals"][method].get(measure))
                value = number(figures["methods"][method].get(measure))
                row.append(f"{value} ({interval})" if interval else value)
            rows.append(row)
    note += " In brackets are the 95% intervals."
    return Table(
        name, heading, header + list(map(title, measures)), rows, note, len(rows) > MOST_ROWS
    )


def _plot(name: str, column: str, metrics: Metrics) -> Iterator[Plot]:
    method, groups = Standing(metrics).first, metrics["subgroups"][column]
    if not (measures := _measures(metrics, DRAWN)):
        return
    note = f"The method {marked(method)}, with 95% intervals and each group's held-out cases."
    plot = Plot(name, f"Each {column} beside all cases", note)
    names = [*(f"{value} ({own['cohort']['cases']})" for value, own in groups.items()), "all"]
    parts, colours = [*groups.values(), metrics], [COLOURS[0]] * len(groups) + ["black"]
    size = 2.4, 0.4 + 0.24 * len(parts)
    with panels(plot, len(measures), metrics["simulated"], size=size) as axes:
        for own, measure in zip(axes, measures, strict=True):
            points = [
                (x["methods"][method].get(measure), x["intervals"][method].get(measure))
                for x in parts
            ]
            forest(own, names, points, colours)
            own.tick_params(labelleft=own is axes[0])
            own.set(title=title(measure), xlim=(-1 if measure == "spearman" else 0, 1))
    yield plot
