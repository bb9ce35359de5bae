"""`pcle simulate`, and the cohort that commands use when none is named."""

import logging
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

from filelock import FileLock

from pcle_torch.cli.terminal import say
from pcle_torch.errors import InputError
from pcle_torch.io.files import naming
from pcle_torch.pipeline.corpus.cache import cache_folder
from pcle_torch.settings import Settings
from pcle_torch.simulate.cohort import VERSION, write_cohort

log = logging.getLogger(__name__)

DEMO: dict[str, Any] = {"shear": 0.9, "deformation": 0.008, "partial_queries": 1}
"""How the commands' cohort differs from the plainest one."""
FLAGS = ("patients", "seed", "field", "lesion_share", "border", *DEMO)


def run(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder.")
    given = {name: value for name in FLAGS if (value := getattr(arguments, name)) is not None}
    with naming(folder):
        write_cohort(folder, **DEMO | given)
    say(f"Simulated cohort: {folder}\nSimulated recordings to query with: {folder / 'queries'}")
    say(f"When each video shows a lesion: {folder / 'lesions.csv'}")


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
            with naming(folder):
                write_cohort(draft, **DEMO)
            draft.rename(folder)
    return folder
