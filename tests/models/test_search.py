import pytest
import torch
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.models import search
from pcle_torch.models.search import nearest, pairwise
from pcle_torch.ops import chi2
from tests.models.reference import distances, histograms, seeded

EVERY_DISTANCE = pytest.mark.parametrize("distance", ["chi2", "euclidean", "cosine"])


@pytest.fixture(params=["auto", "off"])
def small_tiles(request, monkeypatch):
    """With kernels and without, and with tiles so small that a test crosses several."""
    monkeypatch.setattr(search, "tile_size", lambda like: 8000)
    monkeypatch.setattr(search, "QUERY_BLOCK", 40)
    monkeypatch.setattr(chi2, "tile_size", lambda like: 8000)
    monkeypatch.setenv("PCLE_KERNELS", request.param)


@EVERY_DISTANCE
def test_pairwise_matches_the_reference(distance, device):
    a, b = histograms(300, 20).to(device), histograms(40, 20, seed=1).to(device)
    assert_close(pairwise(a, b, distance), distances(a, b, distance).float(), atol=1e-6, rtol=0)


def test_euclidean_survives_an_offset():
    a = torch.randn(50, 8, generator=seeded()) + 1000
    assert_close(
        pairwise(a, a, "euclidean"), distances(a, a, "euclidean").float(), atol=1e-4, rtol=0
    )


@EVERY_DISTANCE
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("k", [1, 7, 40])
def test_nearest_matches_a_full_sort(distance, grouped, k, small_tiles, device):
    queries, gallery = histograms(45, 24).to(device), histograms(1500, 24, seed=1).to(device)
    gallery[::3] *= 1.5
    truth, groups = distances(queries, gallery, distance), ()
    if grouped:
        groups = torch.arange(45, device=device) % 4, torch.arange(1500, device=device) // 400
        truth[groups[0][:, None] == groups[1]] = torch.inf
    values, order = truth.sort(stable=True)
    found, indices = nearest(queries, gallery, k, distance, *groups)
    assert torch.equal(indices, order[:, :k])
    assert_close(found, values[:, :k].float(), atol=1e-6, rtol=0)


@EVERY_DISTANCE
def test_ties_go_to_the_lowest_index(distance, small_tiles, device):
    rows = histograms(30, 24).to(device)
    found, indices = nearest(rows, rows.repeat(40, 1), 3, distance)
    assert indices.tolist() == [[row, row + 30, row + 60] for row in range(30)]
    assert found.max() <= (1e-15 if distance == "cosine" else 0)


def test_tells_apart_rows_closer_than_the_fast_formula_can():
    centre = histograms(1, 100, empty=0)
    rows = centre * (1 + 1e-4 * torch.randn(330, 100, generator=seeded()))
    expected = distances(rows[:30], rows[30:]).argsort()[:, :5]
    assert torch.equal(nearest(rows[:30], rows[30:], 5)[1], expected)


def test_unfilled_slots_and_a_small_gallery(small_tiles):
    gallery = torch.tensor([[0.0], [1], [3]])
    found, indices = nearest(
        gallery[:2], gallery, 9, "euclidean", torch.tensor([0, 1]), torch.tensor([0, 1, 0])
    )
    assert indices.tolist() == [[1, -1, -1], [0, 2, -1]]
    assert found.tolist() == [[1, torch.inf, torch.inf], [1, 2, torch.inf]]
    assert nearest(gallery, gallery[:0], 2)[1].shape == (3, 0)
    assert nearest(gallery[:0], gallery, 2)[1].shape == (0, 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_longer_search_is_exact_in_either_precision(dtype):
    rows = histograms(3030, 100, dtype=dtype)
    expected = distances(rows[:30], rows[30:]).argsort()[:, :10]
    assert torch.equal(nearest(rows[:30], rows[30:], 10)[1], expected)


def test_bad_input():
    rows = torch.ones(3, 2)
    for message, arguments in {
        "at least 1": (rows, rows, 0),
        "Unknown distance": (rows, rows, 1, "manhattan"),
        "same settings": (rows, torch.ones(3, 4), 1),
        "one group": (rows, rows, 1, "chi2", torch.arange(3)),
        "negative": (rows, -rows, 1),
        "NaN": (rows, rows * torch.nan, 1, "cosine"),
    }.items():
        with pytest.raises(InputError, match=message):
            nearest(*arguments)


@pytest.mark.parametrize("kernels", ["auto", "off", "interpret"])
@pytest.mark.parametrize("bad", [-1e-30, torch.nan, torch.inf])
@pytest.mark.parametrize("row", [0, 2, 36])
def test_one_bad_bin_is_found_anywhere(kernels, bad, row, device, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", kernels)
    rows = histograms(37, 9).to(device)
    rows[row, -1] = bad
    with pytest.raises(InputError, match="negative or non-finite"):
        nearest(rows[:1], rows[1:], 2)


@EVERY_DISTANCE
def test_a_gallery_is_checked_without_queries_too(distance):
    with pytest.raises(InputError):
        nearest(torch.ones(0, 2), torch.full((3, 2), torch.nan), 1, distance)


@EVERY_DISTANCE
def test_rows_of_zeros_tie(distance, small_tiles):
    assert nearest(torch.zeros(1, 3), torch.zeros(900, 3), 2, distance)[1].tolist() == [[0, 1]]


def test_threads_share_a_gallery_without_changing_the_result():
    rows, threads = histograms(500, 100).repeat(8, 1), torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        indices = nearest(rows[:50], rows, 8)[1]
    finally:
        torch.set_num_threads(threads)
    assert indices.tolist() == [list(range(row, 4000, 500)) for row in range(50)]
