import pytest
import torch
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.models.chi2 import chi2_distance
from pcle_torch.ops import chi2
from pcle_torch.ops.chi2 import paired as chi2_paired
from tests.models.reference import distances, histograms, seeded

BOTH = pytest.mark.parametrize("op", [chi2_distance, chi2_paired])


@BOTH
@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        ([0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0], 0.5),
        ([1, 0], [0.5, 0.5], 1 / 3),
        ([0.5, 0.5, 0], [0.25, 0.75, 0], 1 / 15),
        ([3, 0, 1], [1, 2, 1], 1.5),
        ([0, 0], [0, 0], 0),
    ],
)
def test_worked_examples(op, p, q, expected, device):
    p, q = torch.tensor([p], device=device), torch.tensor([q], device=device)
    assert op(p, q).item() == pytest.approx(expected, abs=2e-7)


@BOTH
@pytest.mark.parametrize("last", [(0, 0), (1e-40, 0), (0, 1e-40), (1e-40, 1e-40)])
def test_worked_gradient_with_an_empty_bin(op, last, device):
    p = torch.tensor([[0.5, 0.5, last[0]]], device=device, requires_grad=True)
    q = torch.tensor([[0.25, 0.75, last[1]]], device=device, requires_grad=True)
    op(p, q).sum().backward()
    assert p.grad[0].tolist() == pytest.approx([5 / 18, -0.22, 0], abs=1e-6)
    assert q.grad[0].tolist() == pytest.approx([-7 / 18, 0.18, 0], abs=1e-6)


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 3e-6), (torch.float64, 1e-13)])
@pytest.mark.parametrize("tile", [20, 700, 4000, 2**18])
@pytest.mark.parametrize("kernels", ["auto", "off"])
def test_values_and_gradients_match_the_reference(dtype, atol, tile, kernels, device, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", kernels)
    monkeypatch.setattr(chi2, "tile_size", lambda like: tile)
    p = (3 * histograms(2, 1, 7, 30, dtype=dtype)).to(device).requires_grad_()
    q = histograms(3, 9, 30, seed=1, dtype=dtype).to(device).requires_grad_()
    upstream = torch.randn(2, 3, 7, 9, generator=seeded(), dtype=dtype).to(device) / 4
    fast, slow = chi2_distance(p, q), distances(p, q).to(dtype)
    assert_close(fast, slow, atol=atol, rtol=0)
    assert_close(
        torch.autograd.grad(fast, (p, q), upstream),
        torch.autograd.grad(slow, (p, q), upstream),
        atol=atol,
        rtol=0,
    )


@BOTH
def test_gradcheck(op):
    p, q = (histograms(2, 3, 5, seed=s, empty=0, dtype=torch.float64) for s in (0, 1))
    assert torch.autograd.gradcheck(op, (p.requires_grad_(), q.requires_grad_()))


def test_equal_rows_are_at_zero_and_nothing_is_negative(device):
    p = histograms(600, 100).to(device)
    result = chi2_distance(p, p)
    assert result.min() >= 0
    assert not result.diagonal().any()
    assert not chi2_paired(p, p).any()
    assert_close(result[:5].double(), distances(p[:5], p), atol=1e-6, rtol=0)


def test_backward_keeps_only_the_inputs():
    p, saved = histograms(50, 20).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        chi2_distance(p, p)
    assert sum(t.numel() for t in saved) == 2 * p.numel()


def test_no_rows():
    assert chi2_distance(torch.ones(0, 4), torch.ones(3, 4)).shape == (0, 3)
    assert chi2_distance(torch.ones(3, 4), torch.ones(0, 4)).shape == (3, 0)


@pytest.mark.parametrize("bad", [-0.1, torch.nan, torch.inf])
def test_refuses_what_is_no_histogram(bad):
    with pytest.raises(InputError, match="negative or non-finite"):
        chi2_distance(torch.ones(2, 2), torch.tensor([[1, bad]]))


def test_refuses_different_bins():
    with pytest.raises(InputError, match="same words"):
        chi2_distance(torch.ones(2, 3), torch.ones(2, 4))


@pytest.mark.parametrize(("bins", "scale"), [(100, 1), (7, 1e-12), (33, 1e12)])
def test_bins_of_any_size_match_the_definition(bins, scale):
    rows = torch.rand(2700, bins, generator=torch.Generator().manual_seed(0)) ** 40
    rows = torch.nn.functional.normalize(rows * (rows > 1e-20) + torch.eye(bins)[0] * 1e-9, p=1)
    p, q = (rows * scale).split([2100, 600])
    expected = torch.stack([chi2_paired(row / scale, q.double() / scale) for row in p.double()])
    torch.testing.assert_close(chi2_distance(p, q).double() / scale, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("left", [(1, 1), (1, 1e-15), (1e-25, 1e-25), (1e35, 1), (0, 0)])
@pytest.mark.parametrize("right", [(1, 1), (1, 4000), (1e-9, 1e20)])
def test_rows_of_very_different_sizes_keep_their_own_precision(left, right, device):
    p, q = (
        (histograms(2, 50, seed=seed) * torch.tensor(sizes)[:, None]).to(device)
        for seed, sizes in enumerate((left, right))
    )
    expected = chi2_paired(p.double()[:, None], q.double())
    assert_close(chi2_distance(p, q).double(), expected, atol=0, rtol=2e-6)


def test_the_gradient_of_a_sum_and_of_one_side(device):
    p, q = histograms(5, 20).to(device).requires_grad_(), histograms(400, 20, seed=1).to(device)
    found, expected = (torch.autograd.grad(f(p, q).sum(), p) for f in (chi2_distance, distances))
    assert_close(found, expected, atol=1e-4, rtol=1e-5)
