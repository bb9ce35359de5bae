"""Cohorts that lack labels or patients."""

import json
from dataclasses import replace

import pytest
import torch

from pcle_torch import Atlas, Cohort, InputError, evaluate
from pcle_torch.atlas.examining import examine_case
from tests.cohorts import QUICK, quick_settings


def without(cohort, rows, **cells):
    cases = [replace(x, **cells) if row in rows else x for row, x in enumerate(cohort)]
    return replace(cohort, cases=tuple(cases))


@pytest.fixture(scope="module")
def sparse(stored_atlas, tmp_path_factory):
    """Only p0-0 (fine) and p1-0 (coarse) have labels."""
    atlas = Atlas.load(stored_atlas)
    cases = enumerate(atlas.index.cases)
    atlas.index.cases = [x if row in (0, 2) else replace(x, label=None) for row, x in cases]
    return atlas.save(tmp_path_factory.mktemp("sparse") / "atlas")


def test_labelled_cases_on_request(pcle, sparse, textures):
    words = "query", sparse, textures / "p2-0.png", "--json"
    [every], [known] = (json.loads(pcle(*words, *x)[1]) for x in ([], ["--labelled"]))
    assert every["neighbours"][0]["label"] is None
    for answer in (known, *known["segments"]):
        assert [case["id"] for case in answer["neighbours"]] == ["p0-0", "p1-0"]
    assert known["probabilities"] == every["probabilities"]


def test_suggestions_are_unsure_and_unlike_each_other(pcle, sparse, stored_atlas, tmp_path):
    atlas = Atlas.load(sparse)
    rows = atlas.index.outputs[atlas.method.signature.name] = torch.zeros(16, 2)
    rows[:, 0] = torch.tensor([0.1, 0.1, 0.9, 0.9, 0.5, 0.501, 0.3, *[0.11] * 9])
    rows[:, 1] = 1 - rows[:, 0]
    first, second = atlas.suggest(2)
    assert (first.patient, second.id) == ("p2", "p3-0")  # and not the first one's twin
    assert len({case.id for case in atlas.suggest(99)} - {"p0-0", "p1-0"}) == 14
    atlas.index.cases = [replace(case, label=None) for case in atlas.index.cases]
    assert [(x.patient, x.vote) for x in atlas.suggest(2)] == [("p3", None), ("p1", None)]
    out = pcle("suggest", sparse, "--top", 3, "--csv", tmp_path / "next.csv")[1]
    assert "16 cases from 8 patients; 2 labelled, from 2 patients" in out
    assert len((tmp_path / "next.csv").read_text().splitlines()) == 4
    assert Atlas.load(stored_atlas).suggest() == []


def test_an_evaluation_counts_the_labelled(textures):
    cohort, settings = without(Cohort.read(textures), range(11, 16), label=None), quick_settings()
    settings.stages, settings.protocol.folds = ["words"], 2
    counts = evaluate(cohort, settings).metrics["cohort"]
    assert (counts["cases"], counts["labelled_cases"], counts["labelled_patients"]) == (16, 11, 6)


@pytest.mark.parametrize("rows", [range(16), [3]])
def test_what_holds_patients_out_needs_them_all(textures, rows):
    cohort = without(Cohort.read(textures), rows, patient="")
    for stage in ("classifier", "metric", "embedding"):
        with pytest.raises(InputError, match=r"every case's `patient`.*row 5"):
            Atlas.fit(cohort, quick_settings(stages=[stage]))
    with pytest.raises(InputError, match="an evaluation needs every case's `patient`"):
        evaluate(cohort, quick_settings(stages=["words"]))
    if len(rows) == 1:
        with pytest.raises(InputError, match=r"stages=\[words\]"):
            Atlas.fit(cohort, quick_settings())
        atlas = Atlas.fit(cohort, quick_settings(stages=["words"]))
        assert not atlas.query(textures / "p0-0.png").unfamiliar_checked


def test_from_class_folders_to_a_search(pcle, textures, tmp_path):
    for case in Cohort.read(textures)[:6]:
        (folder := tmp_path / "in" / case.label).mkdir(parents=True, exist_ok=True)
        (folder / f"x{case.id}.png").write_bytes(case.recordings[0].path.read_bytes())
    assert pcle("init", tmp_path / "in")[0] == 0
    status, _, err = pcle("train", f"data.cohort={tmp_path / 'in'}", f"output={tmp_path}", *QUICK)
    assert status == 0 and "6 cases of unknown patients" in err and "only searches" in err
    atlas = Atlas.load(tmp_path / "atlas")
    result = atlas.query(textures / "p7-0.png")
    assert (result.label, result.classifier) == ("coarse", "neighbour_vote")
    assert "without patients" in result.warnings[-1]
    [own] = atlas.answer(examine_case(atlas, 0), 9, atlas.index.cases[0])
    assert {x.id for x in own.neighbours} == {x.id for x in atlas.index.cases[1:]}
    with pytest.raises(InputError, match="unknown patients"):
        evaluate(Cohort.read(textures)[6:], quick_settings(atlas=str(tmp_path / "atlas")))
