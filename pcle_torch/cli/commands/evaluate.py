"""`pcle evaluate`."""

from argparse import Namespace
from pathlib import Path

from pcle_torch.cli.commands.compare import rank_sweep
from pcle_torch.cli.jobs import Row, Work, run_jobs, show_skipped
from pcle_torch.cli.results import Kind
from pcle_torch.cli.terminal import say
from pcle_torch.cohort.records import census
from pcle_torch.evaluation.breakdown.predictions import AUC_PREDICTIONS
from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.evaluation.protocol import score
from pcle_torch.report.evaluation import write_report
from pcle_torch.report.exhibits import EXHIBITS
from pcle_torch.report.opening.screen import screen
from pcle_torch.report.opening.standing import Standing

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
    notes = evaluation.adjustments.sentences()
    if (cohort := evaluation.cohort).classes and any(case.label is None for case in cohort):
        notes.append(
            f"{census(cohort.cases)}. Figures about classes rest on the labelled cases alone."
        )
    if evaluation.simulated:
        notes.insert(0, "Results on simulated data. They say nothing about clinical accuracy.")
    say("\n".join(screen(Standing(evaluation.metrics), notes)))
    show_skipped(evaluation.corpus)
    say(f"Report: {report}")
    return [{"method": name, **values} for name, values in evaluation.metrics["methods"].items()]
