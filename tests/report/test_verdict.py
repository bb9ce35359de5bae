import math
import re
from dataclasses import replace

import pytest
from PIL import ImageColor

from pcle_torch.atlas.results import Finding, Neighbour, QueryResult, Segment
from pcle_torch.report.answer.timeline import AGAINST, FOR, PALEST, class_colours, timeline
from pcle_torch.report.answer.verdict import verdict
from pcle_torch.report.pages import environment


def result(label, ill, near=None, **values):
    neighbours, shares = [Neighbour("a", "p", near or label, 0.1)], {"well": 1 - ill, "ill": ill}
    return QueryResult("x", "m", neighbours, label, "svm", shares, {}, [], **values)


def shown(answer):
    markup = str(environment.get_template("parts.html").module.estimate(answer))
    return " ".join(re.sub("<[^>]*>", " ", markup).split())


def test_a_flagged_answer_does_not_look_sure():
    sure = result("well", 0.01)
    assert shown(sure) == "Estimated class well 99% well 99% ill 1%"
    assert shown(replace(sure, unfamiliar=True)) == (
        "Estimated class No reliable class A guess only: well 99% (unreliable) "
        "This is unlike the cases in the atlas."
    )
    assert "(uncertain) None of the nearest cases is well." in shown(result("well", 0.01, "ill"))


def test_only_a_finding_of_another_class_casts_doubt():
    """Under max pooling, the finding is what gave the whole its class."""
    findings = [Finding(0, 1, "ill", {"well": 0.1, "ill": 0.9}, [], [], [0])]
    assert shown(result("ill", 0.9, findings=findings)) == shown(result("ill", 0.9))
    assert "well 80% overall (uncertain) But part of it looks ill." in shown(
        result("well", 0.2, findings=findings)
    )


@pytest.mark.parametrize(
    ("label", "ill", "threshold", "reason"),
    [
        ("ill", 0.3, 0.2, "well is more probable (70%). This atlas is set to call ill from 20% on"),
        (
            "well",
            0.6,
            0.8,
            "ill is more probable (60%). This atlas is set to call ill only from 80",
        ),
        ("ill", 0.3, None, "well is more probable (70%). The atlas has few ill cases"),
    ],
)
def test_a_class_that_is_not_the_most_probable_is_explained(label, ill, threshold, reason):
    answer = result(label, ill, threshold=threshold)
    assert f"Called {label}, although {reason}" in shown(answer)
    assert (verdict(answer).trust, verdict(answer).shares[0][0]) == ("uncertain", label)
    assert verdict(result("ill", 0.9, threshold=threshold)).outweighed is None


def test_a_segment_that_is_called_against_the_odds_is_still_seen():
    segment = Segment(0, 1, {"well": 0.95, "ill": 0.05}, {}, False, "ill", [], [], 1.0)
    assert timeline([segment], [], class_colours(["well", "ill"])).segments[0].opacity == PALEST


@pytest.mark.parametrize("positive", [None, "a"])
def test_no_class_is_green(positive):
    for red, green, blue in map(ImageColor.getrgb, class_colours("abcdefgh", positive).values()):
        assert green <= max(red, blue)


@pytest.mark.parametrize("positive", [None, "a"])
@pytest.mark.parametrize("heat", [FOR, AGAINST])
def test_no_class_has_the_colour_of_a_concept(heat, positive):
    for colour in class_colours("abcdefgh", positive).values():
        assert math.dist(ImageColor.getrgb(heat), ImageColor.getrgb(colour)) > 100
