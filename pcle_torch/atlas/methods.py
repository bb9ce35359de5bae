"""Stages and methods: what can be fitted and scored, and what data each needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pcle_torch.atlas.graph import Step
from pcle_torch.atlas.steps import Classifier, Joined, Words
from pcle_torch.atlas.views import sift_views
from pcle_torch.data.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance
from pcle_torch.settings import Settings, as_list

STAGES = ("words", "classifier")


@dataclass(frozen=True)
class Method:
    """The steps whose output is scored under one name."""

    name: str
    signature: Step
    distance: Distance
    stages: tuple[str, ...] = ("words",)

    @property
    def classifier(self) -> Step:
        return Classifier(self.signature, self.distance)


def _dense_sift(name: str, settings: Settings) -> Method:
    words = [Words(view, settings.words.count) for view in sift_views(settings)]
    return Method(name, Joined(words), "chi2")


METHODS: dict[str, Callable[[str, Settings], Method]] = {"dense_sift": _dense_sift}


def method_named(name: str, settings: Settings) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name](name, settings)


def lacking(stage: str, cohort: Cohort) -> str | None:
    """What a cohort lacks for a stage, or None if it can feed it."""
    if stage == "classifier" and not cohort.classes:
        return "a `label` column"
    if stage == "classifier" and len(cohort.classes) == 1:
        return f"at least two classes in the `label` column, which has only {cohort.classes[0]!r}"
    return None


def require(what: str, stages: Iterable[str], cohort: Cohort) -> None:
    for stage in stages:
        if need := lacking(stage, cohort):
            raise InputError(
                f"{cohort.table}: {what} needs {need}. Add the data, or leave it out "
                "(stages=[words] trains an atlas that only searches)."
            )


def chosen_stages(settings: Settings, cohort: Cohort) -> tuple[str, ...]:
    """The stages named in the settings, or else those that the cohort has data for."""
    if settings.stages is None:
        if cohort.classes:  # a single class is more likely a mistake than a wish for no classifier
            require("the classifier", ["classifier"], cohort)
        return tuple(stage for stage in STAGES if lacking(stage, cohort) is None)
    named = as_list(settings.stages)
    for stage in named:
        if stage not in STAGES:
            raise InputError(
                f"stages: there is no stage {stage!r}. Choose from {', '.join(STAGES)}."
            )
        require(f"the stage `{stage}`", [stage], cohort)
    return tuple(stage for stage in STAGES if stage == "words" or stage in named)


def checked_method(name: str, settings: Settings, cohort: Cohort) -> Method:
    """A method that the user named, provided that the cohort and the stages can feed it."""
    method = method_named(name, settings)
    require(f"the method `{name}`", method.stages, cohort)
    stages = chosen_stages(settings, cohort)
    if absent := [stage for stage in method.stages if stage not in stages]:
        raise InputError(f"The method `{name}` needs the stage `{absent[0]}`. Add it to `stages`.")
    return method


def search_method(settings: Settings, cohort: Cohort) -> Method:
    """The method that a trained atlas searches with."""
    return checked_method(settings.method or "dense_sift", settings, cohort)


def scored_methods(settings: Settings, cohort: Cohort) -> list[Method]:
    """The methods of an evaluation."""
    names = as_list(settings.methods or settings.method or "dense_sift")
    if names == ["all"]:
        stages = set(chosen_stages(settings, cohort))
        return [m for name in METHODS if set((m := method_named(name, settings)).stages) <= stages]
    return [checked_method(name, settings, cohort) for name in names]
