"""The star plot of André et al. 2012, laid out for an SVG of 240 × 200."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

CENTRE_X, CENTRE_Y, RADIUS = 120, 100, 48


@dataclass(frozen=True)
class Ray:
    """One concept. Its name grows with its value, and is underlined if annotated present."""

    name: str
    value: float
    present: bool
    angle: float

    def at(self, share: float) -> tuple[float, float]:
        x, y = math.sin(self.angle), -math.cos(self.angle)
        return round(CENTRE_X + RADIUS * share * x, 1), round(CENTRE_Y + RADIUS * share * y, 1)

    @property
    def size(self) -> float:
        return round(11 + 2 * self.value, 1)

    @property
    def anchor(self) -> str:
        across = math.sin(self.angle)
        return "middle" if abs(across) < 0.2 else "start" if across > 0 else "end"

    @property
    def lines(self) -> list[tuple[str, float, float]]:
        """The name's lines, each with its x and baseline, clear of the circle."""
        texts = textwrap.wrap(self.name.replace("_", " "), 10, max_lines=3, placeholder="…")
        x, y = self.at(1.15 if self.anchor == "middle" else 1.1)
        top = y - len(texts) * self.size * (1 + math.cos(self.angle)) / 2
        return [(text, x, round(top + (i + 0.8) * self.size, 1)) for i, text in enumerate(texts)]


def star(values: Mapping[str, float], annotated: Mapping[str, bool]) -> list[Ray]:
    return [
        Ray(name, min(max(value, 0), 1), annotated.get(name, False), math.tau * i / len(values))
        for i, (name, value) in enumerate(values.items())
    ]
