import numpy as np
import pytest
import torch
from scipy import ndimage, signal

from pcle_torch.errors import InputError
from pcle_torch.nn.texton import Textons, leung_malik
from tests.nn.images import ragged_mask, texture
from tests.support import check_follows_device

DISC = np.hypot(*np.mgrid[-24:25, -24:25]) <= 24


def gaussian(sigma, order):
    impulse = np.zeros((49, 49))
    impulse[24, 24] = 1
    return ndimage.gaussian_filter(impulse, sigma, order, mode="constant", truncate=20)


def test_the_bank_holds_scipys_gaussian_derivatives():
    expected = {}
    for scale, s in enumerate(np.sqrt(2) ** np.arange(1, 5)):
        expected[44 + scale] = gaussian(s, 0)
        for index, sigma in (36 + scale, s), (40 + scale, 3 * s):
            expected[index] = gaussian(sigma, (2, 0)) + gaussian(sigma, (0, 2))
        if scale < 3:
            expected[6 * scale] = -gaussian((s, 3 * s), (1, 0))
            expected[6 * scale + 3] = gaussian((3 * s, s), (0, 1))
            expected[18 + 6 * scale] = gaussian((s, 3 * s), (2, 0))
            expected[21 + 6 * scale] = gaussian((3 * s, s), (0, 2))
    bank = leung_malik().numpy()
    assert bank.shape == (48, 49, 49)
    for index, kernel in expected.items():
        centred = (kernel - kernel[DISC].mean()) * DISC
        np.testing.assert_allclose(bank[index], centred / np.abs(centred).sum(), atol=1e-12)


@pytest.mark.parametrize("turn", range(6))
def test_stripes_excite_the_bars_that_lie_along_them(turn):
    y, x = np.mgrid[-24:25, -24:25]
    across = y * np.cos(turn * np.pi / 6) - x * np.sin(turn * np.pi / 6)
    descriptor = Textons()(torch.from_numpy(np.cos(across / 2))[None, None]).descriptors[0, 0]
    assert descriptor[18:36].view(3, 6).abs().argmax(1).tolist() == [turn] * 3


@pytest.mark.parametrize("step", [1, 5, 8])
def test_descriptors_match_a_float64_correlation(step, device):
    image, mask = texture(90, 101), ragged_mask(90, 101)
    result = Textons(step)(image[None, None].to(device), mask[None].to(device))
    maps = np.stack([signal.correlate(image, k, "valid") for k in leung_malik().numpy()], -1)
    valid = ndimage.binary_erosion(mask, DISC)[24:-24:step, 24:-24:step].ravel()
    expected = maps[::step, ::step].reshape(-1, 48)
    expected *= valid[:, None] / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_array_equal(result.valid[0].cpu(), valid)
    np.testing.assert_allclose(result.descriptors[0].cpu(), expected, atol=2e-5)
    assert result.positions[:2].tolist() == [[24, 24], [24 + step, 24]]


@pytest.mark.parametrize("level", [0, 0.3, 1, 255])
def test_flat_patches_give_zeros(level):
    result = Textons()(torch.full((1, 1, 70, 70), level))
    assert result.valid.all()
    assert not result.descriptors.any()


@pytest.mark.parametrize("step", [0, 2.5, True])
def test_a_bad_step_is_refused(step):
    with pytest.raises(InputError, match="texton step"):
        Textons(step)


def test_follows_device():
    check_follows_device(lambda device: Textons()(torch.ones(2, 1, 60, 70, device=device)))
