"""A comparison of runs: its table, its chart and its page."""

import os
from pathlib import Path
from typing import Any

from pcle_torch.evaluation.ranking.ranking import LOWER_IS_BETTER, Comparison
from pcle_torch.evaluation.statistics.paired import Verdict
from pcle_torch.io.files import write_csv, write_json, write_text
from pcle_torch.report.comparisons import CORRECTED, HOW_TESTED
from pcle_torch.report.exhibits import COLOURS, Plot, Table, panels
from pcle_torch.report.pages import write_page
from pcle_torch.report.study.forest import MOST_LETTERS, forest
from pcle_torch.report.wording import CONTROL, CONTROLS, cell, marked, number, span, title

FILES = ("ranking.html", "ranking.svg", "ranking.csv", "ranking.json")
WORSE, UNCLEAR, UNTESTED = "worse than the first", "no clear difference", "not tested"
BETTER = "better than the first"  # only a control can be
_COLOURS = {"": "black", UNCLEAR: COLOURS[0], WORSE: COLOURS[1], BETTER: COLOURS[2]}
_COLOURS[UNTESTED] = "grey"


def write_ranking(comparison: Comparison, folder: str | os.PathLike[str]) -> Path:
    """Write ranking.html, .svg, .csv and .json into a folder, and return the page's path."""
    page, svg, table, whole = (Path(folder, name) for name in FILES)
    plot, mark = _chart(comparison), ["simulated"] * comparison.simulated
    header = ["rank", "run", "method", "measure", "value", "low", "high"]
    header += ["first_minus_this", "difference_low", "difference_high"]
    header += ["p", "p_adjusted", "verdict", "control"]
    rows = [
        [
            *(x.rank, x.run, x.method, comparison.measure, x.value, *(x.interval or (None, None))),
            *(test.difference, *(test.interval or (None, None)), test.p, test.p_adjusted),
            *(x.reason or _verdict(test, comparison), int(x.control), *mark),
        ]
        for x, test in zip(comparison.ranking, _against_first(comparison), strict=True)
    ]
    write_csv(table, header + ["data"] * len(mark), rows)
    write_json(whole, comparison.as_json())
    write_text(svg, plot.svg)
    return write_page(
        page,
        "ranking.html",
        simulated=comparison.simulated,
        warnings=comparison.warnings,
        plot=plot,
        ranking=ranking_table(comparison),
        tests=_tests(comparison),
    )


def ranking_table(comparison: Comparison) -> Table:
    header = ["rank", "run", "method", "value", "95% interval"]
    header += ["first − this", CORRECTED, "verdict"]
    rows: list[list[Any]] = [
        [
            *(x.rank or "", x.run, marked(x.method), number(x.value), span(x.interval)),
            number(test.difference, ""),
            "" if test.p_adjusted is None else cell(test.p_adjusted),
            x.reason or _verdict(test, comparison),
        ]
        for x, test in zip(comparison.ranking, _against_first(comparison), strict=True)
    ]
    lower = " (lower is better)" * (comparison.measure in LOWER_IS_BETTER)
    note = (
        f"Ranked by {comparison.measure}{lower}, on {comparison.cases:,} held-out cases from "
        f"{comparison.patients:,} patients. Each is tested against the first, patient by patient, "
        "and p is corrected for all pairs. The first was picked on these patients, so its figure "
        "is optimistic."
    )
    if any(entry.control for entry in comparison.ranking):
        note += f" {CONTROLS}"
    return Table("ranking", "Ranking", header, rows, note)


def _against_first(comparison: Comparison) -> list[Verdict]:
    return [comparison.tests.get((0, n), Verdict()) for n in range(len(comparison.ranking))]


def _kind(test: Verdict, comparison: Comparison) -> str:
    if test.p is None:
        return UNTESTED if test.reason else ""
    if not test.significant:
        return UNCLEAR
    is_lower = (test.difference or 0) > 0
    return BETTER if is_lower == (comparison.measure in LOWER_IS_BETTER) else WORSE


def _verdict(test: Verdict, comparison: Comparison) -> str:
    return f"{UNTESTED}. {test.reason}" if test.reason else _kind(test, comparison)


def _names(comparison: Comparison) -> list[str]:
    """Each entry's run and method, without either that all have in common."""
    runs, methods = zip(*((x.run, x.method) for x in comparison.ranking), strict=True)
    parts = [own for own in (runs, methods) if len(set(own)) > 1] or [runs]
    names = zip(comparison.ranking, zip(*parts, strict=True), strict=True)
    return [", ".join(name) + CONTROL * entry.control for entry, name in names]


def _tests(comparison: Comparison) -> Table:
    names = _names(comparison)
    rows = [
        [
            *(names[a], names[b], x.difference, *(x.interval or (None, None)), x.p, x.p_adjusted),
            x.reason or ("differ" if x.significant else UNCLEAR),
        ]
        for (a, b), x in comparison.tests.items()
    ]
    header = ["a", "b", "a − b", "low", "high", "p by patient", CORRECTED, "verdict"]
    return Table("tests", "Every pair", header, rows, HOW_TESTED, len(rows) > 15)


def _chart(comparison: Comparison) -> Plot:
    plot, names = Plot("ranking", "The runs in order, with 95% intervals"), _names(comparison)
    kinds = [_kind(test, comparison) for test in _against_first(comparison)]
    size = 5.2 + 0.06 * min(MOST_LETTERS, max(map(len, names))), 0.6 + 0.26 * len(names)
    with panels(plot, 1, comparison.simulated, size=size) as (axes,):
        points = [(x.value, x.interval) for x in comparison.ranking]
        forest(axes, names, points, [_COLOURS[kind] for kind in kinds])
        for kind in filter(None, dict.fromkeys(kinds)):
            axes.plot([], [], "o-", color=_COLOURS[kind], markersize=4.5, label=kind)
        if (chance := comparison.ranking[0].chance) is not None:
            axes.axvline(chance, color="grey", linestyle=":", label="chance")
        axes.set_xlabel(f"{title(comparison.measure)}, with its 95% interval")
    return plot
