import torch
from torch.testing import assert_close

from pcle_torch import FisherSemantics, Vocabulary, chi2_distance
from pcle_torch.models.search import nearest
from tests.models.reference import seeded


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
