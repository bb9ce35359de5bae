"""Compile every Triton launch of the ops' examples for real GPUs, and print what each one uses.

    python -m tests.ops.compiling [OP ...]

It needs a process of its own, in which Triton does not interpret.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch

from tests.ops.every_op import with_backend


def resources(cubin):
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        text = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", file.name])
    used = {name: int(n) for name, n in re.findall(r"([A-Z]+):(\d+)", text.decode())}
    return {"registers": used["REG"], "spilled": used["STACK"] + used["LOCAL"]}


def compile_all(names):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    from pcle_torch.ops.cuda import launching

    found = {}

    def build(kernel, grid, args, options):
        for arch in (80, 90):
            driver.set_active(
                SimpleNamespace(
                    get_current_device=lambda arch=arch: arch,
                    get_current_stream=lambda device: 0,
                    get_current_target=lambda arch=arch: GPUTarget("cuda", arch, 32),
                )
            )
            built = kernel.warmup(*args, grid=grid, **options)
            if built.hash not in found:
                about = {"op": op.name, "kernel": built.name, "arch": arch}
                about["shared"] = built.metadata.shared
                found[built.hash] = about | resources(built.asm["cubin"])

    launching.start = build
    torch.empty, torch.empty_like = torch.zeros, torch.zeros_like  # no kernel fills them here
    torch.Tensor.new_empty = torch.Tensor.new_zeros
    for op in with_backend("cuda"):
        if op.name in names or not names:
            for example in op.examples():
                op.difference("cuda", torch.device("cpu"), example)
    return list(found.values())


if __name__ == "__main__":
    os.environ.pop("TRITON_INTERPRET", None)
    os.environ.pop("PCLE_KERNELS", None)
    for line in compile_all(sys.argv[1:]):
        print(json.dumps(line))
