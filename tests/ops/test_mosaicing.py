"""The plain forms of the ops that mosaics are made with, against float64 references."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from pcle_torch.ops.frames import add_frames, reduce_frames
from pcle_torch.ops.painting import bend, blend, warp
from pcle_torch.ops.registration import correlate_patches, follow, refine

RANDOM = np.random.default_rng


def test_frames_are_reduced_and_added():
    frames = RANDOM(0).integers(256, size=(2, 26, 35), dtype=np.uint8)
    pixels, weights = torch.from_numpy(frames), np.array([0.3, 2])
    crop = Image.fromarray(frames[1, 1:25, 1:33].astype(np.float32))
    assert np.allclose(reduce_frames.plain(pixels, 4)[1], crop.resize((8, 6), Image.BILINEAR))
    total = add_frames.plain(pixels, torch.from_numpy(weights))
    assert np.allclose(total, np.tensordot(weights, frames, 1))


def test_a_step_of_refine_solves_the_weighted_normal_equations():
    fixed = ndimage.gaussian_filter(RANDOM(0).normal(size=(30, 36)), 2)
    moving, weight = 2 * np.roll(fixed, 1, 1), RANDOM(1).random((30, 36))
    pose = np.array([-0.7, 0.2, 0.01])
    y, x = np.mgrid[1:29:2, 1:35:2].reshape(2, -1)
    z = x - 17.5 + 1j * (y - 14.5)
    to = z * np.exp(1j * pose[2]) + complex(*pose[:2]) + 17.5 + 14.5j
    seen, shared = (
        ndimage.map_coordinates(image, [to.imag, to.real], order=1, mode="grid-constant")
        for image in (fixed, weight)
    )
    down, across = (slope[y, x] for slope in np.gradient(moving))
    slopes = np.stack([across, down, (z.real * down - z.imag * across) / 15])
    own, shared = moving[y, x], shared * weight[y, x]
    energy, other = shared @ own**2, shared @ seen**2
    score = shared @ (own * seen) / np.sqrt(energy * other)
    residual = own - seen * np.sqrt(energy / other) / score
    curvature = slopes * shared @ slopes.T + 1e-4 * energy * np.eye(3)
    dx, dy, turn = np.linalg.solve(curvature, slopes * shared @ residual)
    shift = complex(dx, dy) * np.exp(1j * pose[2])
    given = (torch.from_numpy(each) for each in (fixed[None], moving[None], weight, pose[None]))
    poses, scores = refine(*given, 1)
    assert np.allclose(poses[0], pose + np.array([shift.real, shift.imag, turn / 15]))
    assert scores.item() == pytest.approx(score)


def test_follow_corrects_drift_and_returns_to_known_key_frames():
    example = next(follow.examples())
    poses, keys = follow.plain(*example)
    assert poses[:4, 0].tolist() == pytest.approx([10, 19, 10, 0.5], abs=0.15)
    assert poses[5:].tolist() == [[0, 0, 0], example[4][6, :3].tolist()]
    assert keys.tolist() == [1, 3, 1, 0, 6, 7, 7]


def test_warp_is_keys_cubic_convolution():
    image, priority = RANDOM(0).random((2, 12, 14))
    layer = warp(torch.from_numpy(image), torch.from_numpy(priority), (4, 5), -2.2, -1.4, 0.4)
    for row, column in np.ndindex(4, 5):
        z = complex(column - 2.2, row - 1.4) * np.exp(-0.4j) + 6.5 + 5.5j
        down, across = (
            np.select(
                [d <= 1, d < 2],
                np.polyval([[1.25, -0.75], [-2.25, 3.75], [0, -6], [1, 3]], d[:, None]).T,
            )
            for d in (abs(np.arange(12) - z.imag), abs(np.arange(14) - z.real))
        )
        expected = down @ image @ across, priority[round(z.imag), round(z.real)]
        assert layer[:, row, column].tolist() == pytest.approx(expected)


def test_knots_on_a_turned_grid_bend_a_frame_as_warp_turns_it():
    image, priority = torch.from_numpy(RANDOM(0).random((2, 12, 14)))
    z = (np.linspace(0, 8, 3) - 4.2 + 1j * (np.linspace(0, 6, 4)[:, None] - 1.4)) * np.exp(-0.4j)
    bent = bend(image, priority, (7, 9), torch.from_numpy(np.stack([z.real, z.imag])))
    assert torch.allclose(bent, warp(image, priority, (7, 9), -4.2, -1.4, 0.4))


def test_patches_are_correlated_with_the_bent_frame_under_both_weights():
    bands, weight = RANDOM(0).normal(size=(2, 20, 36)), 0.9 + 0.1 * RANDOM(1).random((20, 36))
    y, x = np.indices(weight.shape)
    places = np.stack([x + 0.05 * y - 0.3, y + 0.4])
    knots = places[:, ::19, ::35] - np.array([17.5, 9.5])[:, None, None]
    given = (torch.from_numpy(each) for each in (bands, weight, np.array([[1, 0]]), knots[None]))
    scores = correlate_patches(*given, 2)
    assert scores.shape == (1, 2, 5, 5)
    seen, shared = (
        ndimage.map_coordinates(image, places[::-1], order=1, mode="grid-constant")
        for image in (bands[0], weight)
    )
    for patch, down, across in np.ndindex(2, 5, 5):
        here = np.s_[2:18, 2 + 16 * patch : 18 + 16 * patch]
        there = np.s_[down : down + 16, across + 16 * patch : across + 16 * patch + 16]
        a, b, both = bands[1][here], seen[there], weight[here] * shared[there]
        expected = (both * a * b).sum() / np.sqrt((both * a * a).sum() * (both * b * b).sum())
        assert scores[0, patch, down, across].item() == pytest.approx(expected)


def test_blend_takes_detail_from_the_better_layer_and_brightness_from_both():
    detail = torch.tensor([1.0, -1], dtype=torch.float64).repeat(40, 24)
    old = torch.stack([100 + 0 * detail, 10 + 0 * detail])
    new = torch.stack([140 + detail, 30 + 0 * detail])
    assert torch.allclose(blend(old, new), torch.stack([130 + detail, new[1]]))
    assert torch.equal(blend(0 * old, new), new)
    assert torch.equal(blend(old, 0 * new), old)


def test_gradients_pass_through_refine_and_painting():
    a, b, c, d = torch.from_numpy(RANDOM(0).random((4, 7, 8)))
    poses = torch.tensor([[0.3, 0.2, 0.03]], dtype=torch.float64)
    for form in (
        lambda image: refine(image[None], a[None] + 0.1 * b, c, poses, 2),
        lambda image: blend(torch.stack([c, d]), warp(image, b, (7, 8), -3.2, -2.9, 0.1)),
    ):
        assert torch.autograd.gradcheck(form, a.clone().requires_grad_(), fast_mode=True)
