import pytest
import torch
from torch.testing import assert_close

from pcle_torch import FisherSemantics, Vocabulary, chi2_distance
from pcle_torch.models import kernels
from pcle_torch.models.search import nearest
from tests.models.reference import seeded


@pytest.fixture(params=[True, False], ids=["intel", "other"], autouse=True)
def maker(request, monkeypatch):
    monkeypatch.setattr(kernels, "_is_intel", lambda: request.param)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("count", [3, 3000])
def test_products_agree_with_float64(count, autocast):
    rows, weights = torch.rand(count + 200, 16, generator=seeded(0)).split([count, 200])
    expected, bias = rows.double() @ weights.double().T, weights[:, 0].clone()
    with torch.autocast("cpu", enabled=autocast):
        plain, shifted = kernels.dot_rows(rows, weights), kernels.affine(rows, weights, bias)
    assert_close(plain, expected.float())
    assert_close(shifted, (expected + bias).float())


def test_distances_and_search_stay_exact_under_a_callers_autocast():
    rows = torch.rand(40_000, 20, generator=seeded(0)).softmax(1)
    expected = chi2_distance(rows[:300].double(), rows[300:].double())
    with torch.autocast("cpu"):
        distances = chi2_distance(rows[:300], rows[300:600])
        closest = nearest(rows[:300], rows[300:], 5)[0]
    assert_close(distances, expected[:, :300].float(), atol=1e-6, rtol=0)
    assert_close(closest, expected.topk(5, largest=False).values.float(), atol=1e-6, rtol=0)


def test_words_and_concepts_ignore_a_callers_autocast():
    descriptors = torch.rand(12, 300, 32, generator=seeded(0))

    def results():
        words = Vocabulary(10).fit(descriptors.flatten(0, 1))
        signatures = words.transform(descriptors)
        concepts = FisherSemantics().fit(signatures, torch.arange(12.0)[:, None] % 2)
        return signatures, words.assign(descriptors), concepts.transform(signatures)

    expected = results()
    with torch.autocast("cpu"):
        assert_close(results(), expected, atol=0, rtol=0)
