"""The deep view, fusion and chosen radii, in atlases and evaluations."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError, evaluate
from pcle_torch.nn.deep import DeepTokens
from tests.cohorts import QUICK, quick_settings, texture, texture_cohort
from tests.networks import tiny_dino


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_dino(tmp_path_factory.mktemp("dino"))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    def annotate(number, row):
        row["concept:blobs"] = "" if number == 3 else int(row["label"] == "coarse")

    return texture_cohort(tmp_path_factory.mktemp("fusion"), annotate)


def settings(model, **values):
    own = quick_settings(**values)
    own.deep.model, own.deep.words, own.texton.words, own.protocol.folds = model, 12, 12, 2
    return own


def test_tokens_feed_every_stage_from_one_pass_of_the_network(cohort, model, monkeypatch):
    calls, together = [], DeepTokens.together
    monkeypatch.setattr(DeepTokens, "together", lambda *a: calls.extend(a[1]) or together(*a))
    names = ["deep", "deep_words", "deep_words_end_to_end", "semantic_deep_words", "mvmme_deep"]
    metrics = evaluate(Cohort.read(cohort), settings(model, methods=names, cache=None)).metrics
    assert len(calls) == 16
    assert min(metrics["methods"][name]["svm_accuracy"] for name in names) > 0.85


def test_cached_tokens_serve_only_the_precision_that_made_them(
    cohort, model, tmp_path, monkeypatch
):
    calls, together = [], DeepTokens.together
    monkeypatch.setattr(DeepTokens, "together", lambda *a: calls.extend(a[1]) or together(*a))

    def fit(native):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
        own = settings(model, method="deep_words", stages=["words"], cache=str(tmp_path))
        calls.clear()
        atlas = Atlas.fit(Cohort.read(cohort), own)
        return len(calls), atlas.states[atlas.method.signature.name]["centres"]

    (first, exact), (second, rounded), (third, again) = fit(False), fit(True), fit(False)
    assert (first, second, third) == (16, 16, 0)
    assert exact.equal(again) and not exact.equal(rounded)


def test_the_best_experiment_trains_answers_and_explains(pcle, cohort, model, tmp_path):
    words = [f"data.cohort={cohort}", f"output={tmp_path}", f"deep.model='{model}'", *QUICK]
    status, _, error = pcle("train", "experiment=best", *words, "deep.words=12", "texton.words=12")
    assert status == 0, error
    Image.fromarray(texture(4.0, 99)).save(tmp_path / "q.png")
    out = pcle("query", tmp_path, tmp_path / "q.png", "--json", "--html", tmp_path / "q.html")[1]
    (result,) = json.loads(out)
    assert (result["method"], result["label"]) == ("fused", "coarse")
    assert {case["label"] for case in result["neighbours"]} == {"coarse"}
    assert result["concepts"]["blobs"] > 0.7 and "Heat map of" in (tmp_path / "q.html").read_text()


def test_an_atlas_refuses_other_weights(cohort, model, tmp_path):
    Atlas.fit(Cohort.read(cohort), settings(model, method="deep")).save(tmp_path / "atlas")
    moved = shutil.copytree(model, tmp_path / "moved")
    found = Atlas.load(tmp_path / "atlas", model=moved).query(cohort / "p0-0.png")
    assert found.neighbours[0].id == "p0-0" and found.neighbours[0].distance < 1e-6
    with pytest.raises(InputError, match="not the weights"):
        Atlas.load(tmp_path / "atlas", model=tiny_dino(tmp_path / "other", 1)).query(
            cohort / "p0-0.png"
        )


def test_fusion_scores_chance_on_labels_that_only_name_patients(tmp_path):
    def by_patient(number, row):
        rng = np.random.default_rng(number // 2)
        row["label"] = "ab"[rng.integers(2)]
        Image.fromarray(texture(rng.uniform(1, 5, 2), number)).save(tmp_path / row["path"])

    cohort = Cohort.read(texture_cohort(tmp_path, by_patient, patients=40))
    figures = evaluate(cohort, settings("", methods=["fused_classical"])).metrics["methods"]
    assert max(figures["fused_classical"][f"{c}_accuracy"] for c in ("knn", "svm")) < 0.68


def test_all_downloads_no_model(cohort):
    own = settings("no such model", methods="all", stages=["words"])
    assert not {"deep", "fused"} & set(evaluate(Cohort.read(cohort), own).metrics["methods"])


@pytest.mark.parametrize("grain_tells", [True, False])
def test_radii_follow_the_scale_that_tells_the_classes(tmp_path, grain_tells):
    def draw(number, row):
        """Tiles of stripes. The class is their grain, or whether large areas share a direction."""
        rng = np.random.default_rng(number)
        one = (row["label"] == "fine", rng.random() < 0.5)
        rough, aligned = one if grain_tells else one[::-1]
        angles = rng.uniform(0, np.pi, (2, 2) if aligned else (6, 6))
        angles = np.kron(angles, np.ones((216 // len(angles),) * 2))
        y, x = np.mgrid[:216, :216]
        stripes = np.sin(0.8 * (x * np.cos(angles) + y * np.sin(angles)))
        pixels = 128 + 50 * stripes + rng.normal(0, 22 if rough else 2, stripes.shape)
        Image.fromarray(pixels.clip(10, 250).astype(np.uint8)).save(tmp_path / row["path"])

    own = quick_settings()
    own.sift.radii, own.words.count = "auto", 24
    atlas = Atlas.fit(Cohort.read(texture_cohort(tmp_path, draw, patients=12)), own)
    radii = Atlas.load(atlas.save(tmp_path / "atlas")).settings.sift.radii
    assert max(radii) <= 16 if grain_tells else min(radii) >= 30
