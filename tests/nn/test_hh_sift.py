import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.feature import corner_harris, hessian_matrix

from pcle_torch.nn.hh_sift import HarrisHessianSIFT, corner_responses, interest_points
from pcle_torch.nn.sift import DenseSIFT
from tests.nn.images import ragged_mask, texture


def test_responses_match_scikit_image():
    image = texture(70, 80, grain=3)
    smooth, inner = ndimage.gaussian_filter(image, 1, radius=2), np.s_[8:-8, 8:-8]
    harris, hessian = (each[inner].numpy() for each in corner_responses(image[None, None])[0])
    expected = corner_harris(smooth, k=0.04)[inner] / 8**4  # its Sobel filters are not normalised
    np.testing.assert_allclose(harris, expected, atol=5e-3 * np.abs(expected).max())
    # Its second differences are not smoothed across, so only the patterns agree.
    rr, rc, cc = hessian_matrix(smooth, 0.7, use_gaussian_derivatives=False)
    assert np.corrcoef(hessian.ravel(), (rr * cc - rc**2)[inner].ravel())[0, 1] > 0.99


@pytest.mark.parametrize("scale", [2, 4])
def test_points_are_the_local_maxima_that_see_only_tissue(scale):
    image, mask = texture(160, 200), ragged_mask(160, 200)
    shape = (160 // scale, scale, 200 // scale, scale)
    inside = ndimage.binary_erosion(mask.view(shape).all(3).all(1), np.ones((13, 13)))
    responses = corner_responses(image.view(shape).mean((1, 3))[None, None])[0]
    responses = np.where(inside, responses, -np.inf)
    expected = (responses == ndimage.maximum_filter(responses, (1, 13, 13))).any(0) & inside
    points = interest_points(image[None, None], mask[None, None], scale)[0]
    np.testing.assert_array_equal(points, expected)
    assert 0 < expected.sum() < inside.sum() / 30


def test_descriptors_are_dense_sift_at_the_points(device):
    image = texture(130, 140).float()[None, None].to(device)
    descriptors, valid, positions = HarrisHessianSIFT()(image)
    assert valid.all()
    start = 0
    for scale in 2, 4, 8:
        points = interest_points(image, image > -1, scale)[0].nonzero().flip(1) * scale + scale // 2
        own, radius = slice(start, start := start + len(points)), 6 * scale
        assert len(points)
        assert positions[own].tolist() == points.tolist()
        dense = DenseSIFT(radius, 1)(image).descriptors.view(130 - 2 * radius, -1, 128)
        expected = dense[points[:, 1] - radius, points[:, 0] - radius]
        torch.testing.assert_close(descriptors[0, own], expected, atol=1e-4, rtol=0)
    assert start == len(positions)


def test_a_blob_is_found_at_its_centre():
    y, x = np.mgrid[:100, :100] + 0.5
    blob = torch.from_numpy(np.exp(-((x - 42) ** 2 + (y - 58) ** 2) / 72))
    assert [42, 58] in HarrisHessianSIFT()(blob[None, None]).positions.tolist()


@pytest.mark.parametrize(
    "image",
    [
        (torch.arange(80.0) / 3).sin().expand(80, 80),
        (torch.arange(80) > 40).expand(80, 80),
        torch.arange(80).expand(80, 80),
        0.5 + texture(80, 80) / 1000,
        texture(26, 26),
    ],
    ids=["stripes", "edge", "ramp", "faint", "smallest"],
)
def test_any_texture_yields_points(image):
    descriptors, valid, _ = HarrisHessianSIFT()(image[None, None])
    assert valid.any()
    assert (descriptors[valid].norm(dim=1) - 1).abs().max() < 1e-5


def test_a_flat_image_has_no_point():
    assert not HarrisHessianSIFT()(torch.full((1, 1, 110, 110), 0.3)).valid.any()


def test_detection_follows_device():
    # kornia reads σ back from a CPU tensor, which fake CUDA tensors do not allow.
    images = torch.ones(2, 1, 60, 70, device="meta")
    assert interest_points(images, images > 0, 2).is_meta
