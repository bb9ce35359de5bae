"""Check each kernel and each stage on a GPU against the CPU, and time them beside plain torch.

    python -m benchmarks.cuda

It needs only torch (with its Triton), NumPy and SciPy. kornia's dense SIFT is timed too where it
is installed. Checks come first, then timings for as long as the time lasts. The exit status is 1
if a result disagrees, a kernel falls back to plain torch, or a check could not be made.
"""

import argparse
import logging
import math
import os
import pkgutil
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.cuda_stages import FULL, SMALL, Sizes, Stage, stages
from benchmarks.harness import Row, Timing, publish, race, speedup
from pcle_torch import InputError, ops
from pcle_torch.ops import devices
from pcle_torch.ops.dispatch import OPS, Op, backend_for, kernels_for
from pcle_torch.ops.precision import full_precision

SECONDS = 270
"""Then the table is written as it stands. The rest of five minutes is for torch to load."""
TIMING_SHARE = 0.85  # of that time, after which no timing starts

Work = Callable[[], object]


def plainly(work: Work) -> Any:
    with mock.patch.dict(os.environ, PCLE_KERNELS="off"):
        return work()


def tensors(result: Any) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def disagreement(found: Any, expected: Any) -> float:
    """The largest root-mean-square difference of any output, as a share of its own size."""
    worst = 0.0
    for pair in zip(tensors(found), tensors(expected), strict=True):
        ours, theirs = (x.detach().cpu().double() for x in pair)
        if ours.shape != theirs.shape:
            return math.inf
        worst = max(worst, float(((ours - theirs).norm() / theirs.norm()).nan_to_num(math.inf)))
    return worst


def timed(runners: dict[str, Work], items: int = 1) -> dict[str, Timing]:
    return race(runners, rounds=3, items=items)


class Session(logging.Handler):
    """The rows so far. As a handler it hears of each kernel that falls back."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(logging.WARNING)
        self.device, self.backend = device, backend_for(device)
        self.checks: list[Row] = []
        self.speeds: list[Row] = []
        self.calls: dict[str, tuple[int, Any, Any]] = {}
        """Each op's largest call in the stages: its elements and its arguments."""

    def emit(self, record: logging.LogRecord) -> None:
        """Without Numba the host's own loops fall back too, which is no fault of the GPU's."""
        named = {own.type for own in record.args or () if isinstance(own, torch.device)}
        if named <= {self.device.type}:
            self.fail("a kernel fell back", record.getMessage())

    def fail(self, name: str, why: str) -> None:
        self.checks.append(Row(name, 1, "fault", 0, True, " ".join(why.split())[:300]))

    @property
    def passed(self) -> bool:
        return not any("MISSED" in row.verdict for row in self.checks)

    def attempt(self, name: str, work: Work) -> None:
        print(name, file=sys.stderr, flush=True)
        try:
            work()
        except Exception as error:  # the other rows still tell something
            self.fail(name, f"{type(error).__name__}: {error}")

    def check_kernel(self, op: Op[Any, Any]) -> None:
        assert self.backend is not None
        errors = [op.difference(self.backend, self.device, own) for own in op.examples()]
        name, detail = f"kernel {op.name}: difference", f"{len(errors)} examples, from the CPU"
        self.checks.append(Row(name, max(errors), "", op.tolerance, True, detail))

    def check_stage(self, stage: Stage) -> None:
        work, call = stage.on(self.device), Op.__call__

        def noting(op: Op[Any, Any], *args: Any, **kwargs: Any) -> Any:
            given = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
            size, here = sum(x.numel() for x in given), given[0].device.type == self.device.type
            if here and op.suits(given) and size > self.calls.get(op.name, (0,))[0]:
                self.calls[op.name] = size, args, kwargs
            return call(op, *args, **kwargs)

        with mock.patch.object(Op, "__call__", noting):
            found = work()
        expected = plainly(work if stage.large else stage.on(torch.device("cpu")))
        detail = "from plain torch on the device" if stage.large else "from the CPU"
        error = disagreement(found, expected)
        self.checks.append(
            Row(f"{stage.name}: difference", error, "", stage.tolerance, True, detail)
        )

    def time_stage(self, stage: Stage) -> None:
        work = stage.on(self.device)
        times = timed({"ours": work, "plain": partial(plainly, work)})
        name = f"{stage.name}, against plain torch"
        self.speeds.append(speedup(name, times["ours"], times["plain"], stage.speedup))
        if stage.rate:
            rate = len(stage.inputs[0]) / times["ours"].median
            self.speeds.append(Row(stage.name, rate, "frames/s", stage.rate))

    @torch.no_grad()
    def time_kernel(self, op: Op[Any, Any]) -> None:
        """On its largest call in the stages. Two runs that differ would show a race."""
        assert self.backend is not None
        _, args, kwargs = self.calls[op.name]
        kernel, plain = (partial(f, *args, **kwargs) for f in (op.kernel(self.backend), op.plain))
        if (first := kernel()) is NotImplemented:
            return
        torch.testing.assert_close(first, kernel(), rtol=0, atol=0, equal_nan=True)
        times = timed({"ours": kernel, "plain": full_precision()(plain)})
        name = f"kernel {op.name} on {tuple(args[0].shape)}, against plain torch"
        self.speeds.append(speedup(name, times["ours"], times["plain"]))

    def time_kornia(self, frames: Tensor) -> None:
        from benchmarks.kornia_sift import kornia_sift
        from pcle_torch import DenseSIFT

        images = frames[:32].to(self.device) / 255
        ours = partial(DenseSIFT(60, 20, oriented=False), images)
        times = timed({"ours": ours, "kornia": kornia_sift(images, 60, 20)}, len(images))
        name = "upright SIFT, radius 60, against kornia"
        self.speeds.append(speedup(name, times["ours"], times["kornia"], 20))

    def run(self, sizes: Sizes, last_start: float) -> None:
        for module in pkgutil.iter_modules(ops.__path__):
            import_module(f"{ops.__name__}.{module.name}")
        kernels = [op for _, op in sorted(OPS.items()) if self.backend in op.backends]
        for op in kernels:
            self.attempt(f"kernel {op.name}", partial(self.check_kernel, op))
        every = plainly(lambda: list(stages(sizes)))
        for stage in every:
            self.attempt(stage.name, partial(self.check_stage, stage))
        for name, work in self.timings(every, kernels):
            self.attempt(f"timing {name}", partial(self.time_if_able, name, work, last_start))

    def time_if_able(self, name: str, work: Work, last_start: float) -> None:
        """A peer may need far more memory than the kernel, which is no fault of the kernel's."""
        if time.monotonic() >= last_start:
            self.speeds.append(Row(name, math.nan, "", detail="no time was left to time it"))
            return
        try:
            work()
        except torch.OutOfMemoryError:
            self.speeds.append(Row(name, math.nan, "", detail="too little memory to time it"))

    def timings(
        self, every: list[Stage], kernels: list[Op[Any, Any]]
    ) -> Iterator[tuple[str, Work]]:
        """Those with targets first."""
        for stage in sorted(every, key=lambda stage: not stage.large):
            yield stage.name, partial(self.time_stage, stage)
        for op in kernels:
            if op.name in self.calls:
                yield f"kernel {op.name}", partial(self.time_kernel, op)
        if find_spec("kornia"):
            yield "kornia", partial(self.time_kornia, every[0].inputs[0])

    def publish(self, hardware: str, folder: Path | None) -> None:
        verdict = "Every check passed." if self.passed else "A check FAILED."
        heading = f"{hardware}\n{verdict} The speed targets are for an H100."
        publish("cuda", self.checks + self.speeds, heading, folder)


def hardware(device: torch.device) -> str:
    triton = import_module("triton").__version__ if find_spec("triton") else "absent"
    return (
        f"{devices.device_name(device)} with {kernels_for(device)}; torch {torch.__version__}, "
        f"CUDA {torch.version.cuda}, Triton {triton}; {platform.platform()}, "
        f"{torch.get_num_threads()} threads."
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="sizes for a trial, not for timing")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time limit")
    parser.add_argument("--output", type=Path, help="default: outputs/benchmarks")
    arguments, start = parser.parse_args(argv), time.monotonic()
    try:
        session = Session(devices.resolve_device(arguments.device))
    except InputError as error:
        parser.error(str(error))
    if session.backend is None:
        parser.error("PCLE_KERNELS=off leaves no kernel to check.")
    finish = partial(session.publish, hardware(session.device), arguments.output)

    def give_up() -> None:
        advice = "Run it again: the kernels that were built are kept."
        session.fail("the time limit", f"Still running after {arguments.seconds:g} s. {advice}")
        finish()
        sys.stdout.flush()
        os._exit(1)  # a kernel that hangs cannot be interrupted

    logger, limit = logging.getLogger("pcle_torch.ops"), threading.Timer(arguments.seconds, give_up)
    logger.addHandler(session)
    limit.start()
    try:
        session.run(SMALL if arguments.small else FULL, start + TIMING_SHARE * arguments.seconds)
    finally:
        limit.cancel()
        logger.removeHandler(session)
    finish()
    return 0 if session.passed else 1


if __name__ == "__main__":
    sys.exit(main())
