from itertools import product

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks import calibration
from pcle_torch.evaluation.splits import auc_folds
from pcle_torch.evaluation.statistics.figures import (
    Figure,
    Ranking,
    Resampling,
    auc_figure,
    mean_figure,
)
from pcle_torch.evaluation.statistics.intervals import BRIER, CORRELATION, LOG_LOSS, interval
from pcle_torch.evaluation.statistics.paired import Verdict, compare, corrected, sign_flip_p


def mean(values, patients, **options):
    return mean_figure(values, patients, Resampling.of(patients, 4000), **options)


@pytest.mark.parametrize(("right", "count"), [(6, 6), (0, 6), (5, 6), (9, 16), (59, 60)])
def test_one_case_a_patient_gives_clopper_and_pearson(right, count):
    found = mean(1.0 * (np.arange(count) < right), np.arange(count))
    assert found.interval == pytest.approx(stats.binomtest(right, count).proportion_ci(), abs=0.01)


def test_more_cases_of_the_same_patients_prove_little_and_an_error_never_helps():
    patients = np.repeat(np.arange(6), 50)
    lows = [mean(1.0 * (np.arange(300) >= wrong), patients).interval[0] for wrong in (0, 1, 9)]
    assert lows[0] == pytest.approx(0.025 ** (1 / 6))
    assert lows == sorted(lows, reverse=True)
    assert mean(np.ones(300), np.minimum(np.arange(300), 5)).interval[0] < 0.05  # one has 295


def test_no_perfect_figure_is_certain():
    patients, unseen = np.arange(6), 0.025 ** (1 / 6)
    assert mean(np.zeros(6), patients, scale=BRIER).interval == pytest.approx((0, 2 - 2 * unseen))
    assert mean(np.zeros(6), patients, scale=LOG_LOSS).interval[1] == pytest.approx(-np.log(unseen))
    assert interval(np.ones(50), 6, CORRELATION) == pytest.approx((unseen, 1))
    assert interval(np.full(50, 0.4), 1, CORRELATION) == (-1, 1)
    area = auc_figure([[Ranking(1.0 * patients, patients > 3, patients)]], Resampling.of(patients))
    assert area.interval == pytest.approx((0.025 ** (1 / 2), 1))
    same = compare(mean(np.ones(6), patients), mean(np.ones(6), patients))
    assert (same.difference, same.p) == (0, 1)
    assert same.interval[0] < -0.3 < 0.3 < same.interval[1]


def test_cases_that_do_not_count_lend_no_patients():
    found = mean(np.r_[1, 1, np.full(30, np.nan)], np.arange(32))
    assert (found.value, *found.interval) == pytest.approx((1, 0.025 ** (1 / 2), 1))
    assert mean(np.full(3, np.nan), np.arange(3), reason="None.") == Figure(reason="None.")


def test_p_counts_every_choice_of_signs():
    rng, signs = np.random.default_rng(0), np.array(list(product([1, -1], repeat=11)))
    for parts, error in ((rng.integers(-3, 6, 11), 1e-12), (rng.normal(0.4, 1, 11), 0.003)):
        expected = np.mean(abs(signs @ parts) >= abs(parts.sum()) - 1e-9)
        assert sign_flip_p(1.0 * parts) == pytest.approx(expected, abs=error)
    many = np.r_[np.ones(530), -np.ones(470)]
    assert sign_flip_p(many) == pytest.approx(stats.binomtest(530, 1000).pvalue)


def test_a_lead_in_few_patients_is_no_win_however_many_cases_it_has():
    patients = np.repeat(np.arange(16), 20)
    verdict = compare(mean(np.ones(320), patients), mean(1.0 * (patients > 3), patients))
    assert (verdict.difference, verdict.p) == pytest.approx((0.25, 2 / 2**4))
    few = compare(mean(np.ones(5), np.arange(5)), mean(np.zeros(5), np.arange(5)))
    assert few.p is None
    assert "6 held-out patients" in few.reason


def test_the_auc_and_its_test_agree_with_exchanging_patients():
    rng, patients = np.random.default_rng(1), np.repeat(np.arange(6), [1, 4, 2, 3, 2, 5])
    positive, folds = rng.random(17) < 0.5, (patients < 3, patients >= 3)
    a, b = (rng.normal(size=(2, 17)) + positive * np.c_[[1.5, 0]]).round(1)

    def area(scores):
        areas = [roc_auc_score(positive[fold], scores[fold]) for fold in folds]
        return np.average(areas, weights=[positive[f].sum() * (~positive[f]).sum() for f in folds])

    swaps = np.array(list(product([False, True], repeat=6)))[:, patients]
    gaps = np.array([area(np.where(x, b, a)) - area(np.where(x, a, b)) for x in swaps])
    curves = ([[Ranking(x[f], positive[f], patients[f]) for f in folds]] for x in (a, b))
    verdict = compare(*(auc_figure(own, Resampling.of(patients, 20)) for own in curves))
    assert verdict.difference == pytest.approx(gaps[0])
    assert verdict.p == pytest.approx(np.mean(abs(gaps) >= abs(gaps[0]) - 1e-9))


def test_holm():
    found = corrected([Verdict(p=p) for p in (0.04, None, 0.01, 0.03, 0.9)])
    assert [own.p_adjusted for own in found] == pytest.approx([0.09, None, 0.04, 0.09, 0.9])
    assert [own.significant for own in found] == [False, None, True, False, False]


@pytest.mark.parametrize(("count", "sick"), [(4, 2), (6, 3), (7, 2), (16, 8), (30, 3)])
def test_lone_patients_get_folds_with_both_classes_on_both_sides(count, sick):
    patients = np.repeat(np.arange(count), 1 + np.arange(count) % 3)
    labels = 1 * (patients < sick)
    folds = auc_folds(calibration.split(patients), patients, labels, 0)
    assert 2 <= len(folds) <= 8
    for fold in folds:
        assert set(labels[fold.train]) == set(labels[fold.test]) == {0, 1}
        assert not set(patients[fold.train]) & set(patients[fold.test])
    assert auc_folds(calibration.split(patients % 2), patients, labels, 0) == []


def test_the_auc_of_noise_is_a_half_where_pooling_is_far_below():
    rng = np.random.default_rng(0)
    found = [calibration.areas_on_noise(6, rng) for _ in range(50)]
    assert np.mean([own["knn_auc"] for own in found]) == pytest.approx(0.5, abs=0.07)
    assert np.mean([own["control"] for own in found]) < 0.4
