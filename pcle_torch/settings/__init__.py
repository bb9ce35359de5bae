"""Every default, once. These dataclasses are also Hydra's schema and are stored in an atlas."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

from pcle_torch.errors import InputError
from pcle_torch.settings.choices import TARGET, check_choices, check_module
from pcle_torch.settings.groups import (
    ClassifierSettings,
    DataSettings,
    DeepSettings,
    EmbeddingSettings,
    HistologySettings,
    MetricSettings,
    MosaicSettings,
    ProtocolSettings,
    SemanticSettings,
    SiftSettings,
    TextonSettings,
    WordSettings,
)
from pcle_torch.settings.operating_point import Goal
from pcle_torch.settings.rules import as_list, leaves, number

REDUCIBLE = (
    *("words.count", "texton.words", "histology.words", "deep.words"),
    *("embedding.components", "protocol.folds"),
)


@dataclass(slots=True)
class Settings:
    """All settings of a training or an evaluation, with the commands' keys and defaults.

    The key `sift.radii=[30]` is `settings.sift.radii = [30]`, and `protocol=lopo` is
    `settings.protocol.name = "lopo"`. A mistyped name raises `AttributeError`. Values are checked
    when the work starts.
    """

    data: DataSettings = field(default_factory=DataSettings)
    mosaic: MosaicSettings = field(default_factory=MosaicSettings)
    sift: SiftSettings = field(default_factory=SiftSettings)
    words: WordSettings = field(default_factory=WordSettings)
    texton: TextonSettings = field(default_factory=TextonSettings)
    deep: DeepSettings = field(default_factory=DeepSettings)
    metric: MetricSettings = field(default_factory=MetricSettings)
    semantics: SemanticSettings = field(default_factory=SemanticSettings)
    histology: HistologySettings = field(default_factory=HistologySettings)
    embedding: EmbeddingSettings = field(default_factory=EmbeddingSettings)
    classifier: ClassifierSettings = field(default_factory=ClassifierSettings)
    protocol: ProtocolSettings = field(default_factory=ProtocolSettings)
    descriptor: dict[str, Any] = field(default_factory=dict)
    """What describes a mosaic: a `name`, or a `_target_` and its arguments. Empty is SIFT."""
    aggregation: dict[str, Any] = field(default_factory=dict)
    """What makes a signature of descriptors, given in the same way. Empty is words."""
    trainer: dict[str, Any] = field(default_factory=dict)
    """Arguments of the Lightning Trainer that learns end to end, such as `precision`."""
    logger: dict[str, Any] = field(default_factory=dict)
    """That Trainer's logger: a `_target_` with its arguments. Empty is a CSV file."""
    views: dict[str, Any] = field(default_factory=dict)
    """Your own descriptor modules by name: each a `_target_` and its arguments."""
    features: dict[str, Any] = field(default_factory=dict)
    """For each `features:NAME` column its `distance`; training adds its `kind` and `width`."""
    images: bool = True
    """Whether the cohort has any. Training records it."""
    allow: Any = None
    """With `atlas`: the `_target_`s that it may import and run."""
    stages: Any = None
    """What is fitted; by default every stage that the cohort has data for."""
    method: str | None = None
    """The distance that a trained atlas searches with."""
    methods: Any = None
    """What an evaluation scores: a list, or `all`."""
    reducible: dict[str, Any] = field(default_factory=dict)
    """A preset's sizes, nested like the settings. One that stands unchanged may be lowered."""
    atlas: str | None = None
    """A trained atlas to score on the cohort, in place of cross-validation."""
    output: str | None = None
    pseudonyms: str | None = None
    """A key, as `pcle share` writes it. An evaluation's results then use its names."""
    videos: bool = True
    """An atlas keeps a masked copy of each video, for the web app to play."""
    pixel_size_um: float | None = number(None, 1e-3, 1e3)
    """The working scale; by default the median of the cohort's known pixel sizes."""
    seed: int = number(0, 0, 2**31 - 1)
    device: str = "auto"
    devices: int = number(1, 1, 256)
    """Processes on this machine, each with its own GPU or its share of the CPU threads."""
    cache: str | None = "auto"
    """A folder; `auto` is $PCLE_CACHE or the user's cache folder; None keeps nothing."""
    cache_gb: float = number(20.0, 0)
    memory_mb: int = number(512, 0)
    """Descriptors held between folds; the rest are computed again."""

    def check(self) -> None:
        """Refuse a value that is out of range, naming its key."""
        for key, value, rules in leaves(self):
            if "choices" in rules and value not in rules["choices"]:
                raise InputError(
                    f"{key}={value}: choose one of {', '.join(map(str, rules['choices']))}."
                )
            if "range" in rules and value != ("auto" if "auto" in rules else None):
                low, high = rules["range"]
                kind = int if rules.get("whole") else int | float
                if not (isinstance(value, kind) and low <= value <= high and value < math.inf):
                    bounds = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
                    what = "a whole number" if rules.get("whole") else "a number"
                    other = ", or auto" if "auto" in rules else ""
                    raise InputError(f"{key}={value}: give {what} {bounds}{other}.")
        radii = as_list(self.sift.radii)
        bad = not radii or any(type(radius) is not int or radius < 4 for radius in radii)
        if bad and self.sift.radii != "auto":
            raise InputError(
                f"sift.radii={self.sift.radii}: give whole numbers of pixels, each at least 4, "
                "as in sift.radii=[30,60], or auto."
            )
        if self.classifier.pooling == "max" and not self.data.positive:
            raise InputError(
                "classifier.pooling=max looks for the most suspicious stretch, so it must know the "
                "diseased class. Name it, as in data.positive=neoplastic."
            )
        if self.classifier.operating_point is not None:
            Goal.read(self.classifier.operating_point)
            if not self.data.positive:
                raise InputError(
                    "classifier.operating_point is a threshold for the diseased class. Name that "
                    "class, as in data.positive=neoplastic."
                )
        self._check_reducible()
        self._check_own()

    def _check_reducible(self) -> None:
        for group, sizes in self.reducible.items():
            for key in [f"{group}.{x}" for x in sizes] if isinstance(sizes, dict) else [group]:
                if key not in REDUCIBLE:
                    raise InputError(
                        f"reducible.{key}: only {', '.join(REDUCIBLE)} can be lowered."
                    )

    def _check_own(self) -> None:
        for name in (*self.features, *self.views):
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)):
                raise InputError(
                    f"{name!r} cannot name features or a view. Use letters, digits, _ and - only."
                )
        for name, own in self.features.items():
            known = isinstance(own, dict) and own.keys() <= {"kind", "width", "distance"}
            if not known or own.get("distance", "cosine") not in ("cosine", "euclidean", "chi2"):
                raise InputError(f"Set features.{name}.distance to cosine, euclidean or chi2.")
        for name, own in self.views.items():
            check_module(f"views.{name}", own)
        check_choices(self.descriptor, self.aggregation)


def is_reducible(settings: Settings, key: str) -> bool:
    """Whether a size is still its preset's, and so may be lowered for a small cohort."""
    group, _, name = key.partition(".")
    sizes = settings.reducible.get(group, {})
    return name in sizes and sizes[name] == getattr(getattr(settings, group), name)


def own_code(settings: Settings) -> dict[str, dict[str, Any]]:
    """The settings whose `_target_` an atlas runs, by their keys."""
    found = {f"views.{name}": config for name, config in settings.views.items()}
    found |= {"descriptor": settings.descriptor, "aggregation": settings.aggregation}
    return {key: config for key, config in found.items() if TARGET in config}


LOCAL: tuple[str, ...] = (
    "atlas",
    "allow",
    "output",
    "pseudonyms",
    "device",
    "devices",
    "cache",
    "cache_gb",
    "memory_mb",
)
LOCAL += ("trainer", "logger")
"""The keys that concern a machine or name its code. An atlas keeps none of them."""


def portable(settings: Settings) -> Settings:
    """The settings without the folders and resources of the machine that they were used on."""
    data = replace(settings.data, cohort=None, images=None, ratings=None)
    local = {key: getattr(Settings(), key) for key in LOCAL}
    return replace(settings, data=data, deep=replace(settings.deep, folder=None), **local)
