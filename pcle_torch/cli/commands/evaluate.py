"""`pcle evaluate`."""

from argparse import Namespace
from pathlib import Path

from pcle_torch.cli.jobs import Row, run_jobs, show_skipped
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.evaluation.protocol import evaluate
from pcle_torch.report.evaluation import write_report
from pcle_torch.report.wording import headline, number, span
from pcle_torch.settings import Settings
from pcle_torch.team.cluster import leads


def run(arguments: Namespace) -> None:
    run_jobs(arguments, _evaluate)


def _evaluate(cohort: Cohort, settings: Settings, output: Path) -> list[Row]:
    evaluation = evaluate(cohort, settings)
    if not leads():
        return []
    report = write_report(evaluation, output)
    if evaluation.simulated:
        say("Results on simulated data. They say nothing about clinical accuracy.")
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
    show_skipped(evaluation.corpus)
    say(f"Report: {report}")
    return [{"method": name, **values} for name, values in evaluation.metrics["methods"].items()]
