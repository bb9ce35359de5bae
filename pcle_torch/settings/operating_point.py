"""What `classifier.operating_point` asks for."""

import re
from typing import NamedTuple

from pcle_torch.errors import InputError

MEASURES = {
    "npv": "negative predictive value",
    "ppv": "positive predictive value",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}
_FORM = re.compile(rf"(?:({'|'.join(MEASURES)}|threshold)>?[=:≥])?(\d*[.,]?\d+(?:e-\d+)?)(%?)")


class Goal(NamedTuple):
    measure: str
    """One of `MEASURES`, or `threshold`."""
    value: float

    @classmethod
    def read(cls, setting: object) -> "Goal":
        """From `npv=0.9`, `NPV=90%`, a bare threshold, or a mapping such as YAML's `npv: 0.9`."""
        text = str(setting)
        if isinstance(setting, dict):
            text = ",".join(f"{key}={value}" for key, value in setting.items())
        if found := _FORM.fullmatch("".join(text.casefold().split())):
            measure, number, percent = found.groups()
            goal = cls(measure or "threshold", float(number.replace(",", ".")))
            goal = goal._replace(value=goal.value / 100) if percent else goal
            if 0 < goal.value < 1 or (goal.value == 1 and goal.measure in MEASURES):
                return goal
        raise InputError(
            f"classifier.operating_point={text}: give one of {', '.join(MEASURES)} with a share "
            "between 0 and 1, as in npv=0.9, or a threshold on the probability, as in 0.3."
        )
