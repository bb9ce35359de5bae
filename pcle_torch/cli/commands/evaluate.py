"""`pcle evaluate`."""

from argparse import Namespace
from pathlib import Path

from pcle_torch.cli.commands.compare import rank_sweep
from pcle_torch.cli.jobs import Row, Work, run_jobs, show_skipped
from pcle_torch.cli.results import Kind
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.records import census
from pcle_torch.evaluation.breakdown.predictions import AUC_PREDICTIONS
from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.evaluation.protocol import score
from pcle_torch.report.comparisons import poolings
from pcle_torch.report.evaluation import write_report
from pcle_torch.report.exhibits import EXHIBITS
from pcle_torch.report.study.breakdown import level_table, subgroup_tables
from pcle_torch.report.wording import cell, headline, number, span

RESULTS = Kind(
    "evaluate",
    ("metrics.json", "predictions.csv", "folds.csv"),
    ("recordings.csv", "report.html", "tables", "figures", EXHIBITS),
    ("levels.csv", AUC_PREDICTIONS),
)


def run(arguments: Namespace) -> None:
    run_jobs(arguments, Work(RESULTS, score, _write, lambda job: job.protocol.columns, rank_sweep))


def _write(evaluation: Evaluation, output: Path) -> list[Row]:
    evaluation.save(output)
    report = write_report(evaluation, output)
    if evaluation.simulated:
        say("Results on simulated data. They say nothing about clinical accuracy.")
    if (cohort := evaluation.cohort).classes and any(case.label is None for case in cohort):
        say(f"{census(cohort.cases)}. Figures about classes rest on the labelled cases alone.")
    show_table(
        ["method", "measure", "value", "95% interval", "chance"],
        (
            [
                method,
                measure,
                number(figure.value),
                span(figure.interval),
                number(figure.chance, ""),
            ]
            for method, figures in evaluation.figures.items()
            for measure, figure in headline(figures).items()
        ),
    )
    if share := evaluation.metrics["prevalence"]:
        say(f"PPV and NPV hold at this prevalence: {share['cases']:.0%} of the cases.")
    metrics = evaluation.metrics
    for table in (*level_table(metrics), *subgroup_tables(metrics), *poolings(metrics)):
        say(f"\n{table.note}")
        show_table(table.header, (list(map(cell, row)) for row in table.rows))
    for sentence in evaluation.adjustments.sentences():
        say(sentence)
    show_skipped(evaluation.corpus)
    say(f"Report: {report}")
    return [{"method": name, **values} for name, values in evaluation.metrics["methods"].items()]
