import torch

from pcle_torch import Cohort
from pcle_torch.atlas.corpus import Corpus
from pcle_torch.atlas.views import DescriptorStore, _reservoir, sift_views
from tests.cohorts import quick_settings


def test_the_sample_is_bounded_and_any_prefix_is_uniform():
    rows = torch.arange(10_000.0)[:, None]
    sample = _reservoir(iter(rows.split(700)), 2000, torch.Generator().manual_seed(0))
    assert sample["descriptors"][:, 0].equal(sample["places"].float())
    sample = sample["descriptors"]
    assert len(sample.unique()) == 2000
    for prefix in (sample, sample[:500]):
        quarters = torch.histc(prefix, 4, 0, 10_000) / len(prefix)
        torch.testing.assert_close(quarters, torch.full((4,), 0.25), atol=0.05, rtol=0)


def test_a_small_case_comes_back_from_its_sample_as_it_was_described(textures, monkeypatch):
    settings = quick_settings(cache=None)
    view, cases = sift_views(settings)[0], Cohort.read(textures).cases[:3]
    store = DescriptorStore(Corpus(cases, settings), hold=False)
    described = {row: list(chunks) for row, chunks in store.stream(view, range(3))}
    store.sample_sizes(view, range(3))
    monkeypatch.delattr(DescriptorStore, "_describe")
    again = DescriptorStore(store.corpus, hold=False)
    found = {row: list(chunks) for row, chunks in again.stream(view, range(3))}
    torch.testing.assert_close(found, described, atol=0, rtol=0)
    means = torch.stack([torch.cat(described[row]).mean(0) for row in range(3)])
    torch.testing.assert_close(DescriptorStore(store.corpus).means(view), means)
