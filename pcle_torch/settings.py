"""Every default, once. These dataclasses are also Hydra's schema and are stored in an atlas."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from pcle_torch.data.settings import DataSettings
from pcle_torch.errors import InputError
from pcle_torch.features.settings import DeepSettings, TextonSettings
from pcle_torch.models.settings import MetricSettings
from pcle_torch.mosaic.settings import MosaicSettings


def _number(default: float | None, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _number_or_auto(low: float, *, whole: bool = False) -> Any:
    return field(default="auto", metadata={"range": (low, math.inf), "auto": True, "whole": whole})


def _choice(default: str, *others: str) -> Any:
    return field(default=default, metadata={"choices": (default, *others)})


@dataclass(slots=True)
class SiftSettings:
    """Dense SIFT, in pixels at the working scale. Each radius is a view with its own words."""

    radii: Any = field(default_factory=lambda: [60])
    step: int = _number(20, 1)
    oriented: bool = True


@dataclass(slots=True)
class WordSettings:
    """Vocabularies."""

    count: int = _number(100, 2, 20_000)
    soft: bool = True
    softness: float = _number(0.5, 1e-3, 1)
    """The temperature, as a share of the median gap between the two nearest words."""
    sample: int = _number(50_000, 2)
    """Descriptors that k-means sees, shared equally among patients."""
    sample_per_case: int = _number(2048, 1)
    iterations: int = _number(20, 1)


@dataclass(slots=True)
class SemanticSettings:
    """Fisher weights."""

    epsilon: float = _number(0.01, 0)
    """The floor under a word's variance, as a share of the mean variance; 0 is the paper."""


@dataclass(slots=True)
class HistologySettings:
    """SIFT words of histology images, which have their own scale and vocabulary."""

    radius: int = _number(24, 4)
    step: int = _number(12, 1)
    words: int = _number(200, 2, 20_000)
    pixel_size_um: float | None = _number(None, 1e-3, 1e3)
    """Their working scale; by default the median of the sizes that their files state."""


@dataclass(slots=True)
class EmbeddingSettings:
    """MVMME and its CCA baselines. `auto` is chosen from the training patients."""

    components: Any = _number_or_auto(1, whole=True)
    ridge: Any = _number_or_auto(0)
    pairing: Any = _number_or_auto(0)
    """The weight of the term that draws a mosaic to its own histology; 0 is the paper."""
    roi: bool = True
    """Take the views from each mosaic's region of interest."""


@dataclass(slots=True)
class ClassifierSettings:
    """The neighbour vote and the SVM."""

    neighbours: int = _number(5, 1)
    cost: float = _number(10.0, 1e-6)
    tune: bool = False
    """Also try a tenth and ten times the cost, on held-out training patients."""
    fine: bool = False
    """An evaluation also classifies at the level of the fine labels."""


@dataclass(slots=True)
class ProtocolSettings:
    """How an evaluation splits the patients."""

    name: str = _choice("auto", "kfold", "lopo", "given")
    """`auto` takes the cohort's `fold` column where there is one, else `kfold`."""
    folds: int = _number(5, 2)
    repeats: int = _number(1, 1, 1000)
    bootstrap: int = _number(1000, 20, 100_000)
    """Resamplings of the patients behind each interval."""
    tsne: bool = False
    """Draw a t-SNE map of each representation in the first fold."""
    different_patients: bool = False
    """With `atlas`: patient ids that the atlas also uses name other people."""


@dataclass(slots=True)
class Settings:
    """All settings of a training or an evaluation."""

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
    atlas: str | None = None
    """A trained atlas to score on the cohort, in place of cross-validation."""
    output: str | None = None
    videos: bool = True
    """An atlas keeps a masked copy of each video, for the web app to play."""
    pixel_size_um: float | None = _number(None, 1e-3, 1e3)
    """The working scale; by default the median of the cohort's known pixel sizes."""
    seed: int = _number(0, 0, 2**31 - 1)
    device: str = "auto"
    devices: int = _number(1, 1, 256)
    """Processes on this machine, each with its own GPU or its share of the CPU threads."""
    cache: str | None = "auto"
    """A folder; `auto` is $PCLE_CACHE or the user's cache folder; None keeps nothing."""
    cache_gb: float = _number(20.0, 0)
    memory_mb: int = _number(512, 0)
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
                    number = "a whole number" if rules.get("whole") else "a number"
                    other = ", or auto" * ("auto" in rules)
                    raise InputError(f"{key}={value}: give {number} {bounds}{other}.")
        radii = as_list(self.sift.radii)
        bad = not radii or any(type(radius) is not int or radius < 4 for radius in radii)
        if bad and self.sift.radii != "auto":
            raise InputError(
                f"sift.radii={self.sift.radii}: give whole numbers of pixels, each at least 4, "
                "as in sift.radii=[30,60], or auto."
            )
        self._check_own()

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
            if not (isinstance(own, dict) and isinstance(own.get("_target_"), str)):
                raise InputError(f"Name a module's class, as in views.{name}._target_=file.Class.")
            try:
                json.dumps(own, allow_nan=False, sort_keys=True)
            except (TypeError, ValueError):
                raise InputError(
                    f"views.{name}: its arguments must be finite numbers, text, lists or mappings."
                ) from None


LOCAL = ("atlas", "allow", "output", "device", "devices", "cache", "cache_gb", "memory_mb")
"""The keys that concern a machine, and change no result."""


def portable(settings: Settings) -> Settings:
    """The settings without the folders and resources of the machine that they were used on."""
    data = replace(settings.data, cohort=None, images=None, ratings=None)
    local = {key: getattr(Settings(), key) for key in LOCAL}
    return replace(settings, data=data, deep=replace(settings.deep, folder=None), **local)


def as_list(value: Any) -> list[Any]:
    """The distinct items of a setting that takes one value or several."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for i, item in enumerate(items) if item not in items[:i]]


def leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """Each setting's dotted key, value and rules."""
    for item in fields(group):
        value = getattr(group, item.name)
        if is_dataclass(value):
            yield from leaves(value, f"{prefix}{item.name}.")
        else:
            yield prefix + item.name, value, item.metadata


def assign(group: Any, values: Mapping[str, Any]) -> None:
    """Set a dataclass's fields from nested values, as `dataclasses.asdict` writes them."""
    for name, value in values.items():
        current = getattr(group, name)
        if is_dataclass(current):
            assign(current, value)
        else:
            setattr(group, name, value)
