import pytest

from pcle_torch.atlas.results import Finding, Segment
from pcle_torch.report.answer.timeline import DISEASED, class_colours, timeline
from pcle_torch.report.pages import environment
from pcle_torch.report.wording import clock

COLOURS = class_colours(["benign", "<ill>"], "<ill>")


def segment(start, end, ill, unfamiliar=False):
    shares = {"benign": 1 - ill, "<ill>": ill}
    return Segment(start, end, shares, {}, unfamiliar, max(shares, key=shares.get), [], [], 1.0, 0)


@pytest.mark.parametrize("classes", [["a", "B"], ["B", "a", "c"], list("acdefgB")])
def test_only_the_diseased_class_has_its_colour(classes):
    known, unknown = class_colours(classes, " b"), class_colours(classes)
    assert [name for name, colour in known.items() if colour == DISEASED] == ["B"]
    assert len(set(known.values())) == len(classes)
    assert DISEASED not in unknown.values()


def test_the_bar_runs_from_start_to_end_and_leaves_gaps_empty():
    segments = [segment(10, 12, 0.0), segment(14, 15, 0.6, True), segment(16, 16, 1.0)]
    finding = Finding(14, 16, "<ill>", segments[2].probabilities, [], [], [1, 2], 0)
    bar = timeline(segments, [finding], COLOURS, 10, 20)
    assert [(span.left, span.width) for span in bar.segments] == [(0, 20), (40, 10), (60, 0.25)]
    assert [span.colour == DISEASED for span in bar.segments] == [False, True, True]
    assert [span.opacity for span in bar.segments] == [1, 0.44, 1]
    assert [(span.left, span.width) for span in bar.findings] == [(40, 20)]
    assert (bar.ticks[0], bar.ticks[-1]) == ((0, "0:10"), (100, "0:20"))

    markup = str(environment.get_template("timeline.html").module.timeline(bar))
    assert "0:14.0–0:15.0: &lt;ill&gt; 60%, unlike" in markup
    assert "<ill>" not in markup


def test_a_bar_may_be_empty_or_outgrow_its_end():
    assert timeline([], [], COLOURS).segments == []
    assert timeline([segment(0, 8, 0.0)], [], COLOURS, end=4).end == 8


def test_a_time_is_rounded_before_it_is_split():
    assert [clock(time) for time in (7.25001, 59.97, 3601)] == ["0:07.3", "1:00.0", "60:01.0"]
