"""Researchers' own views: descriptor modules, and precomputed features."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from pcle_torch.cohort.cohort import Cohort, Recording
from pcle_torch.cohort.features import feature_names, find_layout
from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance
from pcle_torch.pipeline.corpus.corpus import Needs
from pcle_torch.pipeline.graph import Run, State, Step
from pcle_torch.pipeline.steps.aggregated import Aggregated
from pcle_torch.pipeline.steps.words import aggregated
from pcle_torch.pipeline.views.classical import hh_sift_view, sift_views, texton_view
from pcle_torch.pipeline.views.deep_views import deep_view
from pcle_torch.pipeline.views.own_modules import module_view, resolve_modules
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings
from pcle_torch.settings.choices import COUNT, OWN, chosen

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnView:
    name: str
    signature: Step
    """One row a case: the aggregate of many descriptors, or else their one vector."""
    distance: Distance


class Given(Step):
    """Each case's precomputed vector, (n,D): the mean, if its rows name several."""

    def __init__(self, view: View, histograms: bool) -> None:
        self.view, self.histograms, self.name = view, histograms, view.name

    def views(self) -> list[View]:
        return [self.view]

    def transform(self, state: State, run: Run) -> Tensor:
        rows = run.store.reduced(self.view, lambda chunks: torch.cat(list(chunks)).mean(0))
        return rows / rows.sum(1, keepdim=True) if self.histograms else rows


def own_views(settings: Settings) -> list[OwnView]:
    count, found = settings.words.count, []
    for name, layout in sorted(settings.features.items()):
        view = View(f"features:{name}", "features", 0, nn.Identity, "", features=name)
        if layout.get("kind") == "set":
            step = aggregated(view, count, settings)
            found.append(OwnView(name, step, step.distance))
        else:
            distance = cast(Distance, layout.get("distance", "cosine"))
            found.append(OwnView(name, Given(view, distance == "chi2"), distance))
    for name in sorted(settings.views):
        step = aggregated(module_view(f"views.{name}", settings), count, settings)
        found.append(OwnView(name, step, step.distance))
    return found


def descriptor_steps(name: str, settings: Settings) -> list[Aggregated]:
    """The aggregated views of a descriptor, or none for one that is averaged."""
    count = settings.words.count
    if name == OWN:
        views = [module_view("descriptor", settings)]
    elif name == "dinov2":
        views, count = [deep_view(settings.deep, tokens_only=True)], settings.deep.words
    elif name == "texton":
        views, count = [texton_view(settings)], settings.texton.words
    else:
        views = {"sift": sift_views(settings), "hh_sift": [hh_sift_view(settings)]}.get(name, [])
    return [aggregated(view, count, settings) for view in views]


def aggregated_for(settings: Settings) -> list[Aggregated]:
    """The views that `method` names if they are the user's own, or else the descriptor's."""
    own = {view.name: view.signature for view in own_views(settings)}
    name = (settings.method or "").removesuffix("_end_to_end")
    if name in own or not settings.images:
        step = own.get(name) or next(iter(own.values()))
        steps = [step] if isinstance(step, Aggregated) else []
    else:
        descriptor = {"dense_sift": "sift", "texton": "texton", "hh_sift": "hh_sift"}.get(name)
        steps = descriptor_steps(descriptor or chosen("descriptor", settings.descriptor), settings)
    if not steps:
        raise InputError(
            "End-to-end learning needs many descriptors of each case, not one vector. "
            "Choose another `descriptor` or `method`."
        )
    return steps


def resolve_own(settings: Settings, cohort: Cohort) -> None:
    """Write into the settings what the cohort's features are like, and which code describes it."""
    resolve_features(settings, cohort)
    if settings.views and not settings.images:
        raise InputError(f"{cohort.table}: `views` describe images. Add a `path` column.")
    if chosen("descriptor", settings.descriptor) != "sift" and not settings.images:
        raise InputError(f"{cohort.table}: `descriptor` describes images. Add a `path` column.")
    kind = chosen("aggregation", settings.aggregation)
    if kind != "words" and settings.words.count != Settings().words.count:
        count = settings.aggregation.get("count", COUNT)
        log.warning("This aggregation has aggregation.count=%d words, not words.count.", count)
    resolve_modules(settings)


def resolve_features(settings: Settings, cohort: Cohort) -> None:
    names = feature_names(cohort.cases)
    # Settings that were resolved for another cohort may be used again.
    asked = {name: own for name, own in settings.features.items() if "kind" not in own}
    if absent := sorted(asked.keys() - set(names)):
        raise InputError(f"features.{absent[0]}: {cohort.table} has no features:{absent[0]}.")
    distances = {name: own.get("distance") for name, own in settings.features.items()}
    settings.features = {n: asdict(find_layout(cohort.cases, n, distances.get(n))) for n in names}
    for name, own in asked.items():
        if own.get("distance") not in (None, settings.features[name]["distance"]):
            raise InputError(
                f"features.{name}.distance: features of shape (N, D) are counted as words, which "
                "χ² compares. Leave this key out."
            )
    settings.images = not names or any(r.path for case in cohort.cases for r in case.recordings)
    settings.check()


def needs_of(steps: Iterable[Step]) -> Needs:
    """What each case must bring for these signatures."""
    # A step that names no view describes pictures of another form.
    columns = {c for step in steps for c in [view.features for view in step.views()] or [None]}
    return Needs(None in columns, tuple(sorted(filter(None, columns))))


def query_recordings(
    recordings: Sequence[Recording], features: Mapping[str, Path], needs: Needs
) -> list[Recording]:
    """A .npy file stands for the one column of features that `features` lacks."""
    lacking = [name for name in needs.features if name not in features]
    if unknown := sorted(features.keys() - set(needs.features)):
        used = ", ".join(needs.features) or "none"
        raise InputError(f"--features {unknown[0]}: the atlas does not use these; it uses {used}.")
    if features and len(recordings) > 1:
        raise InputError("--features belong to one recording. Query the files one at a time.")
    found = []
    for each in recordings:
        if len(lacking) == 1 and each.path and each.path.suffix.lower() == ".npy":
            found.append(Recording(None, features={**features, lacking[0]: each.path}))
        else:
            found.append(replace(each, features=features))
    if features and not found:
        found.append(Recording(None, features=features))
    for each in found:
        name = each.path or next(iter(each.features.values()))
        if flags := [f"--features {n}=FILE.npy" for n in lacking if n not in each.features]:
            raise InputError(f"{name}: the atlas needs precomputed features: {' '.join(flags)}")
        if needs.images and each.path is None:
            raise InputError(
                f"{name}: the atlas also describes images. Query with the image, and give its "
                f"features as --features {needs.features[0]}=FILE.npy."
            )
    return found
