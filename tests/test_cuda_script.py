"""The GPU benchmark notices what it should. tests/pretend runs the whole of it."""

import logging
import subprocess
import sys

import pytest
import torch

from benchmarks import cuda
from benchmarks.cuda_stages import Stage
from pcle_torch.ops.masks import discs_inside


@pytest.fixture
def outcome(monkeypatch, tmp_path, capsys):
    """The status and the table, for one op and one stage on the CPU."""

    def run(work):
        stage = Stage("a stage", work, (torch.ones(9),), 0.01)
        monkeypatch.setattr(cuda, "stages", lambda sizes: [stage])
        monkeypatch.setattr(cuda, "OPS", {"discs_inside": discs_inside})
        monkeypatch.setattr(cuda, "find_spec", lambda name: None)
        status = cuda.main(["--device", "cpu", "--output", str(tmp_path)])
        return status, [line for line in capsys.readouterr().out.splitlines() if "MISSED" in line]

    return run


def test_agreement_passes(outcome):
    assert outcome(torch.sqrt) == (0, [])


@pytest.mark.parametrize("results", [(1.0, 1.1), (torch.nan, 1.0), ([1.0], [1.0, 1.0])])
def test_a_stage_that_disagrees_fails(outcome, results):
    waiting = list(results)
    status, (row,) = outcome(lambda x: torch.tensor(waiting.pop(0)) if waiting else x)
    assert status == 1 and "a stage: difference" in row


def test_a_kernel_that_disagrees_fails(outcome, monkeypatch):
    monkeypatch.setattr(discs_inside, "kernel", lambda _: lambda *x: ~discs_inside.plain(*x))
    status, (row,) = outcome(torch.sqrt)
    assert status == 1 and "kernel discs_inside" in row


def test_a_fallback_fails(outcome):
    status, rows = outcome(lambda x: logging.getLogger("pcle_torch.ops.dispatch").warning("!") or x)
    assert status == 1 and "fell back" in rows[0]


def test_a_run_that_hangs_ends_with_its_table(tmp_path):
    program = (
        "import threading; from benchmarks import cuda\n"
        "cuda.Session.run = lambda *_: threading.Event().wait()\n"
        f"cuda.main(['--device', 'cpu', '--seconds', '0.1', '--output', {str(tmp_path)!r}])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert done.returncode == 1
    assert "the time limit" in (tmp_path / "cuda.md").read_text(encoding="utf-8")
