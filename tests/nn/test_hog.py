import numpy as np
import torch
from skimage.feature import hog as reference

from pcle_torch.nn.hog import HoG, hog
from tests.cohorts import texture
from tests.support import check_follows_device


def test_matches_scikit_image(device):
    images = np.stack([texture(sigma, 0, 70)[:, :61] / 255 for sigma in (1.0, 4.0, (1.0, 8.0))])
    expected = [reference(image, cells_per_block=(2, 2)) for image in images]
    np.testing.assert_allclose(hog(torch.tensor(images).to(device)).cpu(), expected, atol=1e-6)


def test_only_the_region_of_interest_counts():
    image = torch.tensor(texture(2.0, 0)).float()[None, None]
    mask = torch.zeros_like(image, dtype=bool)
    mask[..., 10:90, 20:100] = mask[..., :5, :5] = True
    images = torch.cat([image, torch.where(mask, 3 * image + 7, 0), image])
    found = HoG(64)(images, torch.cat([mask, mask, mask & False]))
    expected = HoG(64)(image[..., 10:90, 20:100]).descriptors[0]
    assert found.valid[:, 0].tolist() == [True, True, False]
    assert (found.descriptors[:2] - expected).abs().mean() < 1e-4


def test_follows_the_device():
    check_follows_device(lambda d: hog(torch.ones(2, 32, 32, device=d)))
