"""χ², search and end-to-end learning on the pretend GPU, which needs a process of its own."""

import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import pytest
import torch
from torch.testing import assert_close

from tests.support import missing


def test_a_gpu_gives_the_cpus_answers_with_the_same_checks():
    if find_spec("triton") is None:
        missing("Triton is not installed")
    done = subprocess.run([sys.executable, "-m", __name__], capture_output=True, text=True)
    assert done.returncode == 0 and "plain torch" not in done.stderr, done.stderr


def check(device):
    from pcle_torch import InputError, chi2_distance
    from pcle_torch.models.search import nearest
    from tests.models.reference import histograms
    from tests.pretend import ledger
    from tests.training.test_learning import moved_words

    rows, groups = histograms(300, 20), torch.arange(300) % 7
    there = rows.to(device)
    for distance in ("chi2", "euclidean", "cosine"):
        for k in (3, 40):
            found = nearest(there[:9], there, k, distance, groups[:9], groups)
            expected = nearest(rows[:9], rows, k, distance, groups[:9], groups)
            assert_close([x.cpu() for x in found], list(expected))
        with pytest.raises(InputError):
            nearest(there[:2], there * torch.nan, 1, distance)
    with pytest.raises(InputError):
        chi2_distance(there, -there)
    for call in (chi2_distance, partial(nearest, k=3)):
        call(there[:9], there)
        with ledger.counting() as counts:
            call(there[:9], there)
        assert ledger.total(counts, "syncs") == 1

    expected = moved_words(1, 0, device=device)
    assert_close(expected, moved_words(1, 0), atol=1e-2, rtol=0)
    with ledger.watching(2**19) as memory:
        assert moved_words(1, 0, room=2**20, device=device).equal(expected)
    assert memory.refusals >= 2


if __name__ == "__main__":
    from tests.pretend.device import install

    check(install())
