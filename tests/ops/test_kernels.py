"""Every kernel against its op's plain form, on every example of the op."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
import torch

from pcle_torch.ops.learning import soft_counts
from pcle_torch.ops.sift import sift_descriptors
from tests.ops.every_op import with_backend
from tests.support import missing

CPU = torch.device("cpu")
SHARED_BYTES = 99 * 1024  # for one block, on the smallest GPUs from sm_80 on


def examples(backend):
    return [
        pytest.param(op, example, id=f"{op.name}-{number}")
        for op in with_backend(backend)
        for number, example in enumerate(op.examples())
    ]


@pytest.fixture
def triton():
    if find_spec("triton") is None:
        missing("Triton is not installed")


@pytest.mark.parametrize(("op", "example"), examples("cpu"))
def test_a_compiled_loop_gives_the_plain_result(op, example):
    assert op.difference("cpu", CPU, example) <= op.tolerance


@pytest.mark.parametrize(("op", "example"), examples("cuda"))
def test_a_triton_kernel_gives_the_plain_result(op, example, device, triton):
    assert op.difference("cuda", device, example) <= op.tolerance


@pytest.mark.parametrize("op", with_backend("cpu"), ids=lambda op: op.name)
def test_a_compiled_loop_gives_one_result_with_any_threads_and_callers(op):
    def run(example):
        result = op(*example)
        return [result] if isinstance(result, torch.Tensor) else list(result)

    threads, cases = torch.get_num_threads(), list(op.examples())
    try:
        torch.set_num_threads(1)
        alone = [run(example) for example in cases]
        torch.set_num_threads(3)
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(run, cases * 4))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(together, alone * 4, rtol=0, atol=0, equal_nan=True)


def test_every_triton_kernel_compiles_for_ampere_and_hopper_with_no_spill(triton):
    command = [sys.executable, "-m", "tests.ops.compiling"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    builds = [json.loads(line) for line in done.stdout.splitlines()]
    wanted = {(op.name, arch) for op in with_backend("cuda") for arch in (80, 90)}
    assert {(build["op"], build["arch"]) for build in builds} == wanted
    assert [b for b in builds if b["spilled"] or b["shared"] > SHARED_BYTES] == []


def test_a_backward_kernel_that_cannot_be_built_leaves_the_gradient_to_plain_torch(
    device, triton, monkeypatch
):
    soft_counts.kernel("cuda")
    from pcle_torch.ops.cuda import learning

    warnings = []
    monkeypatch.setattr(learning, "_slopes", None)
    monkeypatch.setattr(soft_counts, "_chosen", {})
    monkeypatch.setattr(soft_counts, "_warn", lambda _, why: warnings.append(why))
    example = next(soft_counts.examples())
    assert soft_counts.difference("cuda", device, example) <= soft_counts.tolerance
    assert len(warnings) == 1 and list(soft_counts._chosen.values()) == [None]


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_sift_kernels_decline_shapes_that_they_would_read_past(backend, triton):
    maps, positions, valid, around, *rest = next(sift_descriptors.examples())
    kernel = sift_descriptors.kernel(backend)
    assert kernel(maps[:, :1], positions, valid, around, *rest) is NotImplemented
    assert kernel(maps, positions[:, :1], valid, around, *rest) is NotImplemented
    assert kernel(maps, positions, valid, around[:, 1:], *rest) is NotImplemented
