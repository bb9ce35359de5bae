"""An answer shows its scale, and says when there is a reason to doubt it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError
from pcle_torch.atlas.results import UNCHECKED, Neighbour, contradiction
from pcle_torch.cohort.cohort import Recording
from pcle_torch.pipeline.corpus.doubts import NOT_ONE_FIELD
from pcle_torch.pipeline.corpus.pixel_sizes import disagreements, scale_of
from tests.cohorts import SIGMAS, quick_settings, texture, texture_cohort


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    """An atlas whose scale comes from the column: 112 px over 89.6 µm."""
    folder = tmp_path_factory.mktemp("scaled")
    cohort = texture_cohort(folder, lambda _, row: row.update({"Field (µm)": "89.6 µm"}))
    return Atlas.fit(Cohort.read(cohort), quick_settings()).save(folder / "atlas")


@pytest.fixture
def disc(tmp_path):
    """A field 400 px across, off the centre of a wider screen, at 0.2 µm a pixel."""
    tissue = Image.fromarray(texture(SIGMAS["coarse"], 99)).resize((448, 448), Image.BICUBIC)
    y, x = np.mgrid[:448, :448] - 223.5
    screen = np.pad(np.asarray(tissue) * (x**2 + y**2 <= 200**2), ((0, 0), (30, 170)))
    Image.fromarray(screen).save(tmp_path / "disc.png")
    return tmp_path / "disc.png"


def test_a_field_of_view_gives_the_scale(scaled, disc):
    atlas = Atlas.load(scaled)
    assert atlas.settings.pixel_size_um == pytest.approx(0.8)
    result, given = atlas.query(disc, field_um=80), atlas.query(disc, pixel_size_um=0.2)
    assert (result.scale.source, given.scale.source) == ("field", "given")
    assert result.scale.pixel_size_um == pytest.approx(0.2, rel=0.05)  # the rim is trimmed
    assert result.probabilities == pytest.approx(given.probabilities, abs=0.05)
    assert result.warnings == given.warnings == [UNCHECKED]
    assert NOT_ONE_FIELD in atlas.query(texture(2, 1, 256)[:100], field_um=200).warnings


def test_every_form_of_the_answer_shows_the_scale(scaled, disc, pcle, tmp_path):
    page, table = tmp_path / "q.html", tmp_path / "q.csv"
    text = pcle("query", scaled, disc, "--field-um", 80, "--html", page, "--csv", table)[1]
    assert "from the field of view (80 µm across), brought to the atlas's 0.8 µm" in text
    assert "from the field of view (80 µm across)" in page.read_text(encoding="utf-8")
    assert table.read_text(encoding="utf-8").splitlines()[1].endswith(",field")
    (found,) = json.loads(pcle("query", scaled, disc, "--json")[1])
    assert found["scale"]["source"] == "assumed"
    assert found["scale"]["pixel_size_um"] == pytest.approx(0.8)
    assert any("may be wrong" in x and "--field-um" in x for x in found["warnings"])


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        ({"field_um": 0.24}, "in µm"),
        ({"field_um": float("nan")}, "in µm"),
        ({"field_um": 24_000}, "too far"),
        ({"field_um": 80, "pixel_size_um": 0.2}, "not both"),
    ],
)
def test_a_scale_that_cannot_be_meant_is_refused(scaled, disc, scale, cause):
    with pytest.raises(InputError, match=cause):
        Atlas.load(scaled).query(disc, **scale)


def test_a_field_in_millimetres_is_refused_in_the_table(tmp_path):
    with pytest.raises(InputError, match=r"field_um '0\.24' is no field of view"):
        Cohort.read(texture_cohort(tmp_path, lambda _, row: row.update(field_um=0.24)))


@pytest.mark.parametrize(
    ("given", "field", "stated", "working", "expected", "overruled"),
    [
        (0.5, 240, 0.1, 1.0, (0.5, "given"), 2),
        (0.42, 240, 0.39, 1.0, (0.42, "given"), 0),
        (None, 240, 0.1, 1.0, (0.4, "field"), 1),
        (None, None, 0.1, 1.0, (0.1, "file"), 0),
        (None, None, None, 1.0, (1.0, "assumed"), 0),
        (None, None, None, None, (None, "unknown"), 0),
    ],
)
def test_which_scale_counts(given, field, stated, working, expected, overruled):
    recording = Recording(None, pixel_size_um=given, field_um=field)
    scale = scale_of(recording, stated, 600, working)
    assert (scale.pixel_size_um, scale.source) == expected
    assert len(disagreements(recording, stated, scale)) == overruled


def test_a_file_of_the_atlas_is_named_under_any_name(stored_atlas, textures, tmp_path):
    atlas = Atlas.load(stored_atlas)
    result = atlas.query(shutil.copy(textures / "p3-1.png", tmp_path / "new.png"))
    assert result.held_as == ["p3-1"]
    assert "already in the atlas, as p3-1" in result.warnings[0]
    assert not atlas.query(texture(2, 99)).held_as


def test_a_class_that_no_neighbour_has_is_doubted(stored_atlas):
    atlas, tissue = Atlas.load(stored_atlas), texture(SIGMAS["coarse"], 99)
    result = atlas.query(tissue)
    assert (result.label, result.unfamiliar_checked) == ("coarse", False)
    assert result.warnings == [UNCHECKED]
    for labels in (["fine", "coarse"], [None], []):
        near = [Neighbour("a", "p", label, 0.1) for label in labels]
        assert not contradiction(replace(result, neighbours=near))
    others = tuple(replace(case, label="fine") for case in atlas.index.cases)
    atlas = replace(atlas, index=replace(atlas.index, cases=others))
    assert "coarse, but none of the nearest cases is (5 fine)" in atlas.query(tissue).warnings[0]
