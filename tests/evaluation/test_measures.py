from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from pcle_torch.evaluation import measures


def test_weighted_measures_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth, scores = rng.integers(3, size=60), rng.random(60).round(1)
    weights = measures.patient_weights(rng.integers(20, size=60), 4, seed=0)
    areas = measures.auc(scores, truth == 1, weights)
    for i, w in enumerate(weights):
        assert areas[i] == pytest.approx(roc_auc_score(truth == 1, scores, sample_weight=w))


def test_average_precision_and_its_chance_level():
    rankings = np.array(list(permutations([True, True, False, False, False])))
    values = measures.average_precision(rankings)
    for ranking, value in zip(rankings[::11], values[::11], strict=True):
        assert value == pytest.approx(average_precision_score(ranking, -np.arange(5)))
    assert measures.chance_average_precision(np.array([2]), 5)[0] == pytest.approx(values.mean())


def test_the_bootstrap_draws_whole_patients():
    weights = measures.patient_weights(np.array([5, 5, 5, 7, 9]), 100, seed=0)
    assert (weights[0] == 1).all()
    assert (weights[:, :3] == weights[:, :1]).all()
    assert (weights[:, 2:].sum(1) == 3).all()
    assert len(np.unique(weights, axis=0)) > 5
