"""`pcle compare`, and the ranking that ends a sweep."""

import json
import logging
from argparse import Namespace
from pathlib import Path

from pcle_torch.cli.terminal import say, show_table
from pcle_torch.errors import InputError
from pcle_torch.evaluation.ranking.mismatch import other_cases
from pcle_torch.evaluation.ranking.ranking import Comparison, compare, rank
from pcle_torch.evaluation.ranking.runs import StoredRun
from pcle_torch.report.study.ranking import ranking_table, write_ranking

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    comparison = compare(arguments.runs, arguments.measure, arguments.method)
    page = write_ranking(comparison, arguments.output)
    if arguments.json:
        print(json.dumps(comparison.as_json(), indent=2, allow_nan=False))
    else:
        _show(comparison, page)


def rank_sweep(jobs: dict[str, Path], folder: Path) -> None:
    """A sweep may vary the cohort or the seed, so jobs that cannot be compared are no mistake."""
    try:
        runs = [StoredRun.read(name, job) for name, job in jobs.items()]
        if difference := next(filter(None, (other_cases(runs[0], x) for x in runs[1:])), None):
            raise InputError(difference)
        comparison = rank(runs)
    except InputError as error:
        say(f"The jobs are not ranked. {error}")
        return
    say()
    _show(comparison, write_ranking(comparison, folder))


def _show(comparison: Comparison, page: Path) -> None:
    for warning in comparison.warnings:
        log.warning(warning)
    if comparison.simulated:
        say("A ranking on simulated data. It says nothing about clinical accuracy.")
    table = ranking_table(comparison)
    say(table.note)
    show_table(table.header, table.rows)
    say(f"Ranking: {page}")
