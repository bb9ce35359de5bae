import pytest
import torch

from pcle_torch.models.chi2_bound import DEPTH, FREQUENCY, Chi2Bound
from tests.models.reference import distances, histograms


def both_bounds(rows, queries):
    bound = Chi2Bound(queries)
    loose = bound.loose(rows)
    return loose, bound.tighten(rows, loose)


def test_the_cosine_lies_above_sech():
    t = torch.linspace(0, 10, 200_001, dtype=torch.float64)
    assert (1 - DEPTH + DEPTH * (FREQUENCY * t).cos() >= 1 / t.cosh() - 1e-15).all()
    assert 1 / t[-1].cosh() < 1 - 2 * DEPTH  # further out, sech is under the troughs


def test_bounds_hold_for_every_ratio_of_one_bin():
    bins = torch.cat([torch.logspace(-8, 1, 900), torch.tensor([0, -0.0, 1e-40, 1e-13])])[:, None]
    for bounds in both_bounds(bins, bins):
        assert (bounds <= distances(bins, bins)).all()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_bounds_are_below_the_distance_and_close(scale):
    rows = scale * histograms(900, 100)
    truth = distances(rows, rows[:100])
    for bounds, share in zip(both_bounds(rows, rows[:100]), (0.5, 0.95), strict=True):
        assert (bounds <= truth).all()
        assert bounds.sum() > share * truth.sum()
