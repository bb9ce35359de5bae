"""The colours of classes and concepts, and a recording's segments laid out along a bar."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from pcle_torch.atlas.results import Finding, Segment
from pcle_torch.cohort.cells import folded
from pcle_torch.report.wording import clock, percent

# Mostly from Okabe and Ito's palette for colour blindness. None is green, which reads as healthy.
DISEASED = "#d55e00"
BESIDE_DISEASED = ("#0072b2", "#f0e442", "#cc79a7", "#56b4e9", "#8c6d31", "#332288")
UNRANKED = ("#7b3fa0", "#d9b300", "#56b4e9", "#cc79a7", "#8c6d31", "#332288")
"""Where the diseased class is not known, the first colours are neither calm nor alarming."""
NO_CLASS = "#66727f"
FOR, AGAINST = "#ff14c8", "#00e6c3"
"""Of a concept's heat map. No class has them, so that it is not read as a diagnosis."""

PALEST = 0.3  # the opacity of a class that is no likelier than the others
NARROWEST = 0.25  # per cent of the bar
TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)
MOST_TICKS = 8


def class_colours(classes: Sequence[str], positive: str | None = None) -> dict[str, str]:
    """Each class's colour, as `#rrggbb`. `positive` is `data.positive`, the diseased class."""
    diseased = [name for name in classes if positive and folded(name) == folded(positive)]
    others = cycle(BESIDE_DISEASED if diseased else UNRANKED)
    return {name: DISEASED if name in diseased else next(others) for name in classes}


def sureness(share: float, classes: int) -> float:
    """A class's probability on a scale from 0, an even guess among `classes`, to 1.

    A class that is called against the odds has 0.
    """
    return max(share * classes - 1, 0) / max(classes - 1, 1)


@dataclass(frozen=True)
class Span:
    """A segment or a finding on the bar."""

    left: float
    width: float
    """Both in per cent of the bar."""
    colour: str
    opacity: float
    title: str
    unfamiliar: bool = False


@dataclass(frozen=True)
class Timeline:
    """What the macro `timeline` of timeline.html draws."""

    start: float
    end: float
    segments: list[Span]
    findings: list[Span]
    ticks: list[tuple[float, str]]
    colours: dict[str, str]
    """Of the classes that are on the bar."""


def timeline(
    segments: Sequence[Segment],
    findings: Sequence[Finding],
    colours: Mapping[str, str],
    start: float = 0.0,
    end: float = 0.0,
) -> Timeline:
    """One recording's bar, from `start` to `end` seconds or to its last segment, if that is later.

    What no segment covers is drawn as a gap with no usable tissue.
    """
    end = max(end, start + 1e-3, *(segment.end for segment in segments))
    scale = 100 / (end - start)

    def span(part: Segment | Finding, unfamiliar: bool = False) -> Span:
        width = max((part.end - part.start) * scale, NARROWEST)
        left = min((part.start - start) * scale, 100 - width)
        title, colour, opacity = f"{clock(part.start)}–{clock(part.end)}", NO_CLASS, 1.0
        if part.label is not None:
            share, colour = part.probabilities[part.label], colours[part.label]
            title += f": {part.label} {percent(share)}"
            opacity = PALEST + (1 - PALEST) * sureness(share, len(part.probabilities))
        title += ", unlike the atlas's cases" if unfamiliar else ""
        return Span(round(left, 3), round(width, 3), colour, round(opacity, 2), title, unfamiliar)

    step = next((s for s in TICK_SECONDS if end - start <= s * MOST_TICKS), end - start)
    seconds = [step * i for i in range(math.ceil(start / step), math.floor(end / step) + 1)]
    shown = {segment.label for segment in segments}
    return Timeline(
        start,
        end,
        [span(segment, segment.unfamiliar) for segment in segments],
        [span(finding) for finding in findings],
        [(round((time - start) * scale, 3), clock(time).removesuffix(".0")) for time in seconds],
        {name: colour for name, colour in colours.items() if name in shown},
    )
