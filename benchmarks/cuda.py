"""Check each stage's CUDA result against the CPU's, and time it on the card.

    python -m benchmarks.cuda

Needs no network, data, Hydra or PyAV. kornia is timed too where it is installed. The exit status
is 1 if a stage disagrees.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from benchmarks.cuda_stages import Stage, simulated_frames, stages
from benchmarks.harness import Row, publish, race, speedup
from pcle_torch import DenseSIFT, Vocabulary
from pcle_torch.ops.devices import resolve_device


def disagreement(found: Tensor, expected: Tensor) -> float:
    """The root-mean-square difference, as a share of the expected values' own size."""
    found, expected = found.detach().cpu().double(), expected.detach().double()
    return float((found - expected).norm() / expected.norm())


def check(stage: Stage, device: torch.device) -> Row:
    moved = [tensor.to(device) for tensor in stage.inputs]
    error = disagreement(stage.run(*moved), stage.run(*stage.inputs))
    seconds = race({"run": partial(stage.run, *moved)}, rounds=3)["run"].median
    detail = f"{seconds * 1e3:.3g} ms on {device}"
    return Row(f"{stage.name}: difference from the CPU", error, "", stage.tolerance, True, detail)


def throughput(images: Tensor, masks: Tensor) -> list[Row]:
    """From frames that are already on the device to their signatures."""
    sift = DenseSIFT(60, 20)
    out = sift(images[:16], masks[:16])
    words = Vocabulary(100).fit(out.descriptors[out.valid])
    runners: dict[str, Callable[[], object]] = {
        "signatures": lambda: words.transform(*sift(images, masks)[:2]),
        "upright": partial(DenseSIFT(60, 20, oriented=False), images, masks),
    }
    times = race(runners, rounds=3, items=len(images))
    rows = [Row("576×576 frames to signatures", 1 / times["signatures"].median, "frames/s", 10_000)]
    if find_spec("kornia") is None:
        print("kornia is not installed, so it was not timed.", file=sys.stderr)
        return rows
    from benchmarks.kornia_sift import kornia_sift

    few = images[:32]
    peer = race({"kornia": kornia_sift(few, 60, 20)}, rounds=3, items=len(few))["kornia"]
    return [*rows, speedup("upright SIFT, radius 60, against kornia", times["upright"], peer, 20)]


def run(device: torch.device, frames: int) -> tuple[list[Row], list[Row]]:
    """The checks, and the speeds."""
    images, masks = simulated_frames(4)
    checks = [check(stage, device) for stage in stages(images, masks)]
    repeated = torch.arange(frames) % len(images)
    return checks, throughput(images[repeated].to(device), masks[repeated].to(device))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frames", type=int, default=512, help="frames in a timed batch")
    arguments = parser.parse_args()
    checks, speeds = run(resolve_device(arguments.device), arguments.frames)
    publish("cuda", checks + speeds)
    sys.exit(any("MISSED" in row.verdict for row in checks))
