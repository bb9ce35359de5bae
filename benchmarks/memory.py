"""Peak memory of whole commands, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import DATA, Row, publish


def measure(*command: object) -> tuple[float, float]:
    """Run a Python command line; return its seconds and its peak resident memory in GB."""
    start = time.perf_counter()
    # A child starts with its parent's peak, so a fresh, small interpreter does the launching.
    launch = (
        "import resource, subprocess, sys;"
        "subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    kilobytes = subprocess.check_output([sys.executable, "-c", launch, *map(str, command)])
    return time.perf_counter() - start, int(kilobytes) * 1024 / 1e9


def run() -> list[Row]:
    tissue = np.asarray(Image.open(DATA / "glas" / "testA_1.jpg"))
    pixels = np.pad(tissue, [(0, 10_000 - size) for size in tissue.shape], "reflect")
    y, x = np.ogrid[:10_000, :10_000]
    pixels[(x - 5000) ** 2 + (y - 5000) ** 2 > 5500**2] = 0
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["PCLE_CACHE"] = scratch
        measure("-m", "pcle_torch", "train", f"data.cohort={DATA / 'glas'}", f"output={folder}")
        for bits, image in ((8, pixels), (16, pixels * np.uint16(16))):
            Image.fromarray(image).save(folder / "large.png", compress_level=1)
            seconds, peak = measure("-m", "pcle_torch", "query", folder, folder / "large.png")
            name = f"pcle query, 10,000×10,000 mosaic, {bits} bit: peak memory"
            rows.append(Row(name, peak, "GB", 2, at_most=True, detail=f"{seconds:.1f} s in all"))
    return rows


if __name__ == "__main__":
    publish("memory", run())
