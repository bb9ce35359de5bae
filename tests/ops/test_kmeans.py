import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from pcle_torch.errors import InputError
from pcle_torch.ops.kmeans import DRAW_BITS, reassign, seed_rows
from tests.support import check_follows_device


def squared(a, b):
    return np.square(a.numpy().astype(np.int64)[:, None] - b.numpy()).sum(2)


@pytest.mark.parametrize("example", list(reassign.examples()))
def test_a_step_matches_whole_number_arithmetic(example):
    points, centres, previous = example
    labels, change = reassign.plain(*example)
    assert labels.tolist() == squared(points, centres).argmin(1).tolist()
    rows = torch.cat([points.long(), torch.ones(len(points), 1, dtype=torch.int64)], 1)
    for word, found in enumerate(change):
        assert found.equal(rows[labels == word].sum(0) - rows[previous == word].sum(0))


@pytest.mark.parametrize("example", list(seed_rows.examples()))
def test_seeding_keeps_the_best_of_its_trials(example):
    pool, draws = example
    between, chosen = squared(pool, pool), [0]
    for step in draws.tolist():
        mass = between[chosen].min(0).cumsum()
        marks = [draw * int(mass[-1]) >> DRAW_BITS for draw in step]
        trials = [min(int((mass <= mark).sum()), len(pool) - 1) for mark in marks]
        chosen.append(min(trials, key=lambda row: between[[*chosen, row]].min(0).sum()))
    assert seed_rows.plain(pool, draws).tolist() == chosen


@pytest.mark.parametrize("mode", ["auto", "interpret"])
def test_kernels_refuse_what_does_not_fit(mode, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", mode)
    points, centres, previous = next(reassign.examples())
    for wrong in [(points, centres[:, 1:], previous), (points, centres, previous[1:])]:
        with pytest.raises(InputError, match="int16"):
            reassign(*wrong)


def test_a_step_follows_device():
    def run(device):
        points, centres = (torch.ones(n, 8, dtype=torch.int16, device=device) for n in (50, 4))
        return reassign(points, centres, torch.zeros(50, dtype=torch.int32, device=device))

    check_follows_device(run)


@pytest.mark.parametrize("features", ["", "+avx2", "+avx2,+avx512f,+avx512bw"])
def test_older_processors_get_the_same_labels(features, tmp_path):
    """Each has its own instructions for the products. The first stands in for ARM."""
    from llvmlite import binding

    host = binding.get_host_cpu_features()
    if not all(host.get(name[1:]) for name in features.split(",") if name):
        pytest.skip("this processor could not run them")
    script = (
        "import torch; from pcle_torch.ops.kmeans import reassign as op;"
        "assert not any(op.difference('cpu', torch.device('cpu'), x) for x in op.examples())"
    )
    how = {"CPU_NAME": "generic", "CPU_FEATURES": features, "CACHE_DIR": str(tmp_path)}
    env = os.environ | {f"NUMBA_{name}": value for name, value in how.items()}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
