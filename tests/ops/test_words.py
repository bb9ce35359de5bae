import pytest
import torch
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.ops import words
from pcle_torch.ops.words import count_runs, logit_map, word_counts
from tests.models.reference import seeded
from tests.support import check_follows_device

SOFT_AND_HARD = pytest.mark.parametrize("soft", [True, False])
MODES = pytest.mark.parametrize("mode", ["auto", "off", "interpret"])
TEMPERATURE = torch.tensor(3.0)


def inputs(batch, rows, length, count):
    generator = seeded()
    descriptors = torch.randn(batch, rows, length, generator=generator)
    valid = torch.rand(batch, rows, generator=generator) > 0.3
    return descriptors, valid, torch.randn(count, length, generator=generator)


def reference(descriptors, valid, centres, soft):
    squared = torch.cdist(descriptors.double(), centres.double()) ** 2
    hard = (squared == squared.amin(2, keepdim=True)).double()
    shares = (-squared / TEMPERATURE).softmax(2) if soft else hard
    return (shares * valid[..., None]).sum(1).float()


@SOFT_AND_HARD
@pytest.mark.parametrize("mode", ["auto", "off"])
@pytest.mark.parametrize("shape", [(5, 100, 9, 12), (2, 700, 48, 1000), (1, 9, 384, 20_000)])
def test_counts_match_the_reference(soft, mode, shape, device, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", mode)
    monkeypatch.setattr(words, "tile_size", lambda like: 1)
    descriptors, valid, centres = inputs(*shape)
    expected = reference(descriptors, valid, centres, soft)
    descriptors[~valid] = torch.nan
    found = word_counts(*(x.to(device) for x in (descriptors, valid, centres, TEMPERATURE)), soft)
    assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-5)


@SOFT_AND_HARD
@MODES
@pytest.mark.parametrize("count", [16, 130])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter is NumPy
def test_a_row_that_is_not_finite_spoils_its_own_image_alone(soft, mode, count, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", mode)
    descriptors, _, centres = inputs(4, 5, 3, count)
    descriptors[1:, 2, 1] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    counts = word_counts(descriptors, None, centres, TEMPERATURE, soft)
    assert counts.sum(1).isnan().tolist() == [False, True, True, True]


@MODES
def test_runs_that_do_not_fit_are_refused(mode, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", mode)
    (rows,), (valid,), centres = inputs(1, 5, 3, 4)
    given = *logit_map(centres, TEMPERATURE, rows.dtype), True
    for wrong in [(rows, None, (6,)), (rows, None, (6, -1)), (rows, valid[1:], (5,))]:
        with pytest.raises(InputError, match="do not match"):
            count_runs(*wrong, *given)


def test_gradcheck_with_nan_in_invalid_rows():
    descriptors, valid, centres = inputs(2, 4, 3, 5)
    descriptors[~valid] = torch.nan
    given = [x.double().requires_grad_() for x in (descriptors, centres, TEMPERATURE)]
    assert torch.autograd.gradcheck(lambda x, c, t: word_counts(x, valid, c, t), given)


@SOFT_AND_HARD
def test_follows_device(soft):
    def run(device):
        x, c, t = (torch.ones(shape, device=device) for shape in [(2, 30, 8), (5, 8), ()])
        return word_counts(x, torch.ones(2, 30, dtype=torch.bool, device=device), c, t, soft)

    check_follows_device(run)
