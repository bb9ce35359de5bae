import numpy as np
import pytest
import torch

from pcle_torch.errors import InputError
from pcle_torch.models.novelty import RIDGE, Novelty


def cases(patients, each, seed, width=20):
    """Rows whose patient matters more than the case does, in unequal directions."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(patients, 1, width)) + 0.5 * rng.normal(size=(patients, each, width))
    rows = torch.tensor(rows.reshape(-1, width) * np.geomspace(1, 0.05, width)).float()
    return rows, torch.arange(patients).repeat_interleave(each)


@pytest.mark.parametrize("width", [20, 90])
def test_the_score_is_the_mahalanobis_distance(width, device):
    rows, patients = cases(20, 3, 0, width)
    queries = cases(5, 1, 1, width)[0]
    covariance = np.cov(rows.double().numpy().T, bias=True)
    covariance += RIDGE * covariance.diagonal().mean() * np.eye(width)
    centred = (queries.double() - rows.double().mean(0)).numpy()
    expected = np.sqrt((centred @ np.linalg.inv(covariance) * centred).sum(1))
    novelty = Novelty().fit(rows.to(device), patients.to(device))
    np.testing.assert_allclose(novelty.score(queries.to(device)).cpu(), expected, rtol=1e-6)


@pytest.mark.parametrize(("patients", "each"), [(10, 4), (60, 3), (1500, 2)])
def test_few_new_patients_are_flagged_and_strangers_are(patients, each):
    new, shares = cases(1000, 1, 99)[0], []
    for seed in range(12):
        rows, codes = cases(patients, each, seed)
        novelty = Novelty().fit(rows, codes)
        shares.append(novelty.flag(new, rows).double().mean())
        assert novelty.flag(new + 3 * torch.eye(20)[-1], rows).all()
    assert 0.005 < np.mean(shares) < 0.06


@pytest.mark.parametrize(("patients", "each"), [(7, 10), (18, 1), (1, 1)])
def test_too_few_flag_nothing(patients, each):
    rows, codes = cases(patients, each, 0)
    novelty = Novelty().fit(rows, codes)
    assert not novelty.calibrated
    assert not novelty.flag(rows + 100, rows).any()


def test_known_rows_are_never_flagged_and_added_ones_widen_the_ground():
    rows, codes = cases(200, 1, 0)
    novelty = Novelty().load_state(Novelty().fit(rows, codes).state())
    added, far = (cases(100, 1, seed)[0] + 5 for seed in (1, 2))
    assert not novelty.flag(rows, rows).any()
    assert novelty.flag(far, rows).all()
    assert novelty.flag(far, rows, added).double().mean() < 0.2
    assert novelty.flag(-far, rows, added).all()


def test_parts_have_a_limit_of_their_own():
    def parts_of(rows):
        return rows + 0.1 * torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))

    (rows, codes), new = cases(100, 3, 0), parts_of(cases(1000, 1, 99)[0])
    novelty = Novelty().fit(rows, codes, (parts_of(rows), codes))
    assert novelty.limit_ == Novelty().fit(rows, codes).part_limit_ < novelty.part_limit_
    assert (novelty.score(new) > novelty.limit_).double().mean() > 0.08
    assert 0.01 < novelty.flag(new, rows, parts=True).double().mean() < 0.07
    assert novelty.flag(new + 3 * torch.eye(20)[-1], rows, parts=True).all()


def test_identical_rows_give_no_nan():
    rows = torch.ones(30, 4)
    novelty = Novelty().fit(rows, torch.arange(30))
    assert novelty.flag(torch.tensor([[1.0] * 4, [2.0] * 4]), rows).tolist() == [False, True]


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="NaN"):
        Novelty().fit(torch.full((3, 2), torch.nan), torch.arange(3))
    with pytest.raises(InputError, match="shapes"):
        Novelty().fit(torch.ones(3, 2), torch.arange(4))
