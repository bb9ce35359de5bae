from itertools import product

import pytest
import torch
from sklearn.cluster import KMeans
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.models import kmeans as module
from pcle_torch.models.kmeans import kmeans
from pcle_torch.ops import kmeans as ops
from tests.models.reference import distances, seeded


def blobs(count, each, spread, length=16):
    generator = seeded()
    centres = torch.randn(count, length, generator=generator)
    noise = torch.randn(count * each, length, generator=generator)
    return centres.repeat(each, 1) + spread * noise


def inertia(points, centres):
    return torch.cdist(points.double(), centres.double()).amin(1).square().sum().item()


@pytest.mark.parametrize("done", range(1, 10))
def test_each_iteration_is_one_of_plain_lloyd(done, device):
    """A point within the grid's spacing of a border may fall on either side."""
    points = blobs(200, 5, 1, length=4)
    before, after = (kmeans(points.to(device), 8, iterations=n).cpu() for n in (done, done + 1))
    near, words = distances(points, before, "euclidean").topk(2, largest=False)
    close = (near.diff()[:, 0] < 2e-3).nonzero()[:, 0]
    assert len(close) < 10
    errors = []
    for sides in product((0, 1), repeat=len(close)):
        labels = words[:, 0].clone()
        labels[close] = words[close, torch.tensor(sides, dtype=torch.int64)]
        means = torch.stack([points[labels == word].double().mean(0) for word in range(8)])
        errors.append((means - after).abs().max())
    assert min(errors) < 1e-6


def test_as_good_as_scikit_learn(device):
    points = blobs(300, 20, 0.5)
    peer = KMeans(40, n_init=1, max_iter=20, random_state=0).fit(points.numpy())
    assert inertia(points, kmeans(points.to(device), 40).cpu()) < 1.01 * peer.inertia_


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-25, 0), (1e25, 0), (1, 1000)])
def test_finds_tight_clusters_at_any_scale(scale, offset):
    points = blobs(12, 50, 0.01)
    centres = (kmeans(points * scale + offset, 12) - offset) / scale
    assert distances(points.view(50, 12, -1).mean(0), centres, "euclidean").amin(1).max() < 1e-3


def test_the_seed_alone_decides(device):
    points, before = blobs(30, 30, 1).to(device), torch.get_rng_state()
    assert torch.equal(kmeans(points, 10, seed=3), kmeans(points, 10, seed=3))
    assert not torch.equal(kmeans(points, 10, seed=3), kmeans(points, 10, seed=4))
    assert torch.equal(before, torch.get_rng_state())


def test_empty_words_are_repaired(device):
    # The seeding pool misses most of the rare rows, so most words start as copies.
    rare = blobs(9, 1, 0, length=4)
    points = torch.cat([torch.zeros(40_000, 4), rare, rare]).to(device)
    assert inertia(points, kmeans(points, 10)) < 1e-3


def test_bad_input():
    with pytest.raises(InputError, match=r"3 distinct .* words\.count.* sift\.step"):
        kmeans(torch.eye(3).repeat(20, 1), 4)
    with pytest.raises(InputError, match="0 distinct"):
        kmeans(torch.ones(0, 3), 4)
    with pytest.raises(InputError, match="NaN"):
        kmeans(torch.eye(3).log(), 2)


def test_a_wild_point_leaves_the_other_clusters_their_detail():
    points = blobs(12, 50, 0.01)
    centres = kmeans(torch.cat([points, torch.full((1, 16), 1e9)]), 13)
    assert distances(points.view(50, 12, -1).mean(0), centres, "euclidean").amin(1).max() < 1e-3
    assert centres.max() == 1e9


@pytest.mark.parametrize(
    ("mode", "shape", "count"),
    [("off", (20_000, 128), 100), ("off", (3000, 7), 300), ("interpret", (250, 9), 6)],
)
def test_every_form_finds_the_same_centres(mode, shape, count, monkeypatch):
    points = torch.randn(shape, generator=seeded())  # with no clusters, any slip would grow
    expected = kmeans(points, count, iterations=12)
    monkeypatch.setenv("PCLE_KERNELS", mode)
    assert_close(kmeans(points, count, iterations=12), expected, atol=0, rtol=2e-7)


def test_threads_device_and_type_change_no_centre(device):
    points, threads = torch.randn(9000, 16, generator=seeded()), torch.get_num_threads()
    expected = kmeans(points, 40)
    try:
        torch.set_num_threads(3)
        assert torch.equal(kmeans(points, 40), expected)
    finally:
        torch.set_num_threads(threads)
    for other in points.to(device), points.double():
        assert_close(kmeans(other, 40).float().cpu(), expected, atol=0, rtol=2e-7)


def test_points_go_through_in_parts_when_memory_runs_out(monkeypatch):
    points, reassign = blobs(30, 30, 1), ops.reassign
    expected = kmeans(points, 10)

    def cramped(rows, *others):
        if len(rows) > 200:
            raise torch.OutOfMemoryError
        return reassign(rows, *others)

    monkeypatch.setattr(ops, "reassign", cramped)
    assert torch.equal(kmeans(points, 10), expected)


def test_principal_axes_serve_every_form_alike(device, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(3300, 32, generator=generator) * 0.8 ** torch.arange(32)
    found, main_axes = [], module._main_axes
    monkeypatch.setattr(module, "_main_axes", lambda *x: found.append(main_axes(*x)) or found[-1])
    centres = kmeans(points.to(device), 12).cpu()
    assert found[0].shape == (32, 16)
    monkeypatch.setenv("PCLE_KERNELS", "off")
    torch.testing.assert_close(kmeans(points, 12), centres, rtol=0, atol=1e-6)
    monkeypatch.setattr(module, "_main_axes", lambda *_: None)
    inertia = [torch.cdist(points, x).amin(1).square().sum() for x in (centres, kmeans(points, 12))]
    assert inertia[0] < 1.01 * inertia[1]
