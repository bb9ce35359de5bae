import json

import numpy as np
import pytest
import torch
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError
from pcle_torch.atlas.explain import Explainer
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.report.stars import star
from tests.cohorts import QUICK, quick_settings, texture, texture_cohort

HOSTILE = "<b>&blobs"


def annotate(_, row):
    row.update({f"concept:{HOSTILE}": int(row["label"] == "coarse"), "concept:always": 1})


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return texture_cohort(tmp_path_factory.mktemp("concepts"), annotate)


@pytest.fixture(scope="module")
def atlas(cohort):
    return Atlas.load(Atlas.fit(Cohort.read(cohort), quick_settings()).save(cohort / "atlas"))


def test_a_query_estimates_concepts_and_says_which_it_cannot(atlas, tmp_path):
    for sigma, expected in ((4.0, 1), (1.0, 0)):
        Image.fromarray(texture(sigma, 99)).save(tmp_path / "q.png")
        result = atlas.query(tmp_path / "q.png")
        assert result.concepts == {HOSTILE: pytest.approx(expected, abs=0.3)}
        assert "No estimate of always" in result.warnings[0]


def test_the_heat_map_is_hot_where_the_concept_is(atlas):
    image = torch.from_numpy(np.hstack([texture(4.0, 7, 160), texture(1.0, 8, 160)]))
    explainer = Explainer.of(atlas.method.concepts, atlas.examine([]))
    heat = explainer.heat_maps(Mosaic(image, torch.ones_like(image, dtype=bool)))[0]
    assert heat[:, :35].nanmean() > 0.7 and heat[:, 45:].nanmean() < 0.2


def test_the_words_for_a_concept_show_it(atlas):
    explainer = Explainer.of(atlas.method.concepts, atlas.examine([]))
    patches = explainer.typical_patches(explainer.lexicons[0], atlas.index.mosaics, list(range(16)))
    weights = explainer.weights[0]
    pro, contra = (patches[int(word)][0].image for word in (weights.argmax(), weights.argmin()))
    assert pro.shape == (25, 25)
    assert pro.float().diff().abs().mean() < 0.5 * contra.float().diff().abs().mean()


def test_a_star_grows_and_underlines():
    up, right, *_ = star({"a": 1.0, "b": 0.5, "c": 0.0, "d": 2.0}, {"a": False, "b": True})
    assert (up.at(up.value), right.at(right.value)) == ((120, 52), (144, 100))
    assert up.size > right.size and (up.present, right.present) == (False, True)


def test_pages_show_stars_and_keep_names_as_text(pcle, cohort, tmp_path):
    assert pcle("train", f"data.cohort={cohort}", f"output={tmp_path}", *QUICK)[0] == 0
    out = pcle("query", tmp_path, cohort / "p1-0.png", "--json", "--html", tmp_path / "q.html")[1]
    assert list(json.loads(out)[0]["concepts"]) == [HOSTILE]
    page = (tmp_path / "q.html").read_text()
    assert page.count('class="star"') == 6 and page.count("Heat map of") == 1
    assert HOSTILE not in page + (tmp_path / "words.html").read_text()


def test_later_stages_use_the_learned_signature(cohort):
    stages = ["words", "metric", "semantics", "classifier"]
    atlas = Atlas.fit(Cohort.read(cohort), quick_settings(stages=stages))
    learned = atlas.method.signature.name
    assert atlas.method.name == "dense_sift_end_to_end"
    assert {f"fisher({learned})", f"classifier({learned})"} <= set(atlas.states)


@pytest.mark.parametrize("values", [{"stages": ["semantics"]}, {"method": "semantic"}])
def test_semantics_without_concepts_names_the_column(textures, values):
    with pytest.raises(InputError, match="concept:NAME"):
        Atlas.fit(Cohort.read(textures), quick_settings(**values))
