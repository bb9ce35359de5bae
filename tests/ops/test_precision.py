"""The product's own products are in full precision, and its caller's settings come back."""

import threading

import pytest
import torch
from torch import backends

from pcle_torch.nn.texton import Textons
from pcle_torch.ops.precision import full_precision

SWITCHES = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
OLDER = (
    lambda: backends.cudnn.allow_tf32,
    lambda: backends.cuda.matmul.allow_tf32,
    torch.get_float32_matmul_precision,
)
CHOICES = {
    "default": lambda: None,
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "no cuDNN TF32": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "everywhere": lambda: setattr(backends, "fp32_precision", "tf32"),
    "matmul": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "oneDNN": lambda: setattr(backends.mkldnn.conv, "fp32_precision", "bf16"),
    "exact conv": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
}


def settings():
    found = [switch.fp32_precision for switch in (*SWITCHES, backends.cudnn.rnn, backends)]
    for read in OLDER:
        try:
            found.append(read())
        except RuntimeError:
            found.append("the interfaces disagree")
    return found


def rounds():
    return any(switch.fp32_precision not in ("none", "ieee") for switch in SWITCHES)


@pytest.fixture(autouse=True)
def defaults_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    for switch in (backends, *SWITCHES):
        switch.fp32_precision = "none"
    backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize("choice", CHOICES)
def test_rounding_is_off_inside_and_as_it_was_after_an_error(choice):
    CHOICES[choice]()
    before = settings()
    with pytest.raises(KeyError), full_precision():
        with full_precision():
            pass
        assert not rounds()
        assert [read() for read in OLDER[1:]] == [False, "highest"]
        raise KeyError
    assert settings() == before


def test_a_wider_switch_still_reaches_the_narrower_afterwards():
    backends.fp32_precision = "tf32"
    with full_precision():
        pass
    backends.fp32_precision = "ieee"
    assert not rounds()


def test_it_stays_off_until_the_last_thread_leaves():
    entered, leave, before = threading.Event(), threading.Event(), settings()

    @full_precision()
    def stay():
        entered.set()
        leave.wait()

    thread = threading.Thread(target=stay, daemon=True)
    with full_precision():
        thread.start()
        entered.wait()
    assert not rounds()
    leave.set()
    thread.join()
    assert rounds() and settings() == before


def test_a_flat_patch_has_no_texton_under_a_callers_autocast(device):
    flat = torch.full((1, 1, 64, 64), 0.37, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        assert not Textons().to(device)(flat).descriptors.any()
