import torch

from pcle_torch.atlas.views import _reservoir


def test_the_sample_is_bounded_and_any_prefix_is_uniform():
    rows = torch.arange(10_000.0)[:, None]
    sample = _reservoir(iter(rows.split(700)), 2000, torch.Generator().manual_seed(0))
    assert len(sample.unique()) == 2000
    for prefix in (sample, sample[:500]):
        quarters = torch.histc(prefix, 4, 0, 10_000) / len(prefix)
        torch.testing.assert_close(quarters, torch.full((4,), 0.25), atol=0.05, rtol=0)
