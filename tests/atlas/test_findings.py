"""Findings under `classifier.pooling=max`, where one stretch decides the recording's class."""

from dataclasses import replace

import pytest
from PIL import Image

from pcle_torch import Atlas
from pcle_torch.atlas.findings import UNCALIBRATED, findings_among, is_calibrated, usual_class
from tests.atlas.test_segments import LESION, second, strip, sweep
from tests.evaluation.test_pooling import settings_for, write_cohort
from tests.live.test_timeline import segment


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    """Only one of the four pictures of a coarse case is coarse."""
    folder = tmp_path_factory.mktemp("partial")
    return Atlas.load(Atlas.fit(write_cohort(folder), settings_for("max")).save(folder / "atlas"))


def test_the_stretch_that_decides_is_reported_and_the_healthy_ones_are_not(atlas):
    result = atlas.query(sweep(LESION))
    (finding,) = result.findings
    assert result.label == finding.label == "coarse"
    assert (finding.start, finding.end) == pytest.approx((second(600), second(800)), abs=0.6)
    assert "looks coarse" in result.warnings[0]
    assert "unlike the rest" in result.warnings[0]
    assert is_calibrated(atlas, "fine")
    assert UNCALIBRATED not in result.warnings


@pytest.mark.parametrize(
    ("kinds", "label"), [(["fine"] * 5, "fine"), (["coarse", "fine", "coarse"], "coarse")]
)
def test_healthy_tissue_is_never_a_warning(atlas, kinds, label):
    result = atlas.query(sweep(strip(*kinds)))
    assert "fine" in {x.label for x in result.segments}
    assert (result.label, result.findings) == (label, [])


def test_the_usual_class_goes_by_area_and_a_negative_label_hides_no_lesion(atlas):
    segments = [segment(i, x) for i, x in enumerate([0.9999, 0.9999, 0.0001])]
    assert usual_class(atlas, segments, "coarse") == "coarse"
    assert findings_among(atlas, segments, "coarse") == []
    assert usual_class(atlas, segments, "fine") == "fine"
    segments[2] = replace(segments[2], area=3 * segments[2].area)
    assert usual_class(atlas, segments, "coarse") == "fine"
    assert usual_class(atlas, [], "coarse") == "coarse"


def test_the_page_words_the_finding_alike(pcle, atlas, tmp_path):
    Image.fromarray(LESION).save(picture := tmp_path / "lesion.png")
    stored, page = atlas.save(tmp_path / "atlas"), tmp_path / "page.html"
    assert pcle("query", stored, picture, "--html", page)[0] == 0
    text = page.read_text("utf-8")
    assert text.count("unlike the rest") == 1
    assert "disagrees with the whole" not in text
