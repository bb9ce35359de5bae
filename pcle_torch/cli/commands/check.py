"""`pcle check`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pcle_torch.atlas.fitting import admit
from pcle_torch.cli.config import make_settings
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.cohort import Cohort, inspect_cohort, match_label
from pcle_torch.cohort.records import tally
from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.copies import copied_recordings
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.doubts import corpus_warnings
from pcle_torch.pipeline.corpus.faults import cohort_faults
from pcle_torch.pipeline.corpus.looks import look_at_fields
from pcle_torch.pipeline.methods import search_method
from pcle_torch.pipeline.stages import STAGES, lacking, lone_classes
from pcle_torch.pipeline.steps.own import resolve_own
from pcle_torch.report.fields import write_contact_sheet
from pcle_torch.settings import Settings

EXAMPLES = 5


def run(arguments: Namespace) -> None:
    settings = make_settings(arguments.overrides, arguments.config_dir)
    data = settings.data
    cohort, in_tables = inspect_cohort(arguments.cohort, data)
    problems = [*map(str, in_tables), *cohort_faults(cohort)]
    warnings = [*cohort.warnings, *lone_classes(cohort)]
    if cohort.cases:
        _describe(cohort, settings)
        with _noting(problems):
            resolve_own(settings, cohort)
            search_method(settings, cohort)
        with _noting(problems):
            if data.positive:
                match_label(data.positive, cohort.classes)
    corpus = None
    if not (problems or arguments.quick):
        with _noting(problems):
            corpus = _rehearse(cohort, settings, problems, warnings)
    if arguments.html:
        write_contact_sheet(arguments.html, look_at_fields(cohort, corpus), cohort.simulated)
    for title, lines in (("Warnings", warnings), ("Problems", problems)):
        if lines:
            say("\n".join([f"{title}:", *(f"- {line}" for line in lines)]))
    if problems:
        count = f"{cohort.table} has {len(problems):,} problems; all are listed on standard output."
        raise InputError(f"{count} {problems[0]}" if problems[1:] else problems[0])
    quick = " The recordings were only opened: without --quick they are read as in training."
    say(f"No problems found.{quick if arguments.quick else ''}")


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def _rehearse(
    cohort: Cohort, settings: Settings, problems: list[str], warnings: list[str]
) -> Corpus:
    """Start a training that skips what it cannot use, so that all of that can be listed."""
    skips, settings.data.skip_bad = settings.data.skip_bad, True
    corpus = admit(cohort, settings)[1].corpus
    problems += copied_recordings(corpus)
    if not skips:
        problems += [each.reason for each in corpus.skipped]
        corpus.skipped = []
    warnings += corpus_warnings(corpus)
    return corpus


def _describe(cohort: Cohort, settings: Settings) -> None:
    cases = cohort.cases
    kind = "simulated cases" if cohort.simulated else "cases"
    say(
        f"{cohort.table}: {len(cases):,} {kind}, {tally(cases)['patients']:,} "
        f"patients, {len(cohort.ratings):,} ratings, "
        f"{sum(bool(case.histology) for case in cases):,} cases with histology\n"
    )
    counts = Counter(case.label for case in cases)
    patients = Counter(
        label for label, who in {(case.label, case.patient) for case in cases} if who
    )
    show_table(
        ["class", "cases", "patients"],
        ([x or "(no label)", counts[x], patients[x]] for x in (*cohort.classes, None) if counts[x]),
    )
    say()
    if cohort.concepts:
        tallies = {n: Counter(case.concepts.get(n) for case in cases) for n in cohort.concepts}
        show_table(
            ["concept", "present", "absent", "unknown"],
            ([name, tally[True], tally[False], tally[None]] for name, tally in tallies.items()),
        )
        say()
    if settings.data.patient_pattern:
        spread = cases[:: max(1, len(cases) // EXAMPLES)][:EXAMPLES]
        files = [(case.recordings[0].path, case.patient) for case in spread]
        show_table(["file", "patient by the pattern"], ([f and f.name, p] for f, p in files))
        say()
    needs = {stage: lacking(stage, cohort, settings) for stage in STAGES}
    show_table(
        ["stage", "can run"], ([s, f"no: needs {n}" if n else "yes"] for s, n in needs.items())
    )
    say()
