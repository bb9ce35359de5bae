"""What a preset had to reduce or skip on a cohort."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pcle_torch.evaluation.scoring import Scores
from pcle_torch.pipeline.sizes import Reduction, fewer_dimensions
from pcle_torch.settings import Settings

SKIPPED = "skipped"
"""A fold's only score for a method that it had too little data for: the reason."""


@dataclass
class Adjustments:
    reduced: list[Reduction] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason, by method."""

    def note_folds(self, results: Sequence[dict[str, Scores]], settings: Settings) -> None:
        """Take in what the folds found. A method is skipped if any fold could not fit it."""
        for method in results[0]:
            scores = [result[method] for result in results]
            if reasons := [str(own[SKIPPED]) for own in scores if SKIPPED in own]:
                self.skipped[method] = f"in {len(reasons)} of {len(scores)} fits, {reasons[0]}"
            elif sizes := [int(own["reduced_to"]) for own in scores if "reduced_to" in own]:
                self.reduced.append(fewer_dimensions(settings, method, min(sizes)))

    def sentences(self) -> list[str]:
        """Methods that fared alike share one."""
        reduced: dict[Reduction, list[str]] = {}
        skipped: dict[str, list[str]] = {}
        for each in self.reduced:
            reduced.setdefault(replace(each, method=None), []).append(each.method or "")
        for method, reason in self.skipped.items():
            skipped.setdefault(reason, []).append(method)
        return [
            *(str(replace(each, method=", ".join(names))) for each, names in reduced.items()),
            *(f"Skipped {', '.join(names)}: {reason}." for reason, names in skipped.items()),
        ]

    def metrics(self) -> dict[str, Any]:
        skipped = [{"method": method, "reason": why} for method, why in self.skipped.items()]
        return {"reduced": [asdict(each) for each in self.reduced], "skipped": skipped}
