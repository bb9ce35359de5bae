"""What a query answers."""

from dataclasses import dataclass, field

SIMULATED = "This atlas was trained on simulated data. Its answers say nothing about real tissue."
UNFAMILIAR = (
    "This recording is unlike the cases in the atlas, so do not trust its class, probabilities or "
    "neighbours. Check that it shows the same kind of tissue, at the same scale."
)


@dataclass(frozen=True)
class Neighbour:
    id: str
    patient: str
    label: str | None
    distance: float


@dataclass(frozen=True)
class QueryResult:
    """One file's answer. `dataclasses.asdict` gives its entry in `pcle query --json`."""

    path: str
    method: str
    neighbours: list[Neighbour]
    """Nearest first."""
    label: str | None
    """The most probable class; None if the atlas has no labels."""
    classifier: str | None
    """What estimated it: `svm`, `neighbour_vote`, or an embedding's SVM, such as `mvmme`."""
    probabilities: dict[str, float]
    concepts: dict[str, float]
    warnings: list[str]
    histology: list[Neighbour] = field(default_factory=list)
    """The cases whose histology is nearest in the embedding, if the atlas has any."""
    unfamiliar: bool = False
    """Whether it is unlike the atlas's cases. An atlas of too few patients flags nothing."""
