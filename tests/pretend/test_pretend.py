"""Each of these starts a process, as the pretend GPU needs one of its own."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import missing

HERE = Path(__file__).parent
TARGETS = {"describe": (1, 0.05), "mosaic": (20, 0.25), "kmeans": (8, 0.25), "update": (60, 0)}
"""The most launches and syncs."""
INDEX_BYTES = 2**19  # an update's 128 × 256 descriptors take 2²⁴


def python(*words):
    if find_spec("triton") is None:
        missing("Triton is not installed")
    environment = {key: x for key, x in os.environ.items() if key != "PCLE_KERNELS"}
    command = [sys.executable, "-m", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_checks_on_the_pretend_gpu(tmp_path):
    files = sorted(HERE.glob("check_*.py"))
    python("pytest", "-q", "-p", "tests.pretend.plugin", f"--basetemp={tmp_path}", *files)


@pytest.fixture(scope="module")
def costs():
    return json.loads(python("benchmarks.launches"))


@pytest.mark.parametrize("job", TARGETS)
def test_a_job_keeps_to_its_launches_and_syncs(costs, job):
    launches, syncs = TARGETS[job]
    assert 0 < costs[job]["launches"] <= launches
    assert costs[job]["syncs"] <= syncs


def test_an_update_uploads_only_indices_and_never_waits(costs):
    assert costs["update"]["bytes_uploaded"] <= INDEX_BYTES
    assert costs["update"]["blocking_uploads"] == 0


def test_the_gpu_benchmark_needs_only_torch_numpy_and_scipy(tmp_path):
    from tests.ops.every_op import with_backend

    table = python("tests.pretend.benchmark", "--small", "--output", tmp_path)
    assert "pretend GPU" in table and "Every check passed" in table
    assert all(f"kernel {op.name}: difference" in table for op in with_backend("cuda"))
    assert "mosaicing, against plain torch" in table and "frames/s" in table
    assert (tmp_path / "cuda.md").read_text(encoding="utf-8").strip() == table.strip()
