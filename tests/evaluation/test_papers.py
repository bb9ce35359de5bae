"""The papers' presets: on small cohorts, with the printed loss, and on the whole database."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from pcle_torch import Atlas, Cohort, InputError, chi2_distance, evaluate, experiment
from pcle_torch.evaluation.correlation import CORRELATIONS
from pcle_torch.evaluation.scoring import rated_within
from pcle_torch.pipeline import methods
from pcle_torch.settings import is_reducible
from tests.cohorts import quick_settings, texture, texture_cohort
from tests.evaluation.test_andre_protocol import rated_cohort

SPARSE = ["sift.radii=[24]", "sift.step=24", "texton.step=24", "histology.radius=24"]
SPARSE += ["protocol.bootstrap=20", "device=cpu", "classifier.tune=false", "embedding.ridge=1"]
PRINTED = {"select": False, "scale": 1, "gamma": 10, "penalty": 0, "threshold": "plain"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Four patients, of whom the first three have one image of histology each."""
    folder = tmp_path_factory.mktemp("tiny")

    def edit(number, row):
        if number in (0, 2, 4):
            Image.fromarray(texture(2.0, number)).save(folder / f"h{number}.png")
            row["histology"] = f"h{number}.png"

    return Cohort.read(texture_cohort(folder, edit, patients=4))


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    return Cohort.read(rated_cohort(tmp_path_factory.mktemp("rated")))


def test_a_preset_fits_itself_to_a_small_cohort_and_says_how(tiny, monkeypatch, caplog):
    members = ("dense_sift", "cca_sift", "mvmme", "fine_svm", "mvmme_4d", "mvmme_32d")
    monkeypatch.setitem(methods.GROUPS, "gu2016", members)
    settings = experiment("gu2016", *SPARSE)
    metrics = evaluate(tiny, settings).metrics
    assert settings.words.count == 500
    reduced = {(x["key"], x["method"]): x for x in metrics["preset"]["reduced"]}
    assert set(reduced) == {
        *((key, None) for key in ("protocol.folds", "words.count", "texton.words")),
        ("histology.words", None),
        *(("embedding.components", method) for method in ("mvmme", "mvmme_shuffled")),
    }
    assert reduced["protocol.folds", None]["used"] == metrics["protocol"]["folds"] == 4
    assert reduced["words.count", None]["used"] == metrics["settings"]["words"]["count"] < 500
    skipped = {x["method"]: x["reason"] for x in metrics["preset"]["skipped"]}
    assert set(skipped) == {"fine_svm", "cca_sift", "mvmme_32d"}
    assert "`fine_labels`" in skipped["fine_svm"] and "histology" in skipped["cca_sift"]
    assert list(metrics["methods"]) == ["dense_sift", "mvmme", "mvmme_4d", "mvmme_shuffled"]
    for start in ("Reduced words.count from 500", "Skipped mvmme_32d: in"):
        assert start in caplog.text and any(x.startswith(start) for x in metrics["warnings"])


def test_a_size_that_the_user_sets_is_never_lowered():
    settings = experiment("gu2016")
    assert is_reducible(settings, "words.count")
    settings.words.count = 499
    assert not is_reducible(settings, "words.count")
    settings = experiment("gu2016", "words.count=500")
    assert not is_reducible(settings, "words.count") and is_reducible(settings, "texton.words")
    with pytest.raises(InputError, match=r"reducible\.sift\.step: only words\.count"):
        experiment("gu2016", "+reducible.sift.step=20")


@pytest.mark.parametrize(
    "own", [["words.count=500", "texton.words=900"], ["embedding.components=30"]]
)
def test_the_advice_for_a_size_leads_to_no_second_error(tiny, own):
    words = ["gu2016", *SPARSE, "methods=[mvmme]", "protocol.folds=2"]
    with pytest.raises(InputError) as error:
        evaluate(tiny, experiment(*words, *own))
    advice = re.findall(r"\w+\.\w+=\w+", str(error.value))
    assert [x.partition("=")[0] for x in advice] == [x.partition("=")[0] for x in own]
    assert evaluate(tiny, experiment(*words, *advice)).scores["mvmme"]


def test_a_method_that_the_user_names_is_never_skipped(tiny):
    with pytest.raises(InputError, match=r"32 dimensions.*Use the method mvmme"):
        evaluate(tiny, experiment("gu2016", *SPARSE, "methods=[mvmme_32d,gu2016]"))


def test_a_training_is_reduced_too(tiny, tmp_path, caplog):
    atlas = Atlas.load(Atlas.fit(tiny, experiment("gu2016", *SPARSE)).save(tmp_path / "atlas"))
    assert f"words.count from 500 to {atlas.settings.words.count}:" in caplog.text
    assert "embedding.components from 10 to 9 for mvmme" in caplog.text
    assert atlas.query(tiny.cases[0].recordings[0].path).label == tiny.cases[0].label


def test_the_printed_methods_are_ours_with_the_papers_settings(rated):
    names = ["dense_sift_weights", "semantic_learned"]
    settings = quick_settings(methods=[*names, *(f"{name}_printed" for name in names)])
    settings.protocol.folds, settings.metric.steps = 2, 8
    settings.stages = ["metric", "semantics"]
    beside = evaluate(rated, settings)
    settings.methods = names
    for key, value in PRINTED.items():
        setattr(settings.metric, key, value)
    alone = evaluate(rated, settings)
    for name in names:
        ours, printed = (beside.scores[x][0]["rating_distances"] for x in (name, f"{name}_printed"))
        assert np.array_equal(printed, alone.scores[name][0]["rating_distances"])
        assert not np.allclose(printed, ours)
        assert beside.metrics["learning"][f"{name}_printed"] == {"A distance was learned.": 2}


def test_folds_that_cannot_learn_are_told_once(rated, caplog):
    settings = quick_settings(methods=["dense_sift_weights"])
    settings.protocol.folds = 2
    unlike = replace(rated, ratings=replace(rated.ratings, score=-abs(rated.ratings.score)))
    [told] = [x for x in evaluate(unlike, settings).warnings if "Nothing was learned" in x]
    assert told.startswith("dense_sift_weights, in 2 of 2 folds: ") and "very similar" in told
    assert caplog.text.count("Nothing was learned") == 1


def test_the_whole_database_and_the_sigmas(rated):
    settings = quick_settings(methods=["dense_sift", "dense_sift_weights", "semantic"])
    settings.protocol.folds, settings.protocol.whole_database, settings.metric.steps = 3, True, 2
    evaluation, ratings = evaluate(rated, settings), rated.ratings
    whole = evaluation.metrics["whole_database"]
    assert list(whole["methods"]) == list(whole["bhattacharyya"]) == ["dense_sift", "semantic"]

    atlas = Atlas.fit(rated, quick_settings(method="dense_sift", stages=["words"]))
    signatures = torch.as_tensor(atlas.index.outputs[atlas.method.signature.name])
    distances = chi2_distance(signatures, signatures).numpy()[ratings.a, ratings.b]
    tau = stats.kendalltau(-distances, ratings.score).statistic
    assert whole["methods"]["dense_sift"]["kendall_tau"] == pytest.approx(tau, abs=1e-3)
    shares = {
        score: np.histogram(own, 10, (distances.min(), distances.max()))[0] / len(own)
        for score in (1, 2)
        for own in [distances[ratings.score == score]]
    }
    assert whole["histograms"]["dense_sift"]["shares"]["2"] == pytest.approx(shares[2], abs=1e-6)
    overlap = np.sqrt(shares[1] * shares[2]).sum()
    assert whole["bhattacharyya"]["dense_sift"]["1/2"] == pytest.approx(-np.log(overlap))

    taus = [
        stats.kendalltau(-own["rating_distances"], ratings.score[rated_within(ratings, f.test)])[0]
        for f, own in zip(evaluation.folds, evaluation.scores["semantic"], strict=True)
    ]
    sigmas = evaluation.metrics["sigma"]["semantic"]
    assert list(sigmas) == list(CORRELATIONS)
    resampled = evaluation.figures["semantic"]["kendall_tau"].samples[1:]
    assert sigmas["kendall_tau"] == pytest.approx(
        {"patients": np.nanstd(resampled, ddof=1), "folds": np.std(taus), "paper": stats.sem(taus)}
    )
    sigma = whole["sigma"]["semantic"]["kendall_tau"]
    assert 0 < sigma["patients"] < sigmas["kendall_tau"]["patients"] and sigma["folds"] is None
