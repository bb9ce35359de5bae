"""Ratings follow the latent distance, with noise and with each rater's bias."""

import numpy as np
import pytest
from scipy.stats import f_oneway, kendalltau

from pcle_torch.simulate.cohort import draw_cases
from pcle_torch.simulate.ratings import RATERS, rate


@pytest.fixture(scope="module")
def rated():
    rng = np.random.default_rng(0)
    cases = draw_cases(24, rng)
    patients = np.array([case.patient for case in cases])
    a, b, scores, raters = np.array(rate([case.latent for case in cases], patients, 1500, rng)).T
    points = np.array([list(case.latent.values()) for case in cases])
    return patients, a, b, scores, raters, np.linalg.norm(points[a] - points[b], axis=1)


def test_scores_fall_with_the_latent_distance(rated):
    *_, scores, _, distances = rated
    assert 0.5 < kendalltau(-distances, scores).statistic < 0.8
    assert all(np.mean(scores == level) > 0.12 for level in (-2, -1, 1, 2))


def test_no_pair_is_from_one_patient(rated):
    patients, a, b, *_ = rated
    assert (patients[a] != patients[b]).all()


def test_repeated_pairs_sometimes_disagree(rated):
    _, a, b, scores, *_ = rated
    given = {}
    for first, second, score in zip(a, b, scores, strict=True):
        given.setdefault(frozenset((first, second)), []).append(score)
    repeated = [values for values in given.values() if len(values) > 1]
    assert len(repeated) > 100
    assert 0.3 < np.mean([values[0] == values[1] for values in repeated]) < 0.8


def test_raters_have_their_own_bias(rated):
    *_, scores, raters, distances = rated
    residuals = scores - np.polyval(np.polyfit(distances, scores, 3), distances)
    assert f_oneway(*(residuals[raters == rater] for rater in range(RATERS))).pvalue < 1e-4
