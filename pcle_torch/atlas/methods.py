"""Methods: the steps that are scored, or searched with, under each name."""

from dataclasses import dataclass

from pcle_torch.atlas.baselines import (
    Pooled,
    Standardised,
    haralick_view,
    hh_sift_view,
    texton_view,
)
from pcle_torch.atlas.graph import Step
from pcle_torch.atlas.metric import EndToEnd, LinearMetric, WordWeights
from pcle_torch.atlas.semantics import Concepts, ConceptSVMs, Fisher
from pcle_torch.atlas.stages import chosen_stages, learns_metric, require
from pcle_torch.atlas.steps import Classifier, Joined, Words
from pcle_torch.atlas.views import sift_views
from pcle_torch.data.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance
from pcle_torch.settings import Settings, as_list


@dataclass(frozen=True)
class Method:
    """The steps whose output is scored under one name."""

    name: str
    signature: Step
    distance: Distance
    stages: tuple[str, ...] = ()
    """Those that it needs beside `words`."""
    detector: Step | None = None
    """Its own concept scores. Without any, it uses the Fisher weights of its signature."""

    @property
    def classifier(self) -> Step:
        return Classifier(self.signature, self.distance)

    @property
    def concepts(self) -> Concepts:
        return Concepts(self.detector or Fisher(self.signature))


def all_methods(settings: Settings) -> dict[str, Method]:
    words = [Words(view, settings.words.count) for view in sift_views(settings)]
    plain, learned = Joined(words), EndToEnd(words)
    fisher, both = Fisher(plain), ("metric", "semantics")

    def semantic(name: str, scores: Step, stages: tuple[str, ...] = ("semantics",)) -> Method:
        return Method(name, scores, "euclidean", stages, scores)

    methods = [
        Method("dense_sift", plain, "chi2"),
        Method("dense_sift_weights", WordWeights(words), "chi2", ("metric",)),
        Method("dense_sift_end_to_end", learned, "chi2", ("metric",)),
        semantic("semantic", fisher),
        Method("semantic_learned", LinearMetric(fisher), "euclidean", both, fisher),
        semantic("semantic_end_to_end", Fisher(learned), both),
        semantic("semantic_linear_svm", ConceptSVMs(plain, "linear")),
        semantic("semantic_rbf_svm", ConceptSVMs(plain, "rbf")),
        Method("texton", Words(texton_view(settings), settings.texton.words), "chi2"),
        Method("hh_sift", Words(hh_sift_view(settings), settings.words.count), "chi2"),
        Method("haralick", Standardised(Pooled(haralick_view(settings))), "euclidean"),
    ]
    return {method.name: method for method in methods}


def method_named(name: str, settings: Settings) -> Method:
    methods = all_methods(settings)
    if not isinstance(name, str) or name not in methods:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(methods)}.")
    return methods[name]


def checked_method(name: str, settings: Settings, cohort: Cohort) -> Method:
    """A method that the user named, provided that the cohort and the stages can feed it."""
    method = method_named(name, settings)
    require(f"the method `{name}`", method.stages, cohort, settings)
    stages = chosen_stages(settings, cohort)
    if absent := [stage for stage in method.stages if stage not in stages]:
        raise InputError(f"The method `{name}` needs the stage `{absent[0]}`. Add it to `stages`.")
    return method


def search_method(settings: Settings, cohort: Cohort) -> Method:
    """The method that a trained atlas searches with."""
    default = "dense_sift_end_to_end" if learns_metric(settings, cohort) else "dense_sift"
    return checked_method(settings.method or default, settings, cohort)


def scored_methods(settings: Settings, cohort: Cohort) -> list[Method]:
    """The methods of an evaluation."""
    stages = set(chosen_stages(settings, cohort))
    default = ["dense_sift"]
    default += ["dense_sift_end_to_end"] * learns_metric(settings, cohort)
    default += ["semantic"] * ("semantics" in stages)
    names = as_list(settings.methods or settings.method or default)
    methods = all_methods(settings)
    chosen = {}
    for name in names:
        if isinstance(name, str) and name in GROUPS:
            group = (methods[member] for member in GROUPS[name] or methods)
            chosen |= {method.name: method for method in group if set(method.stages) <= stages}
        else:
            chosen[name] = checked_method(name, settings, cohort)
    return list(chosen.values())


GROUPS: dict[str, tuple[str, ...]] = {
    "all": (),
    "andre2012": (
        *("dense_sift", "dense_sift_weights", "semantic", "semantic_learned"),
        *("semantic_linear_svm", "semantic_rbf_svm", "texton", "hh_sift", "haralick"),
    ),
}
"""Names for several methods. Each stands for those of its members that the cohort can feed."""
