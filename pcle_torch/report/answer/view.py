"""What answer.html draws, and what answer.js needs to move from one part of it to another.

A picture is an address in the app, and a name that begins with `#` in a page that holds it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pcle_torch.atlas.findings import sentence
from pcle_torch.atlas.results import (
    RARE_CLASS,
    SIMULATED,
    Finding,
    Neighbour,
    Place,
    QueryResult,
    Segment,
)
from pcle_torch.report.answer.timeline import Timeline, timeline
from pcle_torch.report.answer.tissue import Tissue
from pcle_torch.report.answer.verdict import SMALL_REGION
from pcle_torch.report.pages import Card
from pcle_torch.report.scale_bar import ScaleBar
from pcle_torch.report.stars import Ray, star
from pcle_torch.report.wording import clock

Outline = tuple[int, list[float]]
"""A mosaic's number, and a box on it."""


def outline(place: Place) -> Outline:
    return place.mosaic, [round(share, 4) for share in place.box]


class Drawn(NamedTuple):
    """The pictures of one mosaic."""

    plain: str
    small: str | None
    layers: dict[str, str]
    """Its heat maps, under `classes` and under each concept's number."""


class Match(NamedTuple):
    """A neighbour's picture, with the places here and on it that are most alike."""

    picture: str | None
    here: Outline | None = None
    there: Outline | None = None
    ask: str | None = None
    """An address that gives the match, if it is not yet known."""
    rulers: Sequence[ScaleBar] = ()


class Video(NamedTuple):
    """The playback of one recording, from `start` to `end` seconds of it."""

    address: str | None
    recording: int | None = None
    """None where that is not known, so that no timeline can be tied to it."""
    start: float = 0.0
    end: float = 0.0
    absence: str = ""
    """Why there is no address."""


@dataclass(frozen=True)
class Part:
    """The whole, a segment or a finding, each as an answer of its own."""

    name: str
    result: QueryResult
    matches: list[Match]
    source: Segment | Finding | None = None


@dataclass
class Answer:
    result: QueryResult
    tissue: Tissue
    mosaics: list[Drawn]
    videos: Sequence[Video]
    card: Callable[[str], tuple[str | None, Card]]
    """A case's page and card, by its id."""
    match: Callable[[Neighbour, int | None], Match]
    """With one segment, or with the whole."""
    histology: Sequence[tuple[str | None, Card]]
    source: Callable[[str], str] = str
    """What a picture's `src` is."""
    chosen: int | None = None
    """The mosaic to open with."""

    @property
    def warnings(self) -> list[str]:
        """Those that the page does not give in a form of its own."""
        given = {
            SIMULATED,
            SMALL_REGION,
            *(RARE_CLASS.format(label=x) for x in self.tissue.colours),
        }
        given |= {sentence(x, self.result.label) for x in self.result.findings}
        return [warning for warning in self.result.warnings if warning not in given]

    @property
    def doubted(self) -> list[str]:
        """The classes that segments have, but neither the whole nor a finding.

        Healthy stretches cast no doubt on a recording that is called diseased.
        """
        if self.result.label == self.tissue.atlas.positive:
            return []
        told = {self.result.label, *(finding.label for finding in self.result.findings)}
        return sorted({x.label for x in self.result.segments if x.label and x.label not in told})

    @property
    def has_matches(self) -> bool:
        """Whether a neighbour has a box, or may get one. That takes a picture on both sides."""
        return any(match.there or match.ask for match in self.whole.matches)

    @property
    def rays(self) -> list[Ray]:
        return star(self.result.concepts, {})

    @cached_property
    def whole(self) -> Part:
        matches = [self.match(case, None) for case in self.result.neighbours]
        return Part("The whole recording", self.result, matches)

    @cached_property
    def findings(self) -> list[Part]:
        return [self._finding(finding) for finding in self.result.findings]

    @cached_property
    def segments(self) -> list[Part]:
        """There are none to move between without a time or a finding."""
        own = self.result.segments
        if not (self.result.findings or any(segment.end for segment in own)):
            return []
        return [self._part(s, s.concepts, s.unfamiliar, number) for number, s in enumerate(own)]

    @cached_property
    def players(self) -> list[tuple[Video, Timeline | None]]:
        """Each recording that has a video or times, with its timeline."""
        timed = {segment.recording for segment in self.result.segments if segment.end}
        unplayed = sorted(timed - {video.recording for video in self.videos})
        videos = [*self.videos, *(Video(None, number) for number in unplayed)]
        return [(x, self._timeline(x) if x.recording in timed else None) for x in videos]

    @cached_property
    def cases(self) -> dict[str, int]:
        """A number for each case that is any part's neighbour."""
        parts = [self.whole, *self.findings, *self.segments]
        ids = dict.fromkeys(case.id for part in parts for case in part.result.neighbours)
        return {case: number for number, case in enumerate(ids)}

    @cached_property
    def first(self) -> int:
        """The mosaic that is shown first: the strongest finding's, or the one with most tissue."""
        if self.chosen is not None:
            return self.chosen
        if places := [place for finding in self.result.findings for place in finding.places]:
            return places[0].mosaic
        return max(range(len(self.tissue)), key=self.tissue.area, default=0)

    @property
    def flagged(self) -> set[int]:
        """The mosaics that hold a finding."""
        return {place.mosaic for finding in self.result.findings for place in finding.places}

    @property
    def data(self) -> dict[str, object]:
        return {
            "first": self.first,
            "mosaics": [
                x._asdict() | {"rulers": self.tissue.rulers(i)} for i, x in enumerate(self.mosaics)
            ],
            "whole": self._data(self.whole),
            "findings": [self._data(part) for part in self.findings],
            "segments": [self._data(part) for part in self.segments],
        }

    def _timeline(self, video: Video) -> Timeline:
        segments = [x for x in self.result.segments if x.recording == video.recording]
        findings = [x for x in self.result.findings if x.recording == video.recording]
        return timeline(segments, findings, self.tissue.colours, video.start, video.end)

    def _finding(self, finding: Finding) -> Part:
        own = [self.result.segments[number] for number in finding.segments]
        area = sum(segment.area for segment in own)
        concepts = {
            name: sum(segment.concepts[name] * segment.area for segment in own) / area
            for name in own[0].concepts
        }
        shares = [segment.probabilities[finding.label] for segment in own]
        surest = finding.segments[shares.index(max(shares))]
        return self._part(finding, concepts, all(segment.unfamiliar for segment in own), surest)

    def _part(
        self, source: Segment | Finding, concepts: dict[str, float], unfamiliar: bool, segment: int
    ) -> Part:
        name = f"{clock(source.start)}–{clock(source.end)}" if source.end else "one place"
        if any(other.recording for other in self.result.segments):
            name += f" of recording {source.recording + 1}"
        result = replace(
            self.result,
            label=source.label,
            probabilities=source.probabilities,
            neighbours=source.neighbours,
            concepts=concepts,
            unfamiliar=unfamiliar,
            findings=[],
        )
        return Part(name, result, [self.match(x, segment) for x in source.neighbours], source)

    def _data(self, part: Part) -> dict[str, object]:
        concepts, source = self.tissue.atlas.concepts, part.source
        data: dict[str, object] = {
            "name": part.name,
            "concepts": [round(part.result.concepts.get(name, 0), 2) for name in concepts],
            "neighbours": [
                {"case": self.cases[case.id], "distance": f"{case.distance:.3f}"} | match._asdict()
                for case, match in zip(part.result.neighbours, part.matches, strict=True)
            ],
            "places": [outline(place) for place in source.places] if source else [],
        }
        if source:
            data |= {"recording": source.recording, "start": source.start, "end": source.end}
        return data
