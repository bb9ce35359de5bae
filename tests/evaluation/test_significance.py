import numpy as np
import pytest
from sklearn import metrics

from pcle_torch.evaluation.measures import defined_median, roc_curve
from pcle_torch.evaluation.statistics.papers import Placements, delong_z, median_p, meng_z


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
