"""How distances are learned."""

import math
from dataclasses import dataclass, field
from typing import Any


def _number(default: float | None, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(slots=True)
class MetricSettings:
    """The `metric.*` keys."""

    target: str = field(default="auto", metadata={"choices": ("auto", "ratings", "labels")})
    """What is learned from; `auto` takes the ratings where there are any."""
    select: bool = True
    """Choose γ, λ, the stopping point and whether to learn at all on held-out patients."""
    held_out: float = _number(1 / 3, 0.05, 0.9)
    """The share of the training patients that the choice is made on."""
    margin: float = _number(1.0, 0, 100)
    """The standard errors by which learning must beat no learning."""
    gamma: float | None = _number(None, 1e-3, 1e3)
    """γ, the weight of the pairs that are not very similar. The paper has 10."""
    penalty: float | None = _number(None, 0, 1e3)
    """λ, the pull towards no learning. The paper has 0."""
    scale: float | None = _number(None, 1e-6, 1e6)
    """T, by default the standard deviation of the initial distances. The paper has 1."""
    threshold: str = field(default="balanced", metadata={"choices": ("balanced", "plain")})
    """The accuracy that β maximises. The paper has `plain`."""
    rate: float = _number(0.05, 1e-6, 1)
    steps: int = _number(200, 1, 1_000_000)
    """The most updates of word weights, or of a matrix."""
    pairs: int = _number(4096, 2, 100_000)
    """The most pairs in one such update."""
    end_to_end_rate: float = _number(0.1, 1e-6, 1)
    end_to_end_steps: int = _number(120, 1, 1_000_000)
    cases: int = _number(128, 4, 1024)
    """The most cases in one end-to-end update."""
    descriptors: int = _number(256, 1, 16_384)
    """The most descriptors of each of those cases, in each view."""
