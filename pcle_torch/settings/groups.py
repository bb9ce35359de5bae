"""The groups of settings, such as `sift.*`, with their defaults."""

import math
from dataclasses import dataclass, field
from typing import Any

from pcle_torch.settings.rules import as_list, choice, number, number_or_auto


@dataclass(slots=True)
class DataSettings:
    """The `data.*` keys."""

    cohort: str | None = None
    """A cohort's folder or table; commands use the simulated cohort without it."""
    positive: str | None = None
    """The diseased class, for sensitivity and specificity. Never guessed."""
    keep: list[str] = field(default_factory=list)
    """Other columns to keep; the rest may identify people and are dropped."""
    columns: dict[str, str] = field(default_factory=dict)
    """Our column name -> the user's header, for cases and ratings alike.

    Hydra keys cannot hold a colon, so `concept_NAME` and `features_NAME` are accepted too.
    """
    sheet: str | None = None
    """The workbook's sheet of cases; by default the one sheet that has their columns."""
    images: str | None = None
    """The folder that the table's relative paths start from; by default the table's own."""
    patient_pattern: str | None = None
    """Takes the patient from the file name: `im_<frame>_<patient>.png`, or a regular expression."""
    ratings: str | None = None
    """A ratings table; by default `ratings.csv` or `ratings.xlsx` beside the cases, if any."""
    encoding: str = "utf-8-sig"
    """The encoding of CSV files. The default reads UTF-8 with or without a byte order mark."""
    skip_bad: bool = False
    """Go on without the recordings that cannot be used, and list them in the results."""


@dataclass(slots=True)
class MosaicSettings:
    """The `mosaic.*` keys."""

    remove_fibres: bool = False
    """Smooth away the honeycomb of fibre cores that raw images show."""
    canvas: int = field(default=3072, metadata={"range": (256, 15_000)})
    """The longest side of a mosaic, in pixels; a new one starts there."""
    describe: str = field(default="mosaics", metadata={"choices": ("mosaics", "key_frames")})
    """`key_frames` takes one field of view from the middle of each stable stretch."""
    roi: bool = False
    """Crop each mosaic to the largest upright rectangle inside its mask."""
    motion: str = field(default="deformable", metadata={"choices": ("deformable", "rigid")})
    """`rigid` only shifts and turns frames; `deformable` also undoes shear and deformation."""


@dataclass(slots=True)
class SiftSettings:
    """Dense SIFT, in pixels at the working scale. Each radius is a view with its own words."""

    radii: Any = field(default_factory=lambda: [60])
    step: int = number(20, 1)
    oriented: bool = True


@dataclass(slots=True)
class WordSettings:
    """Vocabularies."""

    count: int = number(100, 2, 20_000)
    soft: bool = True
    softness: float = number(0.5, 1e-3, 1)
    """The temperature, as a share of the median gap between the two nearest words."""
    sample: int = number(50_000, 2)
    """Descriptors that k-means sees, shared equally among patients."""
    sample_per_case: int = number(2048, 1)
    iterations: int = number(20, 1)


@dataclass(slots=True)
class TextonSettings:
    """The `texton.*` keys."""

    words: int = field(default=100, metadata={"range": (2, 20_000)})
    step: int = field(default=8, metadata={"range": (1, math.inf)})
    """The spacing of the filter responses, in pixels at the working scale."""


@dataclass(slots=True)
class DeepSettings:
    """The `deep.*` keys."""

    model: str = "facebook/dinov2-small"
    """A Hugging Face name or folder, or `torchvision:NAME`."""
    folder: str | None = None
    """Where that model's weights are on this machine, if they are not to be downloaded."""
    digest: str | None = None
    """Of the weights. Training records it, and other weights are then refused."""
    scale: Any = field(default="auto", metadata={"range": (1 / 64, 8), "auto": True})
    """The network's pixels for one at the working scale; `auto` fits a typical field to a tile."""
    rotations: int = field(default=1, metadata={"choices": (1, 2, 4, 8)})
    mixed_precision: bool = True
    words: int = field(default=100, metadata={"range": (2, 20_000)})


@dataclass(slots=True)
class MetricSettings:
    """The `metric.*` keys."""

    target: str = field(default="auto", metadata={"choices": ("auto", "ratings", "labels")})
    """What is learned from; `auto` takes the ratings where there are any."""
    select: bool = True
    """Choose γ, λ, the stopping point and whether to learn at all on held-out patients."""
    held_out: float = number(1 / 3, 0.05, 0.9)
    """The share of the training patients that the choice is made on."""
    margin: float = number(1.0, 0, 100)
    """The standard errors by which learning must beat no learning."""
    gamma: float | None = number(None, 1e-3, 1e3)
    """γ, the weight of the pairs that are not very similar. The paper has 10."""
    penalty: float | None = number(None, 0, 1e3)
    """λ, the pull towards no learning. The paper has 0."""
    scale: float | None = number(None, 1e-6, 1e6)
    """T, by default the standard deviation of the initial distances. The paper has 1."""
    threshold: str = field(default="balanced", metadata={"choices": ("balanced", "plain")})
    """The accuracy that β maximises. The paper has `plain`."""
    rate: float = number(0.05, 1e-6, 1)
    steps: int = number(200, 1, 1_000_000)
    """The most updates of word weights, or of a matrix."""
    pairs: int = number(4096, 2, 100_000)
    """The most pairs in one such update."""
    end_to_end_rate: float = number(0.1, 1e-6, 1)
    end_to_end_steps: int = number(120, 1, 1_000_000)
    module_rate: float = number(1e-3, 0, 1)
    """Adam's rate for the parameters of your own descriptor or aggregation; 0 freezes them."""
    cases: int = number(128, 4, 1024)
    """The most cases in one end-to-end update."""
    descriptors: int = number(256, 1, 16_384)
    """The most descriptors of each of those cases, in each view."""


@dataclass(slots=True)
class SemanticSettings:
    """Fisher weights."""

    epsilon: float = number(0.01, 0)
    """The floor under a word's variance, as a share of the mean variance; 0 is the paper."""


@dataclass(slots=True)
class HistologySettings:
    """SIFT words of histology images, which have their own scale and vocabulary."""

    radius: int = number(24, 4)
    step: int = number(12, 1)
    words: int = number(200, 2, 20_000)
    pixel_size_um: float | None = number(None, 1e-3, 1e3)
    """Their working scale; by default the median of the sizes that their files state."""


@dataclass(slots=True)
class EmbeddingSettings:
    """MVMME and its CCA baselines. `auto` is chosen from the training patients."""

    components: Any = number_or_auto(1, whole=True)
    ridge: Any = number_or_auto(0)
    pairing: Any = number_or_auto(0)
    """The weight of the term that draws a mosaic to its own histology; 0 is the paper."""
    roi: bool = True
    """Take the views from each mosaic's region of interest."""


@dataclass(slots=True)
class ClassifierSettings:
    """The neighbour vote and the SVM."""

    neighbours: int = number(5, 1)
    cost: float = number(10.0, 1e-6)
    operating_point: Any = None
    """From which probability `data.positive` is called: `npv=0.9`, `sensitivity=…`, or a number."""
    tune: bool = False
    """Also try a tenth and ten times the cost, on held-out training patients."""
    fine: bool = False
    """An evaluation also classifies at the level of the fine labels."""
    pooling: str = choice("mean", "max", "average")
    """`max` judges by the most suspicious stretch of `data.positive`; `average` is `mean`."""


@dataclass(slots=True)
class ProtocolSettings:
    """How an evaluation splits the patients."""

    name: str = choice("auto", "kfold", "lopo", "loso", "given")
    """`auto` takes the cohort's `fold` column where there is one, else `kfold`."""
    folds: int = number(5, 2)
    repeats: int = number(1, 1, 1000)
    bootstrap: int = number(1000, 20, 100_000)
    """Resamplings of the patients behind each interval."""
    tsne: bool = False
    """Draw a t-SNE map of each representation in the first fold."""
    whole_database: bool = False
    """Also score all ratings, with the distances that use none fitted on all cases."""
    different_patients: bool = False
    """With `atlas`: patient ids that the atlas also uses name other people."""
    by: Any = None
    """Kept columns to break the figures down by. `loso` holds out each value of the first."""

    @property
    def columns(self) -> list[str]:
        """Those of `by`; under `loso`, `site` by default."""
        named = self.by or (["site"] if self.name == "loso" else [])
        return [str(name) for name in as_list(named)]
