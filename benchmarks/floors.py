"""Each stage's time as a multiple of the floor that its arithmetic and memory traffic allow.

The machine's rates are measured in the same run: a large float32 product, by the faster of torch's
two libraries, and a sum over an array that fits no cache. A stage's floor is the longer of its
operations and its bytes at those rates. Only a matrix product reaches that rate, so the floors of
the other stages are generous.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from benchmarks.harness import THREADS, Row, publish, race
from benchmarks.job import mosaics_of, paper_sized
from pcle_torch import DenseSIFT, Vocabulary, chi2_distance
from pcle_torch.models.search import nearest
from pcle_torch.pipeline.views.tiling import describe

# Differences, magnitude, a polynomial arctangent, and sharing between two bins.
PER_PIXEL = 32
# For each block and bin, two passes of 15 taps, and two of 31 at the grid's coarser spacing.
PER_BLOCK = 16 * 2 * (2 * 15 + 31 * (0.3 + 0.09))
# 16 cells of 4 corners and 16 bins, turning 16 bins into 8, and two normalisations.
PER_DESCRIPTOR = 16 * 4 * 16 * 2 + 16 * 8 * 4 * 2 + 128 * 7


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    generator = torch.Generator().manual_seed(0)
    square, long = torch.rand(2048, 2048, generator=generator), torch.ones(1 << 27)
    image = square.view(1, 2048, 1, 2048).permute(0, 3, 1, 2)  # a 1×1 convolution is a product
    rates = race(
        {
            "BLAS": lambda: square @ square,
            "oneDNN": lambda: F.conv2d(image, square[:, :, None, None]),
            "sum": long.sum,
        }
    )
    flops = 2 * 2048**3 / min(rates["BLAS"].median, rates["oneDNN"].median)
    speed = long.nbytes / rates["sum"].median
    rows = [Row("products", flops / 1e9, "GFLOP/s"), Row("memory", speed / 1e9, "GB/s")]

    def stage(name: str, work: Callable[[], object], operations: float, size: float) -> None:
        floor, taken = max(operations / flops, size / speed), race({name: work}, 3)[name].median
        detail = (
            f"{1e3 * taken:.0f} ms against {1e3 * floor:.0f} ms for {operations / 1e9:.2g} GFLOP "
            f"and {size / 1e6:.0f} MB"
        )
        rows.append(Row(name, taken / floor, "× the floor", detail=detail))

    mosaics, sift = mosaics_of(paper_sized()), DenseSIFT()
    points = torch.cat([chunk.descriptors for chunk in describe(sift, mosaics, "cpu")])
    pixels, sample = sum(mosaic.image.numel() for mosaic in mosaics), points[:50_000]
    stage(
        "oriented SIFT, 118 mosaics",
        lambda: list(describe(sift, mosaics, "cpu")),
        pixels * (PER_PIXEL + PER_BLOCK / sift.block**2) + len(points) * PER_DESCRIPTOR,
        2 * pixels + points.nbytes,
    )
    words = Vocabulary(100)
    stage(
        "k-means, 100 words, as 20 full Lloyd iterations",
        lambda: words.fit(sample),
        20 * 2 * 100 * sample.numel(),
        20 * sample.nbytes,
    )
    stage("soft words", lambda: words.counts(points), 2 * 100 * points.numel(), points.nbytes)
    gallery = F.normalize(torch.rand(1_000_000, 100, generator=generator), p=1)
    some, queries = gallery[:2000], gallery[:100].flip(1)
    stage("all-pairs χ², 2,000²", lambda: chi2_distance(some, some), 4 * 100 * 2000**2, 16e6)
    stage(
        "χ² top-10, 100 × 1,000,000, as one product",
        lambda: nearest(queries, gallery, 10),
        2 * 100 * gallery.numel(),
        gallery.nbytes,
    )
    return rows


if __name__ == "__main__":
    publish("floors", run())
