import numpy as np
import torch
from skimage.feature import graycomatrix, graycoprops

from pcle_torch.nn.haralick import STATISTICS, Haralick, co_occurrence, statistics
from tests.nn.images import ragged_mask, texture
from tests.support import check_follows_device


def skimage_counts(levels):
    """Level 32 is the outside: (32, 32, 1, 4)."""
    angles = np.arange(4) * np.pi / 4
    return graycomatrix(np.asarray(levels, np.uint8), [1], angles, 33, symmetric=True)[:32, :32]


def by_definition(counts):
    p = counts / counts.sum()
    i, j = np.indices(p.shape)
    gap, mean, independent = abs(i - j), (i * p).sum(), np.outer(p.sum(1), p.sum(0))

    def entropy(q):
        return -(q[q > 0] * np.log(q[q > 0])).sum()

    def expect(values):
        return (values * p).sum()

    variance, cross = expect((i - mean) ** 2), -(p[p > 0] * np.log(independent[p > 0])).sum()
    return [
        *(expect(p), expect(gap**2), expect((i - mean) * (j - mean)) / variance, variance),
        *(expect(1 / (1 + gap**2)), expect(i + j), expect((i + j - expect(i + j)) ** 2)),
        *(entropy(np.bincount((i + j).ravel(), p.ravel())), entropy(p)),
        *(expect((gap - expect(gap)) ** 2), entropy(np.bincount(gap.ravel(), p.ravel()))),
        (entropy(p) - cross) / entropy(p.sum(0)),
        np.sqrt(1 - np.exp(-2 * (entropy(independent) - entropy(p)))),
        *(expect(i * j), expect((i + j - 2 * mean) ** 3), expect((i + j - 2 * mean) ** 4)),
        *(expect(gap), p.max(), expect(1 / (1 + gap)), expect(1 / (1 + gap / 32))),
        expect(1 / (1 + gap**2 / 32**2)),
    ]


def test_counts_and_statistics_match_scikit_image():
    levels = torch.where(ragged_mask(40, 50), (texture(40, 50) * 31).long(), 32)
    counts, expected = co_occurrence(levels[None])[0], skimage_counts(levels)
    np.testing.assert_array_equal(counts.permute(1, 2, 0), expected[:, :, 0])
    ours = dict(zip(STATISTICS, statistics(counts).T, strict=True))
    ours |= {"ASM": ours["angular_second_moment"], "mean": ours["sum_average"] / 2}
    ours["homogeneity"] = ours["inverse_difference_moment"]
    names = ("contrast", "dissimilarity", "correlation", "variance", "entropy")
    for name in (*names, "ASM", "mean", "homogeneity"):
        np.testing.assert_allclose(ours[name], graycoprops(expected, name)[0], rtol=1e-10)


def test_windows_match_the_definitions(device):
    image, mask = texture(110, 150).float(), ragged_mask(110, 150)
    descriptors, valid, positions = Haralick()(image[None, None].to(device), mask[None].to(device))
    assert descriptors.shape == (1, 6, 21)
    assert valid[0].tolist() == [True, True, False, True, False, False]  # the fifth is under half
    for described, (x, y) in zip(descriptors[valid], positions[valid[0]].int(), strict=True):
        box = slice(y - 32, y + 32), slice(x - 32, x + 32)
        window, inside = image[box].double().numpy(), mask[box].numpy()
        z = (window - window[inside].mean()) / window[inside].std()
        counts = skimage_counts(np.where(inside, np.clip((z + 3) / 6 * 32, 0, 31), 32))
        expected = np.mean([by_definition(counts[:, :, 0, turn]) for turn in range(4)], axis=0)
        np.testing.assert_allclose(described.cpu(), expected, rtol=1e-5)


def test_a_flat_window_has_one_level():
    described = Haralick()(torch.full((1, 1, 64, 64), 0.3)).descriptors[0, 0]
    assert described.tolist() == [1, 0, 1, 0, 1, 32, *[0] * 7, 256, 0, 0, 0, 1, 1, 1, 1]


def test_follows_device():
    check_follows_device(lambda device: Haralick()(torch.ones(2, 1, 70, 70, device=device)))
