import numpy as np
import pytest
from pcle_torch.evaluation.significance import (
    Placements,
    Verdict,
    bootstrap_test,
    delong_z,
    jackknife_test,
    median_p,
    meng_z,
)
from sklearn import metrics

from pcle_torch.evaluation.measures import defined_median, roc_curve


def test_worked_steiger():
    z = meng_z(*np.array([[0.5], [0.3], [0.4], [103]]))
    assert (z[0], median_p(z)) == pytest.approx((2.058465, 0.039545), abs=1e-6)
    assert median_p(meng_z(*np.array([[0.5], [0.3], [0.4], [3]]))) is None


def test_worked_delong():
    positive = np.arange(6) < 3
    a = Placements(np.r_[0.9, 0.8, 0.4, 0.5, 0.3, 0.2], positive)
    b = Placements(np.r_[0.7, 0.3, 0.5, 0.6, 0.5, 0.1], positive)
    assert (a.rows.mean(), b.columns.mean()) == pytest.approx((8 / 9, 11 / 18))
    assert delong_z(a, b) == pytest.approx(5**0.5 / 2)
    assert median_p(np.r_[delong_z(a, b)]) == pytest.approx(0.263552, abs=1e-6)


def test_leaving_a_patient_out_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, positive, patients = rng.random(50).round(1), rng.random(50) < 0.4, rng.choice(9, 50)
    expected = [
        metrics.roc_auc_score(positive[patients != p], scores[patients != p]) for p in range(10)
    ]
    assert Placements(scores, positive).without_each(patients, 10) == pytest.approx(expected)


def test_the_jackknife_keeps_its_level_where_delong_does_not():
    rng, patients, found = np.random.default_rng(0), np.repeat(np.arange(30), 10), []
    positive = patients < 15
    for _ in range(300):
        noise = rng.normal(size=(2, 30))[:, patients] + rng.normal(0, 0.5, (2, 300))
        a, b = (Placements(positive + own, positive) for own in noise)
        without = a.without_each(patients, 30) - b.without_each(patients, 30)
        verdict = jackknife_test((a.rows - b.rows).mean(), without)
        found.append([verdict.p < 0.05, abs(delong_z(a, b)) > 1.96])
    jackknife, delong = np.mean(found, 0)
    assert 0.02 < jackknife < 0.08
    assert delong > 0.3


def test_verdicts_without_enough_to_go_on():
    assert bootstrap_test(np.zeros(101), 20) == Verdict(0, (0, 0), 1)
    assert bootstrap_test(np.ones(100), 20).p == pytest.approx(0.02)
    assert "6 held-out patients" in bootstrap_test(np.ones(100), 5).reason
    assert "does not vary" in jackknife_test(0.5, np.full(9, 0.5)).reason
    assert "One patient" in jackknife_test(0.5, np.r_[np.arange(9), np.nan]).reason


def test_the_roc_curve_has_the_area_of_the_auc():
    rng, rates = np.random.default_rng(0), np.linspace(0, 1, 10_001)
    positive = rng.random(60) < 0.4
    scores = (rng.normal(size=60) + positive).round(1)
    area = roc_curve(scores, positive, rates).mean()
    assert area == pytest.approx(metrics.roc_auc_score(positive, scores), abs=1e-3)
    assert roc_curve(np.zeros(60), positive, rates) == pytest.approx(rates)


def test_the_median_skips_what_is_undefined():
    values = np.array([[1, np.nan, np.nan], [9, 4, np.nan], [2, 5, np.nan]])
    np.testing.assert_array_equal(defined_median(values), [2, 4.5, np.nan])
