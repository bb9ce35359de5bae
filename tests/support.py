"""Checks shared by the tests."""

import os

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode


def missing(reason):
    """Skip for want of data or a program; with PCLE_REQUIRE_ALL set, as in CI, fail instead."""
    if os.environ.get("PCLE_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def check_follows_device(run):
    """Run `run(device)`, which builds its inputs there and returns tensors, with no GPU.

    Fake CUDA tensors catch mixed devices, `.item()` and boolean indexing; `meta` catches `.cpu()`.
    """

    def check(device):
        result = run(torch.device(device))
        tensors = [result] if isinstance(result, torch.Tensor) else list(result)
        assert {tensor.device.type for tensor in tensors} == {device}

    with FakeTensorMode():
        check("cuda")
    check("meta")
