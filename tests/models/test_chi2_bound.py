import pytest
import torch

from pcle_torch.models.chi2_bound import DEPTH, FREQUENCY, Chi2Bound, _Saturating
from pcle_torch.models.search import nearest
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


@pytest.mark.parametrize("typical", [0, 1e-7, 1e-2, 30])
def test_the_saturating_bound_holds_for_every_ratio_of_one_bin(typical):
    bins = torch.cat([torch.logspace(-8, 1, 900), torch.tensor([0, -0.0, 1e-40, 1e-13])])[:, None]
    bound = _Saturating(bins, Chi2Bound(bins).halves, torch.full((4, 1), float(typical)), 2)
    assert (bound(bins) <= distances(bins, bins)).all()


def test_a_search_of_even_histograms_uses_the_saturating_bound_and_stays_exact(monkeypatch):
    rows = torch.rand(30_020, 100, generator=torch.Generator().manual_seed(0))
    queries, gallery = (rows / rows.sum(1, keepdim=True)).split([20, 30_000])
    sizes, call = [], _Saturating.__call__
    monkeypatch.setattr(_Saturating, "__call__", lambda s, x: sizes.append(len(x)) or call(s, x))
    found = nearest(queries, gallery, 3)[1]
    assert max(sizes) > 512
    assert found.equal(distances(queries, gallery).topk(3, largest=False).indices)
