from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import pytest

from pcle_torch.atlas.findings import findings_among
from pcle_torch.atlas.results import Neighbour, Segment
from pcle_torch.live import timeline as module
from pcle_torch.live.timeline import MOST, Timeline

AREA = 11_000


def segment(second, coarse):
    shares = {"coarse": coarse, "fine": 1 - coarse}
    label = max(shares, key=shares.get)
    near = [Neighbour(f"near {second}", "p", label, 0.1)]
    return Segment(second, second + 1, shares, {"large": coarse}, False, label, near, [], AREA)


def fed(atlas, count, lesions):
    """A timeline of so many segments of a second each."""
    timeline = Timeline(atlas)
    for second in range(count):
        timeline.add(segment(second, 0.9999 if second in lesions else 0.0001))
    return timeline


def spans(timeline):
    return sorted((x.start, x.end, x.label) for x in timeline.findings)


def test_a_short_timeline_has_the_findings_of_a_query(atlas):
    segments = [segment(i, x) for i, x in enumerate([0.01, 0.02, 0.99, 0.9999, 0.01, 0.51, 0.01])]
    timeline = Timeline(atlas)
    for each in segments:
        timeline.add(each)
    assert timeline.findings == findings_among(atlas, segments, "fine") != []


def test_an_hour_costs_no_more_than_a_minute_and_loses_no_mark(atlas, monkeypatch):
    judged = []

    def counting(atlas, segments, label):
        judged.append((len(segments), sum(x.area for x in segments)))
        return findings_among(atlas, segments, label)

    monkeypatch.setattr(module, "findings_among", counting)
    timeline = fed(atlas, 3600, {5, 6, 7, 1800, 1801, 1802})
    assert max(judged) == (MOST + 1, 3600 * AREA)  # the rule is told of all the tissue
    assert len(timeline.segments) == MOST
    assert all(a.end == b.start for a, b in pairwise(timeline.segments))
    assert spans(timeline) == [(5, 8, "coarse"), (1800, 1803, "coarse")]
    for finding in timeline.findings:
        assert {timeline.segments[row].label for row in finding.segments} == {"coarse"}
        assert finding.neighbours[0].id == f"near {finding.start}"
    mean = sum(x.area * x.probabilities["coarse"] for x in timeline.segments) / (3600 * AREA)
    assert mean == pytest.approx((6 * 0.9999 + 3594 * 0.0001) / 3600)


def test_more_findings_than_fit_are_widened_and_not_lost(atlas):
    lesions = {second for second in range(600) if second % 10 < 3}
    timeline = fed(atlas, 600, lesions)
    assert len(timeline.segments) == MOST
    assert all(any(x.start <= second < x.end for x in timeline.findings) for second in lesions)


def test_the_diseased_class_is_marked_however_much_there_is_of_it(atlas):
    assert spans(fed(atlas, 12, set(range(10)))) == [(0, 10, "coarse")]


def test_with_no_diseased_class_the_rarer_one_is_marked_even_if_it_came_first(atlas):
    unranked = replace(atlas, settings=deepcopy(atlas.settings))
    unranked.settings.data.positive = None
    lesions = set(range(40))
    assert spans(fed(unranked, 45, lesions)) == [(40, 45, "fine")]
    assert spans(fed(unranked, 200, lesions)) == [(0, 40, "coarse")]
