"""`pcle check`."""

from argparse import Namespace
from collections import Counter

from pcle_torch.cli.config import make_settings
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.cohort import Cohort, inspect_cohort, match_label
from pcle_torch.errors import InputError
from pcle_torch.pipeline.catalogue import all_methods
from pcle_torch.pipeline.corpus.faults import cohort_faults
from pcle_torch.pipeline.stages import STAGES, lacking
from pcle_torch.pipeline.steps.own import resolve_features
from pcle_torch.settings import Settings

EXAMPLES = 5


def run(arguments: Namespace) -> None:
    settings = make_settings(arguments.overrides, arguments.config_dir)
    data = settings.data
    cohort, in_tables = inspect_cohort(arguments.cohort, data)
    problems = [*map(str, in_tables), *cohort_faults(cohort)]
    if cohort.cases:
        _describe(cohort, settings)
        try:
            resolve_features(settings, cohort)
            all_methods(settings)  # refuses features that bear a method's name
        except InputError as error:
            problems.append(str(error))
        try:
            if data.positive:
                match_label(data.positive, cohort.classes)
        except InputError as error:
            problems.append(str(error))
    for title, lines in (("Warnings", cohort.warnings), ("Problems", problems)):
        if lines:
            say("\n".join([f"{title}:", *(f"- {line}" for line in lines)]))
    if problems:
        count = f"{cohort.table} has {len(problems):,} problems; all are listed on standard output."
        raise InputError(f"{count} {problems[0]}" if problems[1:] else problems[0])
    say("No problems found. Videos were opened, not played to their end.")


def _describe(cohort: Cohort, settings: Settings) -> None:
    cases = cohort.cases
    kind = "simulated cases" if cohort.simulated else "cases"
    say(
        f"{cohort.table}: {len(cases):,} {kind}, {len({case.patient for case in cases}):,} "
        f"patients, {len(cohort.ratings):,} ratings, "
        f"{sum(bool(case.histology) for case in cases):,} cases with histology\n"
    )
    counts = Counter(case.label for case in cases)
    patients = Counter(label for label, _ in {(case.label, case.patient) for case in cases})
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
