"""`pcle add`."""

import logging
from argparse import Namespace

from pcle_torch.atlas.edits.adding import add_cases
from pcle_torch.cli.config import make_settings
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.jobs import show_skipped
from pcle_torch.cli.opening import make_importable
from pcle_torch.cli.terminal import say
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.copies import copied_recordings
from pcle_torch.pipeline.corpus.doubts import corpus_warnings

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    settings = make_settings([f"device={arguments.device}", *arguments.overrides])
    settings.deep.folder, settings.allow = arguments.model, arguments.allow
    make_importable(arguments.config_dir)
    for override in arguments.overrides:
        if not override.lstrip("+").startswith(("data.", "device", "cache", "memory_mb")):
            raise InputError(f"{override}: new cases are described with the atlas's own settings.")
    cohort = Cohort.read(arguments.cohort, settings.data)
    announce(settings.device)
    atlas, corpus = add_cases(arguments.atlas, cohort, settings)
    for warning in (*corpus_warnings(corpus), *copied_recordings(corpus)):
        log.warning(warning)
    show_skipped(corpus)
    kind = "simulated cases" if cohort.simulated else "cases"
    say(f"Added {len(corpus)} {kind}. The atlas now has {len(atlas)}; nothing was refitted.")
