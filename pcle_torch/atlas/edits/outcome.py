"""What an edit did, and which fitted parts it leaves as they were."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pcle_torch.atlas.fitted import Fitted
from pcle_torch.training.selection import Outcome

_TITLES = {
    "the visual words": ("words", "vlad", "own"),
    "the learned distance": ("weights", "end_to_end", "linear", "fused", "fused_by_labels"),
    "the concept scores": (
        *("fisher", "concepts", "fused_concepts", "linear_concept_svms", "rbf_concept_svms"),
    ),
    "the embedding": ("mvmme", "cca"),
    "the features' means and scales": ("pca", "balanced", "standardised", "appearance", "field"),
    "the limits for findings in a video": ("straying",),
}
_TITLE = {kind: title for title, kinds in _TITLES.items() for kind in kinds}
_OTHERS = ("classifier", "strangeness", "histology")  # fitted again, or no more than a switch


@dataclass
class Edit:
    """The account of a `relabel` or a `remove`."""

    cases: list[str] = field(default_factory=list)
    """The ids of the cases that were changed or removed."""
    refitted: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    """The fitted parts that keep what they learned from those cases, until the next training."""
    erased: list[Path] = field(default_factory=list)
    """The files and folders outside the atlas that were deleted or rewritten."""
    left: list[str] = field(default_factory=list)
    """Where something of the removed cases remains."""
    warnings: list[str] = field(default_factory=list)


def learned_parts(atlas: Fitted) -> list[str]:
    """The parts that sum up all training cases, and that only a training can fit again."""
    kinds = [_kind(name) for name, state in atlas.states.items() if state]
    return list(dict.fromkeys(_TITLE.get(kind, kind) for kind in kinds if kind not in _OTHERS))


def learned_from_labels(atlas: Fitted) -> list[str]:
    """Those of them under the SVM or the search that may have learned from the labels."""
    found = []
    for name, state in atlas.states.items():
        learned = "outcome" in state and int(state["outcome"]) == Outcome.LEARNED
        rated = atlas.settings.metric.target == "ratings" and _kind(name) != "fused_by_labels"
        if (learned and not rated) or _kind(name) in _TITLES["the embedding"]:
            found.append(_TITLE.get(_kind(name), name))
    return list(dict.fromkeys(found))


def _kind(name: str) -> str:
    """A step's name without its form, its inputs and its numbers."""
    return re.split(r"[^a-z_]", re.sub(r"^(key_frames|roi|histology|\+)+:", "", name))[0]
