"""What a method consists of. The catalogue has each of them."""

from dataclasses import dataclass

from pcle_torch.models.search import Distance
from pcle_torch.pipeline.graph import Step
from pcle_torch.pipeline.steps.classifier import Classifier, Level, MaxPooled
from pcle_torch.pipeline.steps.concepts import Concepts, Fisher
from pcle_torch.pipeline.steps.embedding import Embed, EmbeddedHistology

SHUFFLED, KEY_FRAMES = "_shuffled", "_key_frames"


def is_control(name: str) -> bool:
    """Whether a method only checks another. The name says so, since stored runs have no more."""
    return name.removesuffix(KEY_FRAMES).endswith(SHUFFLED)


@dataclass(frozen=True)
class Method:
    """The steps whose output is scored under one name."""

    name: str
    signature: Step
    distance: Distance
    about: str
    """What it is, in a sentence or two for the reader of a report."""
    stages: tuple[str, ...] = ()
    """Those that it needs beside `words`."""
    detector: Step | None = None
    """Its own concept scores. Without any, it uses the Fisher weights of its signature."""
    columns: tuple[str, ...] = ()
    """Those that it needs beside its stages'."""
    level: Level = "coarse"
    variant: bool = False
    """A control, a setting of another method, or costly: `all` leaves it out."""
    words: Step | None = None
    """The histograms that heat maps are drawn from, if the signature is not made of counts."""
    labelled: Step | None = None
    """What the SVM sees, if that is not the signature."""
    pooling: str = "mean"
    """Whether the SVM judges a case's average, or its most suspicious stretch (`max`)."""

    @property
    def classifier(self) -> Classifier:
        kind = MaxPooled if self.pooling == "max" else Classifier
        return kind(self.labelled or self.signature, self.distance, self.level)

    @property
    def concepts(self) -> Concepts:
        return Concepts(self.detector or Fisher(self.signature))

    @property
    def explained(self) -> Concepts:
        return Concepts(Fisher(self.words)) if self.words else self.concepts

    @property
    def histology(self) -> Step | None:
        """Histology in the space of the signature, if the method has one for both."""
        return EmbeddedHistology(self.signature) if isinstance(self.signature, Embed) else None
