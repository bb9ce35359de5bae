"""An evaluation in the lines of one terminal screen. The files have the rest."""

from collections.abc import Sequence
from textwrap import wrap

from pcle_torch.report.exhibits import Metrics
from pcle_torch.report.opening.standing import Standing, count
from pcle_torch.report.wording import CONTROLS, marked, number, span

COLUMNS, LINES = 80, 24
LONGEST_NAME = 36
FEWEST_METHODS, MOST_PARTS = 3, 6
HEADINGS = {
    "accuracy": "accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "auc": "AUC",
    "brier": "Brier score",
    "spearman": "Spearman",
    "concept_auc": "concept AUC",
}


def screen(standing: Standing, notes: Sequence[str] = ()) -> list[str]:
    """The notes and the result, then as many methods as there is room for, and the best's parts."""
    before = [line for text in (*notes, " ".join(standing.sentences())) for line in _wrapped(text)]
    if standing.measure is None:
        return before
    after = [*_parts(standing), *_poolings(standing)]
    room = max(FEWEST_METHODS, LINES - len(before) - len(after) - 3)
    return [*before, "", *_methods(standing, room), *after]


def _wrapped(text: str) -> list[str]:
    return wrap(text, COLUMNS, break_on_hyphens=False)


def _heading(measure: str) -> str:
    return HEADINGS[measure.removeprefix("svm_").removeprefix("knn_")]


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The rows, lined up. Columns that do not fit, or that have no figure, are left out."""
    names = [" ".join(row[0].split()) for row in rows]
    half = LONGEST_NAME // 2
    names = [f"{x[: half - 1]}…{x[-half:]}" if len(x) > LONGEST_NAME else x for x in names]
    lines = [name.ljust(max(map(len, names))) for name in names]
    for column in list(zip(*rows, strict=True))[1:]:
        width = 2 + max(map(len, column))
        if any(column[1:]) and len(lines[0]) + width <= COLUMNS:
            lines = [line + cell.rjust(width) for line, cell in zip(lines, column, strict=True)]
    return [line.rstrip() for line in lines]


def _methods(standing: Standing, room: int) -> list[str]:
    metrics, measure, shown = standing.metrics, standing.measure or "", standing.order[:room]
    further = [f"{standing.classifier}_auc"] if standing.classifier else []
    further += [name for name in ("spearman", "concept_auc") if name != measure]
    rows = [["method", _heading(measure), "95% interval", "missed", *map(_heading, further)]]
    for method in shown:
        own, tally = metrics["methods"][method], standing.tally(method)
        rows.append(
            [
                *(marked(method), number(own.get(measure))),
                span(metrics["intervals"][method].get(measure)),
                f"{count(tally.missed)}/{tally.lesions}" if tally and tally.lesions else "",
                *(number(own.get(name), "") for name in further),
            ]
        )
    lines = _columns(rows)
    if left := standing.order[room:]:
        lines.append(f"The report has {len(left)} more.")
    return lines + [CONTROLS] * any(method in metrics["controls"] for method in shown)


def _parts(standing: Standing) -> list[str]:
    """The first method at the other levels, and in each subgroup."""
    metrics, method, measure = standing.metrics, standing.first, standing.measure or ""
    levels = {name: own for name, own in metrics["levels"].items() if "methods" in own}
    lesions = levels.pop("lesion", {}).get("count")
    parts: list[tuple[str, int, Metrics]] = [
        (f"by {name}", own["count"], own) for name, own in levels.items() if own["count"] != lesions
    ]
    for column, groups in metrics["subgroups"].items():
        for value, own in groups.items():
            size = own["levels"]["lesion"].get("count", own["cohort"]["cases"])
            parts.append((f"{column} {value}", size, own))
    if not parts:
        return []
    further = [f"{standing.classifier}_{name}" for name in ("sensitivity", "specificity")]
    further = further if standing.classifier else []
    rows = [[marked(method), "count", _heading(measure), "95% interval", *map(_heading, further)]]
    for name, size, part in parts[:MOST_PARTS]:
        own, intervals = (part[key].get(method, {}) for key in ("methods", "intervals"))
        cells = number(own.get(measure)), span(intervals.get(measure))
        rows.append([name, f"{size:,}", *cells, *(number(own.get(x), "") for x in further)])
    left = parts[MOST_PARTS:]
    return ["", *_columns(rows), *[f"The report has {len(left)} more."] * bool(left)]


def _poolings(standing: Standing) -> list[str]:
    metrics = standing.metrics
    if not (tests := [x for x in metrics["poolings"] if x["method"] == standing.first]):
        return []
    chosen = "max" if metrics["settings"]["classifier"]["pooling"] == "max" else "mean"
    clear = ", ".join(_heading(test["measure"]) for test in tests if test["significant"])
    verdict = f"is clear for {clear}" if clear else "is not clear in any figure"
    if all(test["significant"] is None for test in tests):
        verdict = "could not be tested"
    rows = [[standing.first, *(_heading(test["measure"]) for test in tests)]]
    rows += [[f"{x} pooling", *(number(test[x], "") for test in tests)] for x in ("mean", "max")]
    note = f"classifier.pooling={chosen} is used above; max − mean {verdict}."
    return ["", *_wrapped(note), *_columns(rows)]
