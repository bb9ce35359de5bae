"""Choosing a device, and saying which."""

import logging
from types import SimpleNamespace

import pytest
import torch

from pcle_torch import InputError
from pcle_torch.ops import devices
from pcle_torch.ops.batching import in_batches

WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100"]


@pytest.fixture
def machine(monkeypatch):
    def have(*capabilities, builds=WHEEL):
        gpus = SimpleNamespace(
            is_available=lambda: bool(capabilities),
            device_count=lambda: len(capabilities),
            get_arch_list=lambda: builds,
            get_device_capability=lambda device: capabilities[device.index or 0],
            get_device_name=lambda device: "A card",
        )
        monkeypatch.setattr(devices, "runtime", lambda: gpus)
        devices._warn_once.cache_clear()

    return have


@pytest.mark.parametrize(
    ("capability", "builds", "usable"),
    [
        ((7, 0), WHEEL, False),
        ((7, 5), WHEEL, True),
        ((8, 9), WHEEL, True),
        ((9, 0), WHEEL, True),
        ((10, 3), WHEEL, True),
        ((12, 0), WHEEL, False),
        ((12, 0), ["sm_80", "compute_80"], True),
        ((12, 0), ["compute_90a"], False),
        ((6, 1), ["compute_80"], False),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_a_gpu_is_taken_only_if_torch_has_kernels_for_it(machine, capability, builds, usable):
    machine(capability, builds=builds)
    assert devices.resolve_device("auto").type == ("cuda" if usable else "cpu")
    if usable:
        assert devices.resolve_device("cuda").type == "cuda"
    else:
        with pytest.raises(InputError, match=r"device=cuda: torch .* has no kernels for .*A card"):
            devices.resolve_device("cuda")


def test_auto_goes_on_to_the_next_gpu_and_warns_once(machine, caplog):
    machine((6, 1), (8, 0))
    with caplog.at_level(logging.WARNING):
        assert {devices.resolve_device("auto") for _ in range(3)} == {torch.device("cuda", 1)}
    (warning,) = caplog.messages
    assert "sm_61" in warning


def test_each_process_has_its_own_gpu(machine):
    machine((8, 0), (8, 0), (8, 0))
    assert [devices.own_device("cuda:1", rank, 2).index for rank in (0, 1)] == [1, 2]
    assert devices.own_device("cpu", 1, 2).type == "cpu"


def test_an_inner_batch_that_cannot_fit_halves_the_outer():
    def outer(part):
        def inner(_):
            if part.stop - part.start > 2:
                raise torch.OutOfMemoryError

        list(in_batches(inner, 4, 4, "go on"))
        return part.start

    assert list(in_batches(outer, 8, 8, "go on")) == [0, 2, 4, 6]


@pytest.mark.parametrize(("mode", "kernels"), [("auto", "compiled loops"), ("off", "plain torch")])
def test_a_command_says_once_what_it_runs_on(
    pcle, stored_atlas, textures, monkeypatch, mode, kernels
):
    monkeypatch.setenv("PCLE_KERNELS", mode)
    status, out, error = pcle("query", stored_atlas, textures / "p0-0.png", "--device", "cpu")
    assert status == 0 and "Running on" not in out
    assert error.count("Running on") == error.count(f"Running on the CPU, with {kernels}.") == 1


def test_an_unknown_kind_of_kernels_is_one_line(pcle, textures, tmp_path, monkeypatch):
    monkeypatch.setenv("PCLE_KERNELS", "fast")
    found = pcle("train", f"data.cohort={textures}", f"output={tmp_path}")
    assert found == (2, "", "error: PCLE_KERNELS=fast: choose auto, off, interpret.\n")
