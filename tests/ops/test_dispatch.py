import os
import subprocess
import sys

import pytest
import torch

from pcle_torch.errors import InputError
from pcle_torch.ops import dispatch
from pcle_torch.ops.dispatch import KernelError, Op

ONES = torch.ones(3)


def double(values):
    return 2 * values


def made(kernel, backends=("cpu", "cuda"), backward=False):
    """An op whose kernel notes its calls."""
    op, calls = Op(double, lambda: iter([(ONES,)]), backends, backward, 1e-5), []

    def load(backend):
        def run(values):
            calls.append(backend)
            return kernel(values)

        return run

    op.kernel = load
    return op, calls


@pytest.mark.parametrize(
    ("value", "expected"),
    [("auto", ["cpu"]), ("", ["cpu"]), (" OFF", []), ("interpret", ["cuda"])],
)
def test_the_variable_chooses_the_form(value, expected, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", value)
    op, calls = made(double)
    assert op(ONES).tolist() == [2, 2, 2]
    assert calls == expected


def test_an_unknown_mode_is_named(monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", "fast")
    with pytest.raises(InputError, match="PCLE_KERNELS=fast"):
        made(double)[0](ONES)


def test_the_plain_form_serves_what_kernels_do_not():
    op, calls = made(double)
    assert op(ONES.double()).dtype == torch.float64
    assert op(ONES.to("meta")).is_meta
    assert op(ONES.clone().requires_grad_()).requires_grad
    assert made(double, ["cuda"])[0](ONES).tolist() == [2, 2, 2]
    assert calls == []
    with torch.no_grad():
        op(ONES.clone().requires_grad_())
    assert calls == ["cpu"]
    assert made(lambda _: NotImplemented)[0](ONES).tolist() == [2, 2, 2]


def fail(values):
    raise KernelError("no compiler")


class WrongSlope(torch.autograd.Function):
    forward = staticmethod(lambda _, values: 2 * values)
    backward = staticmethod(lambda _, upstream: upstream)


@pytest.mark.parametrize(
    ("kernel", "warning"),
    [
        (double, None),
        (lambda values: 2.001 * values, "differs"),
        (lambda values: values * torch.nan, "differs"),
        (lambda values: 2 * values[:2], "differs"),
        (WrongSlope.apply, "differs"),
        (fail, "no compiler"),
    ],
)
def test_a_kernel_checks_itself_on_a_gpu(kernel, warning, monkeypatch):
    op, warnings = made(kernel, backward=True)[0], []
    monkeypatch.setattr(dispatch.log, "warning", lambda text, *args: warnings.append(text % args))
    difference = op.difference  # the CPU stands in for the GPU
    op.difference = lambda backend, _, example: difference(backend, torch.device("cpu"), example)
    with torch.inference_mode():
        checked = op._checked("cuda", torch.device("cuda"))
    assert (checked is None) == (warning is not None)
    assert [warning in text and "double" in text for text in warnings] == [True] * bool(warning)


def test_a_later_build_that_fails_is_named_once_and_not_tried_again(monkeypatch):
    (op, calls), warnings = made(fail), []
    monkeypatch.setattr(dispatch.log, "warning", lambda text, *args: warnings.append(text % args))
    assert op(ONES).tolist() == op(ONES).tolist() == [2, 2, 2]
    assert (len(calls), len(warnings)) == (1, 1)


def test_a_cached_loop_is_not_built_again_and_needs_no_compiler(tmp_path):
    code = """
import sys, torch
from pcle_torch import DenseSIFT
from pcle_torch.ops.masks import discs_inside
assert not {"numba", "triton"} & set(sys.modules)
assert discs_inside(torch.ones(1, 9, 9, dtype=torch.bool), 4, 1).tolist() == [[True]]
from pcle_torch.ops.cpu.masks import _strike_out
print(sum(_strike_out.stats.cache_misses.values()), sum(_strike_out.stats.cache_hits.values()))
"""
    bare = os.environ | {"PATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, "-c", code], env=bare) for _ in range(2)]
    assert [run.split() for run in runs] == [[b"1", b"0"], [b"0", b"1"]]
