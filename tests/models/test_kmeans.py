import pytest
import torch
from sklearn.cluster import KMeans
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.models import kmeans as module
from pcle_torch.models.kmeans import cluster_totals, kmeans, nearest_centre
from tests.models.reference import distances, seeded
from tests.support import check_follows_device


def blobs(count, each, spread, length=16):
    generator = seeded()
    centres = torch.randn(count, length, generator=generator)
    noise = torch.randn(count * each, length, generator=generator)
    return centres.repeat(each, 1) + spread * noise


def inertia(points, centres):
    return torch.cdist(points.double(), centres.double()).amin(1).square().sum().item()


@pytest.fixture(params=[False, True], ids=["float32", "bfloat16"])
def precision(request, monkeypatch):
    monkeypatch.setattr(module, "has_fast_bfloat16", lambda d: request.param and d.type == "cpu")


def test_a_lloyd_step_matches_the_reference(device):
    points = blobs(20, 150, 1, length=64).to(device)  # large enough for the oneDNN product
    centres = torch.cat([points[:49], points[:1] + 100])
    labels = nearest_centre(points, centres)
    assert torch.equal(labels, distances(points, centres, "euclidean").argmin(1))
    totals = cluster_totals(points, labels, 50)
    clusters = [points[labels == word].double() for word in range(50)]
    assert totals[:, -1].tolist() == [len(cluster) for cluster in clusters]
    assert_close(totals[:, :-1], torch.stack([c.sum(0) for c in clusters]), atol=1e-3, rtol=0)


def test_iterations_match_plain_lloyd(device, monkeypatch):
    monkeypatch.setattr(module, "has_fast_bfloat16", lambda device: False)
    points = blobs(200, 5, 1, length=4).to(device)
    centres = kmeans(points, 8, iterations=1)
    for _ in range(9):
        labels = distances(points, centres, "euclidean").argmin(1)
        centres = torch.stack([points[labels == word].double().mean(0) for word in range(8)])
    assert_close(kmeans(points, 8, iterations=10), centres.float())


def test_bfloat16_only_confuses_near_ties():
    points = blobs(20, 51, 1)
    centres = points[:37] + 0.1
    squared = distances(points, centres, "euclidean") ** 2
    chosen = squared.gather(
        1, module._PoolingAssigner(points, 37, torch.bfloat16)(centres)[:, None]
    )[:, 0]
    assert (chosen <= 1.02 * squared.amin(1)).all()
    assert (chosen == squared.amin(1)).float().mean() > 0.97


def test_as_good_as_scikit_learn(precision, device):
    points = blobs(300, 20, 0.5)
    peer = KMeans(40, n_init=1, max_iter=20, random_state=0).fit(points.numpy())
    assert inertia(points, kmeans(points.to(device), 40).cpu()) < 1.01 * peer.inertia_


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-25, 0), (1e25, 0), (1, 1000)])
def test_finds_tight_clusters_at_any_scale(scale, offset, precision):
    points = blobs(12, 50, 0.01)
    centres = (kmeans(points * scale + offset, 12) - offset) / scale
    assert distances(points.view(50, 12, -1).mean(0), centres, "euclidean").amin(1).max() < 1e-3


def test_the_seed_alone_decides(precision, device):
    points, before = blobs(30, 30, 1).to(device), torch.get_rng_state()
    assert torch.equal(kmeans(points, 10, seed=3), kmeans(points, 10, seed=3))
    assert not torch.equal(kmeans(points, 10, seed=3), kmeans(points, 10, seed=4))
    assert torch.equal(before, torch.get_rng_state())


def test_empty_words_are_repaired(precision, device):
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


def test_a_lloyd_step_follows_device():
    def run(device):
        points = torch.ones(50, 8, device=device)
        return cluster_totals(points, nearest_centre(points, torch.ones(4, 8, device=device)), 4)

    check_follows_device(run)


@pytest.mark.parametrize(("decay", "projected"), [(0.0, False), (0.5, True), (1.5, True)])
def test_assigning_by_the_main_axes_costs_under_one_percent(decay, projected, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(64, 64, generator=generator)).Q
    points = torch.randn(8000, 64, generator=generator) / torch.arange(1, 65) ** decay @ turn
    axes, find = [], module._main_axes
    monkeypatch.setattr(module, "_main_axes", lambda *x: axes.append(find(*x)) or axes[0])
    quick = inertia(points, kmeans(points, 40))
    assert (axes[0] is not None) == projected
    monkeypatch.setattr(module, "_main_axes", lambda *_: None)
    assert quick < 1.01 * inertia(points, kmeans(points, 40))
