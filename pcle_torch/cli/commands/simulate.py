"""`pcle simulate`, and the cohort that commands use when none is named."""

import logging
import shutil
from argparse import Namespace
from pathlib import Path

from filelock import FileLock

from pcle_torch.cli.terminal import say
from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.cache import cache_folder
from pcle_torch.settings import Settings
from pcle_torch.simulate.cohort import VERSION, write_cohort

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder.")
    write_cohort(folder)
    say(f"Simulated cohort: {folder}\nSimulated recordings to query with: {folder / 'queries'}")


def default_cohort(settings: Settings, output: Path) -> Path:
    """The simulated cohort, written once into the cache (with no cache, into the output)."""
    parent = cache_folder(settings.cache) if settings.cache else output
    folder = parent / f"simulated-{VERSION}"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / ".simulated.lock"):
        if not folder.exists():
            log.info("No data.cohort was given; writing the simulated cohort to %s", folder)
            draft = parent / ".simulated.part"
            shutil.rmtree(draft, ignore_errors=True)  # a killed run's
            write_cohort(draft)
            draft.rename(folder)
    return folder
