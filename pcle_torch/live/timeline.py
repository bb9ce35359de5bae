"""The segments of a live source and the findings among them, within a bound on their number."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from pcle_torch.atlas.findings import UNCALIBRATED, findings_among, is_calibrated
from pcle_torch.atlas.fitted import Fitted
from pcle_torch.atlas.results import Finding, Segment

MOST = 64  # segments; beyond that, older ones are joined
RECENT = 24  # segments that are never joined, and can still be marked


class _Entry(NamedTuple):
    segment: Segment
    mark: Finding | None = None
    """What showed it to be clearly of one class."""


def sentence(finding: Finding) -> str:
    """For a finding that was made while the probe moves, when there is no whole to differ from."""
    cases = ", ".join(f"{x.id} ({x.label or 'unlabelled'})" for x in finding.neighbours[:3])
    return (
        f"The stretch from {finding.start:.1f} to {finding.end:.1f} s looks {finding.label} "
        f"({finding.probabilities[finding.label]:.2f}). It is most like {cases or 'no case'}."
    )


class Timeline:
    """`segments`, `findings` and `warnings` are replaced, never changed, as segments are added.

    A finding is a run of segments that is clearly not of the usual class, which is the one that
    most tissue has had so far. The diseased class is never the usual one.
    """

    def __init__(self, atlas: Fitted) -> None:
        self._atlas = atlas
        self._entries: list[_Entry] = []
        self._areas = Counter(dict.fromkeys(atlas.classes, 0))
        self.segments: list[Segment] = []
        self.findings: list[Finding] = []
        self.warnings: list[str] = []

    def add(self, segment: Segment) -> None:
        self._entries.append(_Entry(replace(segment, places=[])))
        if segment.label is not None:
            self._areas[segment.label] += round(segment.area)
        ranked = [name for name, _ in self._areas.most_common() if name != self._atlas.positive]
        # The runner-up may become the usual class, and by then this tissue may be long past.
        for label in reversed(ranked[:2]):
            self._mark(label)
        usual = ranked[0] if ranked else None
        if len(self._entries) > MOST:
            self._join_two(usual)
        self.segments = [replace(entry.segment, neighbours=[]) for entry in self._entries]
        self.findings = self._findings(usual)
        self.warnings = [sentence(finding) for finding in self.findings]
        if self.findings and not is_calibrated(self._atlas, usual):
            self.warnings.append(UNCALIBRATED)

    def _mark(self, usual: str) -> None:
        """A mark stays, although the limit that it passed rises with more tissue."""
        entries = self._entries
        for finding in findings_among(self._atlas, [entry.segment for entry in entries], usual):
            for row in finding.segments:
                if row >= len(entries) - RECENT:
                    entries[row] = entries[row]._replace(mark=finding)

    def _join_two(self, usual: str | None) -> None:
        """The two older neighbours that are shortest, and alike in their marks if any are."""
        entries = self._entries

        def cost(row: int) -> tuple[bool, float]:
            first, second = entries[row : row + 2]
            differ = _shown(first, usual) != _shown(second, usual)
            return differ, second.segment.end - first.segment.start

        row = min(range(len(entries) - RECENT - 1), key=cost)
        pair = entries[row : row + 2]
        mark = max(
            (entry.mark for entry in pair if entry.mark),
            key=lambda x: (x.label == self._atlas.positive, x.label != usual, _strength(x)),
            default=None,
        )
        entries[row : row + 2] = [_Entry(_joined(pair[0].segment, pair[1].segment), mark)]

    def _findings(self, usual: str | None) -> list[Finding]:
        entries, found = self._entries, []
        for label, group in groupby(range(len(entries)), lambda row: _shown(entries[row], usual)):
            if label is not None:
                rows = list(group)
                best = max((mark for row in rows if (mark := entries[row].mark)), key=_strength)
                start, end = entries[rows[0]].segment.start, entries[rows[-1]].segment.end
                found.append(replace(best, start=start, end=end, segments=rows))
        return sorted(found, key=_strength, reverse=True)


def _shown(entry: _Entry, usual: str | None) -> str | None:
    """The class of the finding that an entry is part of."""
    return entry.mark.label if entry.mark and entry.mark.label != usual else None


def _strength(finding: Finding) -> float:
    return finding.probabilities[finding.label]


def _joined(first: Segment, second: Segment) -> Segment:
    """Two segments as one, for display. Each counts by its area."""
    area = first.area + second.area

    def mean(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
        return {name: (one[name] * first.area + other[name] * second.area) / area for name in one}

    shares = mean(first.probabilities, second.probabilities)
    larger = max(first, second, key=lambda segment: segment.area)
    return replace(
        larger,
        start=first.start,
        end=second.end,
        probabilities=shares,
        concepts=mean(first.concepts, second.concepts),
        area=area,
    )
