"""`pcle train`."""

from argparse import Namespace
from pathlib import Path

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.edits.replacing import foresee_loss, refuse_loss
from pcle_torch.atlas.store import MANIFEST, check_target
from pcle_torch.cli.jobs import Row, Work, run_jobs, show_skipped
from pcle_torch.cli.results import Kind
from pcle_torch.cli.terminal import say
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.cohort.records import tally
from pcle_torch.errors import InputError
from pcle_torch.io.files import write_csv
from pcle_torch.pipeline.intake import ACCOUNT_HEADER, account
from pcle_torch.report.query import write_words_page
from pcle_torch.settings import Settings

RESULTS = Kind("train", (f"atlas/{MANIFEST}",), ("recordings.csv",), optional=("words.html",))


def run(arguments: Namespace) -> None:
    run_jobs(arguments, Work(RESULTS, _fit, _write))


def _fit(cohort: Cohort, settings: Settings) -> Atlas:
    if settings.atlas:
        raise InputError("atlas= is a key of `pcle evaluate`. Training writes to output=DIR.")
    if settings.pseudonyms:
        raise InputError("pseudonyms= is a key of `pcle evaluate`. For an atlas, use `pcle share`.")
    target = Path(str(settings.output), "atlas")
    check_target(target)
    foresee_loss(target, cohort)
    atlas = Atlas.fit(cohort, settings)
    refuse_loss(target, atlas.index.holdings)
    return atlas


def _write(atlas: Atlas, output: Path) -> list[Row]:
    path = atlas.save(output / "atlas")
    assert atlas.corpus is not None
    write_csv(output / "recordings.csv", ACCOUNT_HEADER, account(atlas.corpus))
    show_skipped(atlas.corpus)
    kind = "simulated cases" if atlas.simulated else "cases"
    if 0 < (labelled := tally(atlas.index.cases)["labelled_cases"]) < len(atlas):
        kind += f", {labelled} of them labelled (`pcle suggest` lists those to label next)"
    say(f"Stages: {', '.join(atlas.settings.stages)}. Searches with {atlas.method.name}.")
    say(f"Atlas of {len(atlas)} {kind}: {path}")
    if point := atlas.operating_point:
        say(f"{point.rule()} {point.evidence()}")
    if page := write_words_page(output / "words.html", atlas):
        say(f"Its words: {page}")
    return [{"atlas": str(path)}]
