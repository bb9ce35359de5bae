import numpy as np
import torch
from sklearn.linear_model import Ridge

from pcle_torch.models.agreement import agreement
from pcle_torch.models.fusion import (
    Weights,
    fuse,
    ideal_points,
    left_out_residuals,
    weigh_features,
    weigh_views,
)
from pcle_torch.nn.pairs import Judgements
from tests.support import check_follows_device


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def test_left_out_residuals_are_those_of_refitting(device):
    x, y, patients = normal(20, 6), normal(20, 2, seed=1), torch.arange(20) // 3
    found = left_out_residuals(
        *(t.to(device) for t in (x @ x.T + 0.5 * torch.eye(20), y, patients))
    )
    for patient in patients.unique():
        own = patients == patient
        expected = y[own].numpy() - Ridge(0.5, fit_intercept=False).fit(x[~own], y[~own]).predict(
            x[own]
        )
        np.testing.assert_allclose(found.cpu()[own], expected)


def test_feature_weights_are_a_ridge_regression_without_the_unknowns():
    targets = normal(12, 2, seed=1)
    targets[:4, 1] = torch.nan
    for width in (3, 30):
        views, weights = (
            [normal(12, width), normal(12, 2, seed=2)],
            Weights(torch.tensor([0.8, 0.2]).double(), 0.7),
        )
        scale = np.sqrt([0.8] * width + [0.2] * 2)
        expected = (
            Ridge(0.7).fit(torch.cat(views, 1)[4:].numpy() * scale, targets[4:, 1]).coef_ * scale
        )
        np.testing.assert_allclose(
            weigh_features(views, targets, weights)[:, 1], expected, atol=1e-6
        )


def test_a_view_that_only_recognises_patients_gets_little_weight():
    patients = torch.arange(120) // 6
    labels = (patients % 2 * 2.0 - 1)[:, None]
    telling = (normal(120, 20) + 0.3 * labels) / 20**0.5
    fingerprint = normal(20, 50, seed=1)[patients] / 50**0.5
    shares = weigh_views([telling, fingerprint], labels, patients, 0).shares
    assert shares[0] > 0.8


def test_ideal_points_recover_the_layout_behind_sparse_ratings():
    rng, places = np.random.default_rng(0), normal(60, 2)
    a, b = np.array([rng.choice(60, 2, replace=False) for _ in range(900)]).T
    distances = torch.cdist(places, places)
    scores = np.array([2, 1, -1, -2])[np.digitize(distances[a, b], [0.8, 1.5, 2.3])]
    judged = Judgements.from_ratings(a, b, scores, np.arange(60))
    points = ideal_points(judged)
    assert min(Ridge(1e-3).fit(points, axis).score(points, axis) for axis in places.T) > 0.8
    assert agreement(judged, 0)(distances) > 0.9 > 0.2 > agreement(judged, 0)(normal(60, 60))
    assert ideal_points(Judgements.from_ratings(a, b, np.ones(900, int), np.arange(60))) is None


def test_follows_the_device():
    def run(d):
        ones = torch.ones(4, 4, device=d)
        return left_out_residuals(ones, ones, ones[0]), fuse(ones, ones[0], ones, ones[0, 0])

    check_follows_device(run)
