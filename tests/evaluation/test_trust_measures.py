import csv

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.fft import dct
from sklearn.metrics import brier_score_loss, log_loss

from pcle_torch import Atlas, Cohort
from pcle_torch.atlas.edits.adding import add_cases
from pcle_torch.atlas.plan import Plan
from pcle_torch.evaluation.protocol import evaluate
from pcle_torch.evaluation.trust import calibration_gaps, losses, sampling_error
from pcle_torch.pipeline.methods import method_named
from pcle_torch.pipeline.steps.strangeness import FLOOR, Appearance, Residual, Spread, Strangeness
from pcle_torch.report.evaluation import write_report
from tests.cohorts import SIGMAS, quick_settings, texture, texture_cohort


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return Cohort.read(texture_cohort(tmp_path_factory.mktemp("known"), patients=16))


@pytest.fixture(scope="module")
def atlas(cohort):
    return Atlas.fit(cohort, quick_settings())


def picture(folder, kind, seed=77):
    Image.fromarray(texture(SIGMAS[kind], seed)).save(folder / f"{kind}.png")
    return folder / f"{kind}.png"


def test_the_measures_agree_with_plain_ones():
    rng = np.random.default_rng(0)
    p, labels, w = rng.dirichlet([1, 1, 1], 80), rng.integers(3, size=80), rng.integers(3, size=80)
    brier, loss = np.average(losses(p, labels), 1, w)
    error = abs(calibration_gaps(p, labels, 1.0 * w[None])).sum()
    assert brier == pytest.approx(brier_score_loss(labels, p, sample_weight=w))
    assert loss == pytest.approx(log_loss(labels, p, sample_weight=w))
    gaps = np.bincount((10 * p.max(1)).astype(int), w * ((p.argmax(1) == labels) - p.max(1)))
    assert error == pytest.approx(np.abs(gaps).sum() / w.sum())
    assert np.isfinite(losses(np.array([[1.0, 0]]), np.array([1]))).all()


def test_the_chance_error_is_that_of_exact_probabilities():
    rng = np.random.default_rng(0)
    sure = rng.uniform(0.5, 1, 200)
    p, ones = np.c_[sure, 1 - sure], np.ones((1, 200))
    errors = [
        abs(calibration_gaps(p, 1 * (rng.random(200) > sure), ones)).sum() for _ in range(300)
    ]
    assert sampling_error(sure) == pytest.approx(np.mean(errors), rel=0.07)


def test_a_stranger_is_flagged_until_its_kind_is_added(atlas, tmp_path):
    folder, stranger = atlas.save(tmp_path / "atlas"), picture(tmp_path, "streaky")
    result = Atlas.load(folder).query(stranger)
    assert result.unfamiliar and "unlike" in result.warnings[0]
    usual = atlas.query(picture(tmp_path, "fine"))
    assert usual.unfamiliar_checked and not usual.unfamiliar and not usual.warnings
    more = texture_cohort(
        tmp_path / "more", lambda _, row: row.update(label="fine"), classes=["streaky"], prefix="q"
    )
    grown, _ = add_cases(folder, Cohort.read(more), quick_settings())
    assert not grown.query(stranger).unfamiliar


def test_an_atlas_without_spreads_keeps_its_flag(cohort, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        old = Strangeness(method_named("dense_sift", quick_settings()).signature, spreads=False)
        patch.setattr(Plan, "strangeness", old)
        atlas = Atlas.fit(cohort, quick_settings())
        del atlas.states[old.name]["part_limit"]
        atlas.save(tmp_path / "old")
    atlas = Atlas.load(tmp_path / "old")
    flags = [atlas.query(picture(tmp_path, kind)).unfamiliar for kind in ("streaky", "fine")]
    assert flags == [True, False]


def test_a_small_atlas_flags_nothing(stored_atlas, textures, tmp_path):
    result = Atlas.load(stored_atlas).query(picture(tmp_path, "streaky"))
    assert not result.unfamiliar and "too small to tell" in result.warnings[-1]
    metrics = evaluate(Cohort.read(textures), quick_settings()).metrics
    assert metrics["methods"]["dense_sift"]["unfamiliar_share"] is None
    assert "8 patients" in metrics["undefined"]["dense_sift"]["unfamiliar_share"]


def test_projections_are_judged_on_the_views_beneath():
    def parts(name):
        return Appearance(method_named(name, quick_settings()).signature).inputs

    def names(*methods):
        return [step.name for method in methods for step in parts(method)]

    assert names("semantic") == names("semantic_learned") == names("dense_sift")
    assert names("mvmme") == names("mvmme_sift", "mvmme_texton", "mvmme_hog")
    assert names("mvmme_hog") == names("hog")


def test_the_residual_and_the_spread_are_those_of_the_descriptors(atlas, tmp_path):
    run = atlas.examine([picture(tmp_path, "streaky")])
    (words,) = atlas.method.signature.inputs
    vocabulary = words.lexicons(run)[0].vocabulary
    found = torch.cat([x for _, chunks in run.store.stream(words.view, [0]) for x in chunks])
    expected = found.double() - vocabulary.assign(found.double()) @ vocabulary.centres.double()
    np.testing.assert_allclose(run.output(Residual(words))[0], expected.mean(0), atol=1e-6)
    variances = dct(found.double().numpy(), norm="ortho").var(0)
    variances += FLOOR * float(found.square().mean())
    np.testing.assert_allclose(run.output(Spread(words))[0], np.log(variances), atol=0.01)


def test_an_evaluation_reports_both(cohort, tmp_path):
    evaluation = evaluate(cohort, quick_settings(output=str(tmp_path)))
    metrics = evaluation.metrics
    own, chance = metrics["methods"]["dense_sift"], metrics["chance"]["dense_sift"]
    assert (chance["svm_brier"], chance["svm_log_loss"]) == pytest.approx((0.5, np.log(2)))
    assert own["svm_brier"] < 0.05
    assert sum(each["count"] for each in metrics["reliability"]["dense_sift"]) == len(cohort)
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        flags = [int(row["unfamiliar"]) for row in csv.DictReader(file)]
    assert own["unfamiliar_share"] == pytest.approx(np.mean(flags))
    assert own["unfamiliar_share"] < 0.15
    assert "Reliability" in write_report(evaluation, tmp_path).read_text(encoding="utf-8")
    assert (tmp_path / "figures" / "reliability.svg").is_file()


def test_an_outside_cohort_of_strangers_is_flagged(atlas, tmp_path):
    other = texture_cohort(
        tmp_path / "other", lambda _, row: row.update(label="fine"), classes=["streaky"], prefix="q"
    )
    settings = quick_settings(atlas=str(atlas.save(tmp_path / "atlas")))
    assert (
        evaluate(Cohort.read(other), settings).figures["dense_sift"]["unfamiliar_share"].value == 1
    )
