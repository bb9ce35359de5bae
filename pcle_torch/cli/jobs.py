"""What `train` and `evaluate` share: settings from the command line, the cohort, and sweeps."""

import logging
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pcle_torch.cli.commands.simulate import default_cohort
from pcle_torch.cli.config import as_yaml, make_jobs
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.terminal import say
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.io.files import write_csv
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.launch import joined
from pcle_torch.settings import Settings
from pcle_torch.team.cluster import leads

log = logging.getLogger(__name__)

Row = dict[str, Any]


@joined()
def run_jobs(arguments: Namespace, work: Callable[[Cohort, Settings, Path], list[Row]]) -> None:
    """Do the work once, or once for each job of a sweep, whose rows make one joint table."""
    jobs = make_jobs(arguments.overrides, sweep=arguments.multirun, config_dir=arguments.config_dir)
    tell = say if leads() else lambda text: None
    if arguments.cfg:
        tell("---\n".join(as_yaml(job.settings) for job in jobs))
        return
    root = Path(jobs[0].settings.output or Path("outputs", arguments.command)).expanduser()
    if root.exists() and not root.is_dir():
        raise InputError(f"output={root} is a file. Name a folder.")
    table: list[Row] = []
    for number, job in enumerate(jobs):
        settings, output = job.settings, root / str(number) if arguments.multirun else root
        if not number or settings.device != jobs[number - 1].settings.device:
            announce(settings.device)
        if arguments.multirun:
            tell(f"Job {number}: {' '.join(f'{key}={value}' for key, value in job.swept.items())}")
        cohort = Cohort.read(settings.data.cohort or default_cohort(settings, root), settings.data)
        output.mkdir(parents=True, exist_ok=True)  # an unwritable place fails before the long work
        settings.output = str(output)
        patients = len({case.patient for case in cohort.cases})
        kind = "simulated cases" if cohort.simulated else "cases"
        log.info("%d %s from %d patients", len(cohort), kind, patients)
        mark = {"data": "simulated"} if cohort.simulated else {}
        table += [
            {"job": number, **job.swept, **mark, **row} for row in work(cohort, settings, output)
        ]
        if arguments.multirun and leads():
            header = list(dict.fromkeys(key for row in table for key in row))
            write_csv(
                root / "sweep.csv", header, ([row.get(key) for key in header] for row in table)
            )
    if arguments.multirun:
        tell(f"All jobs: {root / 'sweep.csv'}")


def show_skipped(corpus: Corpus) -> None:
    for each in corpus.skipped:
        say(f"Skipped: {each.path}")
