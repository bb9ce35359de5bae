"""How a cohort's tables are read."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class DataSettings:
    """The `data.*` keys."""

    cohort: str | None = None
    """A cohort's folder or table; commands use the simulated cohort without it."""
    positive: str | None = None
    """The diseased class, for sensitivity and specificity. Never guessed."""
    keep: list[str] = field(default_factory=list)
    """Other columns to keep; the rest may identify people and are dropped."""
