import pytest
import torch
from scipy.fft import dct

from pcle_torch import Cohort
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.views import totals
from pcle_torch.pipeline.views.classical import sift_views
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.samples import reservoir
from tests.cohorts import quick_settings


def test_the_sample_is_bounded_and_any_prefix_is_uniform():
    rows = torch.arange(10_000.0)[:, None]
    sample = reservoir(iter(rows.split(700)), 2000, torch.Generator().manual_seed(0))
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
    torch.testing.assert_close(DescriptorStore(store.corpus).moments(view)[:, 0], means)


def test_held_cases_give_the_samples_that_the_cache_has(textures, monkeypatch):
    settings = quick_settings(cache=None)
    view, cases = sift_views(settings)[0], Cohort.read(textures).cases[:3]
    store, rows, counts = DescriptorStore(Corpus(cases, settings)), [2, 0], [5, 3]
    store.sample_sizes(view, range(3))
    stored = DescriptorStore(store.corpus, hold=False).samples(view, rows, counts)
    assert stored.equal(torch.cat([store.sample(view, 2, 5), store.sample(view, 0, 3)]))
    monkeypatch.delattr(DescriptorStore, "sample")
    assert store.samples(view, rows, counts).equal(stored)


@pytest.mark.parametrize("batch_bytes", [1, 100, 10_000])
def test_totals_do_not_depend_on_the_batches_or_on_free_memory(batch_bytes, monkeypatch):
    def squares(rows, lengths):
        if len(lengths) > 2:
            raise torch.OutOfMemoryError
        return torch.stack([run.square().sum(0) for run in rows.split(lengths)])

    monkeypatch.setattr(totals, "batch_size", lambda *_, **__: batch_bytes)
    cases = {row: torch.arange(2.0 * size).view(-1, 2) for row, size in [(4, 9), (1, 2), (7, 20)]}
    stream = ((row, values.split(6)) for row, values in cases.items())
    sums, moments = totals.case_totals(stream, [1, 4, 7], squares, moments=True)
    torch.testing.assert_close(dict(sums), {row: x.square().sum(0) for row, x in cases.items()})
    for row, (mean, variances) in moments:
        torch.testing.assert_close(mean, cases[row].mean(0))
        expected = dct(cases[row].double().numpy(), norm="ortho").var(0)
        assert variances.tolist() == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_a_sample_that_cannot_be_written_stops_the_run(textures, monkeypatch):
    def full(*_):
        raise OSError("no space left")

    settings = quick_settings(cache=None)
    store = DescriptorStore(Corpus(Cohort.read(textures).cases[:2], settings))
    monkeypatch.setattr(store.corpus.cache, "put_tensors", full)
    with pytest.raises(OSError, match="no space"):
        store.sample_sizes(sift_views(settings)[0], range(2))
