"""Researchers' own views: descriptor modules, and precomputed features."""

from dataclasses import dataclass

from pcle_torch.atlas.graph import Step
from pcle_torch.models.search import Distance
from pcle_torch.settings import Settings


@dataclass(frozen=True)
class OwnView:
    name: str
    signature: Step
    """One row a case: `Words` for many descriptors a case, else their one vector."""
    distance: Distance


def own_views(settings: Settings) -> list[OwnView]:
    return []


def uses_images(settings: Settings) -> bool:
    return True
