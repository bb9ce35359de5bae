"""What a query answers."""

from collections import Counter
from dataclasses import dataclass, field

from pcle_torch.cohort.cohort import Case
from pcle_torch.errors import listing
from pcle_torch.pipeline.corpus.pixel_sizes import Scale

SIMULATED = "This atlas was trained on simulated data. Its answers say nothing about real tissue."
RARE_CLASS = (
    "This is called {label} although another class is more probable. The decision gives {label} "
    "extra weight, since it was rare in training and would otherwise be missed."
)
UNFAMILIAR = (
    "This recording is unlike the cases in the atlas, so do not trust its class, probabilities or "
    "neighbours. Check that it shows the same kind of tissue, at the same scale."
)
UNCHECKED = (
    "This atlas is too small to tell whether a recording is unlike its cases, so it names a class "
    "for any picture, even one of other tissue."
)
EMPTY_CLASS = "This atlas has no {label} case left, so it cannot recognise {label} tissue."
NO_PATIENTS = (
    "This atlas was trained without patients, so it cannot tell whether a recording is unlike its "
    "cases, and its neighbours may be the same patient's. Its probabilities are not calibrated."
)


@dataclass(frozen=True)
class Neighbour:
    """A case of the atlas, and its distance from the query."""

    id: str
    patient: str
    label: str | None
    distance: float


@dataclass(frozen=True)
class Place:
    """Where on a mosaic some tissue lies."""

    mosaic: int
    """Its number among the case's mosaics, from 0."""
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of that mosaic's width and height."""


@dataclass(frozen=True)
class Segment:
    """The answer for one stretch of tissue, about a field of view in area, by itself."""

    start: float
    """With `end`, in seconds of the recording. Both are 0 for a still."""
    end: float
    probabilities: dict[str, float]
    concepts: dict[str, float]
    unfamiliar: bool
    label: str | None
    neighbours: list[Neighbour]
    places: list[Place]
    area: float
    """In pixels at the working scale."""
    recording: int = 0
    """Which of the case's recordings it is in, from 0."""
    judged_area: float = 0.0
    """That of the tissue behind the answer, which is wider if the atlas knows larger fields."""


@dataclass(frozen=True)
class Finding:
    """A run of segments that clearly has another class than the rest."""

    start: float
    end: float
    label: str
    probabilities: dict[str, float]
    """With `neighbours`, those of its most suspicious segment."""
    neighbours: list[Neighbour]
    places: list[Place]
    segments: list[int]
    """Their numbers in the result's `segments`."""
    recording: int = 0


@dataclass(frozen=True)
class QueryResult:
    """One file's answer. `dataclasses.asdict` gives its entry in `pcle query --json`."""

    path: str
    method: str
    neighbours: list[Neighbour]
    """Nearest first."""
    label: str | None
    """The most probable class, with extra weight for a rare one; None with no labels."""
    classifier: str | None
    """What estimated it: `svm`, `neighbour_vote`, or an embedding's SVM, such as `mvmme`."""
    probabilities: dict[str, float]
    concepts: dict[str, float]
    """Each concept's strength, from 0 to 1."""
    warnings: list[str]
    """Show them with the answer."""
    histology: list[Neighbour] = field(default_factory=list)
    """The cases whose histology is nearest in the embedding, if the atlas has any."""
    unfamiliar: bool = False
    """Whether it is unlike the atlas's cases. An atlas of too few patients flags nothing."""
    segments: list[Segment] = field(default_factory=list)
    """Each stretch of tissue, in order of time."""
    findings: list[Finding] = field(default_factory=list)
    """The stretches that are unlike the rest, diseased ones first. They also lead `warnings`."""
    scale: Scale | None = None
    """The pixel size that was used, and where it came from. Features alone have none."""
    unfamiliar_checked: bool = False
    """Whether the atlas has enough patients for `unfamiliar` to mean anything."""
    held_as: list[str] = field(default_factory=list)
    """The ids of the atlas's cases that have this very recording."""
    id: str | None = None
    """The case's, if a table listed it."""
    threshold: float | None = None
    """The probability from which the diseased class is called, if an operating point set it."""


def holding(cases: list[Case]) -> list[str]:
    """A warning that these cases of the atlas have the query's file."""
    if not cases:
        return []
    names = listing([f"{case.id} ({case.label or 'unlabelled'})" for case in cases], ", ", 3)
    return [f"This file is already in the atlas, as {names}, so this answer is no test of it."]


def contradiction(result: QueryResult) -> list[str]:
    """A warning if the neighbours have classes, and the estimated one is not among them."""
    labels = Counter(case.label for case in result.neighbours if case.label is not None)
    if result.label is None or not labels or result.label in labels:
        return []
    counts = ", ".join(f"{count} {label}" for label, count in labels.most_common())
    return [
        f"The estimated class is {result.label}, but none of the nearest cases is ({counts}). "
        "Treat the class as uncertain."
    ]
