"""Which methods a run uses: those named, or the defaults for its cohort."""

import re
from collections.abc import Iterable

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.pipeline.catalogue import DIMENSIONS, all_methods, described
from pcle_torch.pipeline.method import Method
from pcle_torch.pipeline.stages import (
    chosen_stages,
    lacking,
    learns_embedding,
    learns_metric,
    require,
)
from pcle_torch.settings import Settings
from pcle_torch.settings.choices import AVERAGED, TARGET, chosen
from pcle_torch.settings.rules import as_list

__all__ = [
    "GU_METHODS",
    "KEY_FRAME_METHODS",
    "Method",
    "method_named",
    "on_descriptor",
    "paper_methods",
    "scored_methods",
    "search_method",
]

_VIEWS = ("sift", "texton", "hog")
GU_METHODS = (
    *("dense_sift", "texton", "hog", *(f"cca_{view}" for view in _VIEWS), "mvcca"),
    *(*(f"mvmme_{view}" for view in _VIEWS), "mvmme", "joined_svm", "fine_svm", "mvmme_paired"),
)
KEY_FRAME_METHODS = ("dense_sift", "texton", "hog", "mvcca", "mvmme")
GROUPS = {
    "andre2012": (
        *("dense_sift", "dense_sift_weights", "dense_sift_weights_printed"),
        *("semantic", "semantic_learned", "semantic_learned_printed"),
        *("semantic_linear_svm", "semantic_rbf_svm", "texton", "hh_sift", "haralick"),
    ),
    "gu2016": (
        *GU_METHODS,
        *(f"{name}_key_frames" for name in KEY_FRAME_METHODS),
        *(f"mvmme_{count}d" for count in DIMENSIONS),
    ),
}
"""Names for several methods. Each stands for those of its members that the cohort can feed."""


def method_named(name: str, settings: Settings) -> Method:
    methods = all_methods(settings)
    if not isinstance(name, str) or name not in methods:
        main = ", ".join(name for name, method in methods.items() if not method.variant)
        if not settings.images:
            raise InputError(
                f"There is no method {name!r} for a cohort with no images in a `path` column. "
                f"Choose from {main}, fused."
            )
        raise InputError(f"There is no method {name!r}. Choose from {main}, deep, fused.")
    return methods[name]


def checked_method(name: str, settings: Settings, cohort: Cohort) -> Method:
    """A method that the user named, provided that the cohort and the stages can feed it."""
    method = method_named(name, settings)
    require(f"the method `{name}`", (*method.stages, *method.columns), cohort, settings)
    stages = chosen_stages(settings, cohort)
    if absent := [stage for stage in method.stages if stage not in stages]:
        raise InputError(f"The method `{name}` needs the stage `{absent[0]}`. Add it to `stages`.")
    return method


def search_method(settings: Settings, cohort: Cohort) -> Method:
    """The method that a trained atlas searches with."""
    plain, learned, _ = _defaults(settings)
    default = learned if learns_metric(settings, cohort) else plain
    method = checked_method(settings.method or default, settings, cohort)
    _require_use([method], settings)
    return method


def on_descriptor(names: Iterable[str], settings: Settings) -> tuple[str, ...]:
    """The names of methods on dense SIFT, changed to those on the chosen descriptor."""
    main = described(settings).name
    if main == "dense_sift":
        return tuple(names)
    return tuple(re.sub(r"^dense_sift|(?<=^cca_)sift|(?<=^mvmme_)sift", main, x) for x in names)


def _require_use(methods: list[Method], settings: Settings) -> None:
    """Refuse a choice that would change nothing. A step's name spells out the steps under it."""
    steps, main = " ".join(method.signature.name for method in methods), described(settings)
    kind = chosen("aggregation", settings.aggregation)
    for key, config, part in (
        ("descriptor", settings.descriptor, main.signature.name),
        ("aggregation", settings.aggregation, f"{kind}."),
    ):
        name = chosen(key, config)
        if name != chosen(key, {}) and not re.search(rf"(^|[ (,]){re.escape(part)}", steps):
            raise InputError(
                f"{key}={config.get(TARGET, name)} is not used by the method "
                f"{', '.join(method.name for method in methods)}. Leave it out, or choose a method "
                f"that uses it, such as {_defaults(settings)[0]}."
            )


def _defaults(settings: Settings) -> tuple[str, str, str]:
    """The plain, the learned and the semantic method, where none is named."""
    if settings.images:
        name = described(settings).name
        return name, f"{name}_weights" if name in AVERAGED else f"{name}_end_to_end", "semantic"
    name, *others = settings.features
    return ("fused",) * 3 if others else (name, f"{name}_weights", f"semantic_{name}")


def _obstacle(method: Method | None, settings: Settings, cohort: Cohort) -> str | None:
    """Why a group's member cannot be scored, if it cannot."""
    if method is None and not settings.images:
        return "images in a `path` column are needed"
    if method is None:
        return "the chosen descriptor and aggregation have no such method"
    for name in (*method.stages, *method.columns):
        if need := lacking(name, cohort, settings):
            return f"the cohort would need {need}"
    stages = chosen_stages(settings, cohort)
    absent = [stage for stage in method.stages if stage not in stages]
    return f"`stages` leaves out `{absent[0]}`" if absent else None


def paper_methods(settings: Settings, cohort: Cohort) -> dict[str, str | None]:
    """Each method that only its paper's name asks for, with what keeps it from being scored."""
    named, methods = as_list(settings.methods or settings.method), all_methods(settings)
    return {
        name: _obstacle(methods.get(name), settings, cohort)
        for group, names in GROUPS.items()
        if group in named
        for name in on_descriptor(names, settings)
        if name not in named
    }


def scored_methods(settings: Settings, cohort: Cohort) -> list[Method]:
    """The methods of an evaluation, with MVMME's control wherever there is histology to shuffle."""
    stages, methods = set(chosen_stages(settings, cohort)), all_methods(settings)
    plain, learned, semantic = _defaults(settings)
    default = [plain, *settings.features, *settings.views]
    if learns_metric(settings, cohort):
        default.append(learned)
    if "semantics" in stages:
        default.append(semantic)
    if learns_embedding(settings, cohort):
        default.append("mvmme")
    groups = {group: on_descriptor(names, settings) for group, names in GROUPS.items()}
    groups["all"] = tuple(name for name, own in methods.items() if not own.variant)

    def fed(names: tuple[str, ...]) -> dict[str, Method]:
        return {x: methods[x] for x in names if not _obstacle(methods.get(x), settings, cohort)}

    found: dict[str, Method] = {}
    for name in as_list(settings.methods or settings.method or default):
        if isinstance(name, str) and name in groups:
            found |= fed(groups[name])
        else:
            method = checked_method(name, settings, cohort)
            found[name] = method
    if not found:
        raise InputError(f"methods={settings.methods}: these need images. Add a `path` column.")
    _require_use(list(found.values()), settings)
    controlled = [name for name in found if name in ("mvmme", "mvmme_paired")] or list(found)
    return list((found | fed(tuple(f"{name}_shuffled" for name in controlled))).values())
