"""The stages, and the data that each needs."""

from collections.abc import Iterable

from pcle_torch.cohort.cohort import Cohort, match_label
from pcle_torch.errors import InputError
from pcle_torch.settings import Settings
from pcle_torch.settings.rules import as_list

STAGES = ("words", "metric", "semantics", "embedding", "classifier")
HOLD_OUT = ("metric", "embedding", "classifier")
"""The stages that are tuned or calibrated on held-out patients."""


def lacking(stage: str, cohort: Cohort, settings: Settings) -> str | None:
    """What a cohort lacks for a stage, or None if it can feed it."""
    labels = None
    if not cohort.classes:
        labels = "a `label` column"
    elif len(cohort.classes) == 1:
        labels = f"at least two classes in the `label` column, which has only {cohort.classes[0]!r}"
    ratings = None if len(cohort.ratings) else "ratings.csv, with the columns `a`, `b` and `score`"
    either = ratings and labels and f"{ratings}, or {labels}"
    need = {
        "metric": {"auto": either, "ratings": ratings, "labels": labels}[settings.metric.target],
        "semantics": None if cohort.concepts else "a `concept:NAME` column",
        "embedding": labels,
        "classifier": labels,
        # Not stages, but what single methods need.
        "histology": None if has_histology(cohort) else "a `histology` column",
        "fine_labels": None
        if any(c.fine_labels for c in cohort.cases)
        else "a `fine_labels` column",
    }.get(stage)
    return need or (cohort.lacks_patients if stage in HOLD_OUT else None)


def has_histology(cohort: Cohort) -> bool:
    return any(case.histology for case in cohort.cases)


def require(what: str, stages: Iterable[str], cohort: Cohort, settings: Settings) -> None:
    for stage in stages:
        if need := lacking(stage, cohort, settings):
            raise InputError(
                f"{cohort.table}: {what} needs {need}. Add the data, or leave it out "
                "(stages=[words] trains an atlas that only searches)."
            )


def chosen_stages(settings: Settings, cohort: Cohort) -> tuple[str, ...]:
    """The stages named in the settings, or else those that the cohort has data for."""
    own = settings.classifier
    if own.pooling == "max" or own.operating_point is not None:
        match_label(settings.data.positive or "", cohort.classes)
        key = "pooling=max" if own.pooling == "max" else "operating_point"
        cohort.require_patients(f"classifier.{key}")
        if not {"classifier", "embedding"}.intersection(as_list(settings.stages or STAGES)):
            raise InputError(f"classifier.{key} needs the stage `classifier`. Add it to `stages`.")
    if settings.stages is None:
        # One class, or a few empty patients, are more likely a slip than a wish for no classifier.
        if cohort.classes and any(case.patient for case in cohort.cases):
            require("the classifier", ["classifier"], cohort, settings)
        return tuple(stage for stage in STAGES if lacking(stage, cohort, settings) is None)
    named = as_list(settings.stages)
    for stage in named:
        if stage not in STAGES:
            raise InputError(
                f"stages: there is no stage {stage!r}. Choose from {', '.join(STAGES)}."
            )
        require(f"the stage `{stage}`", [stage], cohort, settings)
    return tuple(stage for stage in STAGES if stage == "words" or stage in named)


def learns_metric(settings: Settings, cohort: Cohort) -> bool:
    """Whether the default method is a learned one. Labels alone teach it only when asked to."""
    asked = settings.stages is not None or settings.metric.target != "auto"
    if settings.stages is None and asked:
        require(f"metric.target={settings.metric.target}", ["metric"], cohort, settings)
    return "metric" in chosen_stages(settings, cohort) and (asked or len(cohort.ratings) > 0)


def learns_embedding(settings: Settings, cohort: Cohort) -> bool:
    """Whether MVMME runs unnamed. Without histology it does so only if its stage is named."""
    wanted = settings.stages is not None or (has_histology(cohort) and settings.method is None)
    return "embedding" in chosen_stages(settings, cohort) and wanted


def lone_classes(cohort: Cohort) -> list[str]:
    """A warning for each class that only one patient has."""
    patients: dict[str | None, set[str]] = {}
    for case in cohort.cases:
        patients.setdefault(case.label, set()).add(case.patient)
    return [
        f"{cohort.table}: the class {label!r} has only one patient ({min(patients[label])}), so "
        "that patient is learned in its place, and it cannot be tested. Check its spelling, add "
        "patients, or merge it with another class."
        for label in cohort.classes
        if len(patients[label]) == 1 and "" not in patients[label]
    ]
