import numpy as np
import pytest
import torch
from scipy import ndimage

from pcle_torch.mosaic.image import Mosaic
from pcle_torch.mosaic.pattern import FixedPattern, core_spacing, remove_fibres, smooth
from tests.mosaic.videos import disc, honeycomb, texture
from tests.support import check_follows_device

TISSUE, MASK = texture(0, (300, 300)), disc(300)


def still(image, top=255, dtype=np.uint8):
    pixels = (np.clip(image, 0, 1) * MASK * top).astype(dtype)
    return Mosaic(torch.from_numpy(pixels), torch.from_numpy(MASK))


@pytest.mark.parametrize("spacing", [3, 4.5, 7, 12])
def test_honeycomb_is_measured_and_removed(spacing):
    raw = still(TISSUE * (1 + 0.5 * honeycomb(300, spacing)), 4095, np.uint16)
    assert core_spacing(*raw) == pytest.approx(spacing, rel=0.05)
    image = remove_fibres(raw).image.numpy()
    blurred, cover = (ndimage.gaussian_filter(p * 1.0, spacing / 2) for p in (TISSUE * MASK, MASK))
    assert image.dtype == np.uint16
    assert not image[~MASK].any()
    assert np.corrcoef(image[MASK], blurred[MASK] / cover[MASK])[0, 1] > 0.99


def test_images_without_a_honeycomb_are_left_alone():
    noise = np.random.default_rng(0).random((300, 300))
    for image in (TISSUE, noise, 0 * noise, TISSUE + 0.2 * np.sin(np.arange(300))):
        mosaic = still(image)
        assert remove_fibres(mosaic) is mosaic


def test_smooth_is_a_normalised_convolution(device):
    planes = TISSUE * MASK, MASK.astype(float)
    total, cover = (ndimage.gaussian_filter(p, 2, mode="constant", radius=6) for p in planes)
    found = smooth(torch.tensor(TISSUE).float().to(device), torch.tensor(MASK).to(device), 2)
    assert abs(found.cpu().numpy()[MASK] - total[MASK] / cover[MASK]).max() < 1e-5
    check_follows_device(
        lambda d: smooth(torch.ones(9, 9, device=d), torch.ones(9, 9, device=d), 1)
    )


def test_pattern_is_learnt_from_motion_and_not_from_rest():
    fixed, *places = torch.randn(31, 64, 64, generator=torch.Generator().manual_seed(0))
    frames, pattern = torch.stack(places) + fixed, FixedPattern((64, 64), torch.device("cpu"))

    def learn(bands):
        pattern.learn(bands, pattern.likeness(bands).tolist(), dict.fromkeys(range(len(bands)), 0))

    learn(frames[:1].expand(40, -1, -1))
    assert not pattern.estimate.any()
    learn(frames)
    assert (fixed - pattern.estimate).std() < 0.2
