"""The pretend GPU itself refuses and counts what it should. See plugin.py."""

import pytest
import torch

from pcle_torch.ops.cuda.launching import launch
from pcle_torch.ops.dispatch import KernelError
from tests.pretend import ledger

REFUSED = {
    "mixed devices": lambda x: x + torch.ones(3),
    "numpy": lambda x: x.numpy(),
    "a product of integers": lambda x: x.long()[None] @ x.long()[:, None],
    "the host's generator": lambda x: x.uniform_(generator=torch.Generator()),
}
COSTS = {
    "a view": (lambda x: x[1:].view(1, 2), {}),
    "arithmetic": (lambda x: (x + 1).sum(), {"launches": 2}),
    "item": (lambda x: x[0].item(), {"syncs": 1}),
    "tolist": (lambda x: x.tolist(), {"syncs": 1}),
    "cpu": (lambda x: x.cpu(), {"syncs": 1}),
    "a mask": (lambda x: x[x > 0], {"launches": 2, "syncs": 1}),
    "an upload": (
        lambda x: torch.ones(3).to(x.device),
        {"launches": 1, "blocking uploads": 1, "bytes uploaded": 12},
    ),
    "a convolution": (lambda x: torch.conv1d(x[None], x[None, None]), {"launches": 1, "TF32": 1}),
}


@pytest.mark.parametrize("what", REFUSED)
def test_it_refuses(gpu, what):
    with pytest.raises((RuntimeError, TypeError)):
        REFUSED[what](torch.ones(3, device=gpu))


@pytest.mark.parametrize("what", COSTS)
def test_it_counts(gpu, what):
    (work, expected), ones = COSTS[what], torch.ones(3, device=gpu)
    with ledger.counting() as counts:
        work(ones)
    assert {kind: ledger.total(counts, kind) for kind, _ in counts} == expected


def test_a_kernel_is_one_launch_and_cannot_reach_the_host(gpu):
    class Kernel:
        def fn(source, target):
            pass

    ones = torch.ones(3, device=gpu)
    with ledger.counting() as counts:
        launch(Kernel, (1,), ones, ones, num_warps=4)
    assert list(counts.values()) == [1]
    with pytest.raises(KernelError, match="CPU tensor"):
        launch(Kernel, (1,), ones, torch.ones(3))
