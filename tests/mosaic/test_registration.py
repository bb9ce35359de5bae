import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import ndimage

from pcle_torch.mosaic import registration
from pcle_torch.mosaic.registration import Pair, find_translations, guess, register
from pcle_torch.ops.poses import Pose
from pcle_torch.ops.registration import refine
from pcle_torch.threads import Combiner
from tests.mosaic.videos import disc, film, texture
from tests.support import check_follows_device

IMAGE = texture(0, (300, 300))


def views(path, angles=None):
    frames = film(IMAGE, path, angles, 96, pattern=0, noise=0, top=4095, border=False) / 4095
    return torch.from_numpy(frames - ndimage.gaussian_filter(frames, (0, 5, 5))).float()


def test_translation_is_the_peak_of_the_circular_correlation(device):
    fixed, moving = np.random.default_rng(0).normal(size=(2, 11, 14))
    moving += np.roll(fixed, (3, -5), (0, 1))
    surface = {
        (x, y): (np.roll(fixed, (-y, -x), (0, 1)) * moving).sum()
        for x in range(-7, 7)
        for y in range(-5, 6)
    }
    best = max(surface, key=surface.get)
    shifts, scores = find_translations(
        *(
            torch.tensor(image[None], dtype=torch.float32, device=device)
            for image in (fixed, moving)
        )
    )
    assert tuple(shifts[0].round().tolist()) == best == (5, -3)
    norm = np.linalg.norm(fixed) * np.linalg.norm(moving)
    assert scores.item() == pytest.approx(surface[best] / norm, rel=1e-5)


def test_masked_translations_are_sub_pixel_and_reach_half_the_field(device):
    steps = np.array([0, 0.4 - 0.3j, -12.5 + 7.25j, 49.3])
    mask = torch.from_numpy(disc(96)).float().to(device)
    frames = views(150 + 150j + steps).to(device) * mask
    shifts, _ = find_translations(frames[:1], frames, mask)
    assert abs(shifts.cpu().numpy() @ [1, 1j] - steps).max() < 0.25


def test_register_finds_shift_and_turn(device):
    steps, angles = np.array([0, 3.3 - 8.6j, -20.2 + 1j]), [0, 3, -2]
    frames = views(150 + 150j + steps, angles).to(device)
    pairs = [Pair(frames[0] + frames[1], frame + frames[1], frames[1]) for frame in frames]
    matches = register(pairs, torch.from_numpy(disc(96)).float().to(device))
    assert [m.pose.shift for m in matches] == pytest.approx(steps, abs=0.1)
    assert np.degrees([m.pose.angle for m in matches]) == pytest.approx(angles, abs=0.1)


def test_flat_images_match_nothing():
    (match,) = register([Pair(*torch.zeros(3, 40, 40))], torch.ones(40, 40))
    assert match == (Pose(), 0)


def test_poses_compose_and_invert():
    pose = Pose(3 + 4j, np.pi / 2)
    assert pose.after(Pose(1)).shift == pytest.approx(3 + 5j)
    assert pose.after(pose.inverse()) == pytest.approx((0, 0))


def test_follows_device():
    def run(device):
        images, weight = torch.ones(2, 32, 32, device=device), torch.ones(32, 32, device=device)
        return refine(images, images, weight, guess(images, images, weight), 1)

    check_follows_device(run)


@pytest.mark.parametrize(
    "compare", [registration.register, registration.search, registration.likeness]
)
def test_recordings_read_side_by_side_share_a_batch(compare, device, monkeypatch):
    frames = torch.rand(3, 70, 70, generator=torch.Generator().manual_seed(0)) - 0.5
    frames = torch.nn.functional.avg_pool2d(frames, 5, 1).to(device)
    x, y = torch.arange(60.0) - 29.5, torch.arange(60.0)[:, None] - 29.5
    weights = [(radius - torch.hypot(x, y)).clamp(0, 1).to(device) for radius in (22, 26, 29)]
    pairs = [
        [registration.Pair(f[:60, :60], f[n:, 3:][:60, :60], 0 * f[:60, :60]) for n in (1, 4)]
        for f in frames
    ]
    alone = list(map(compare, pairs, weights))

    sizes, compare_all = [], registration._compare_all
    combiner = Combiner(lambda items: sizes.append(len(items)) or compare_all(*how[:2], items))
    how = []
    monkeypatch.setattr(registration, "has_queue", lambda _: True)
    monkeypatch.setattr(registration, "_combiner", lambda *key: how.extend(key) or combiner)
    with ThreadPoolExecutor(3) as pool:
        with combiner._turn:  # the device is busy until all three have brought their frames
            together = pool.map(compare, pairs, weights)
            while len(combiner._waiting) < 3:
                time.sleep(0.01)
        torch.testing.assert_close(list(together), alone, atol=1e-3, rtol=0)
    assert sizes == [6]
