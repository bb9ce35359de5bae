"""The GPU script's own mechanics, on whichever device the tests use."""

import torch

from benchmarks import cuda
from benchmarks.cuda_stages import Stage


def test_every_stage_runs_and_agrees(device):
    checks, speeds = cuda.run(device, frames=2)
    assert [row.name for row in checks if "MISSED" in row.verdict] == []
    assert all(row.value > 0 for row in speeds)


def test_a_stage_that_disagrees_is_caught(device):
    generator = torch.Generator().manual_seed(0)
    stage = Stage("noise", lambda x: torch.rand(9, generator=generator), (torch.ones(1),), 0.01)
    assert "MISSED" in cuda.check(stage, device).verdict
