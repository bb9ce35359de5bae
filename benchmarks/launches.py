"""Count what the main jobs cost a GPU, on the pretend GPU of the tests.

    python -m benchmarks.launches [--lines] [describe] [mosaic] [kmeans] [update]

A launch is a Triton kernel, or a torch call that is not a view. A sync is a wait for a result, and
a blocking upload also waits for the work that is queued. The counts are exact, and are for one
frame, iteration or update. A first run, in which each kernel checks itself, is not counted.
"""

import argparse
import json
import logging
import sys
from collections.abc import Callable

import numpy as np
import torch

from tests.pretend import ledger
from tests.pretend.device import install

Cost = tuple[ledger.Counts, int]
"""The counts, and the frames, iterations or updates that they are for."""


def counted(work: Callable[[], object]) -> ledger.Counts:
    counts: ledger.Counts
    with ledger.counting() as counts:
        work()
    return counts


def each_further(work: Callable[[int], object], few: int, many: int) -> Cost:
    """The cost of a loop's turns, without that of what comes before and after the loop."""
    work(2)
    counts = counted(lambda: work(many))
    counts.subtract(counted(lambda: work(few)))
    return counts, many - few


def describe(device: torch.device) -> Cost:
    """From 64 frames of 576² and 8 bits on the host to each one's word counts, at radius 60."""
    from benchmarks.frames import still_frames
    from pcle_torch import DenseSIFT, Vocabulary
    from pcle_torch.models.vocabulary import check_finite
    from pcle_torch.pipeline.views import tiling
    from pcle_torch.pipeline.views.totals import case_totals

    images, masks = still_frames(2)
    sift = DenseSIFT(60, 20)
    out = sift(images, masks)
    words = Vocabulary(100).fit(out.descriptors[out.valid]).module().to(device)
    frames, sift = [(images[i % 2, 0], masks[i % 2, 0]) for i in range(64)], sift.to(device)

    def work(count: int) -> None:
        chunks = ((x.index, [x.descriptors]) for x in tiling.describe(sift, frames[:count], device))
        totals, _ = case_totals(chunks, range(count), words.run_sums())
        check_finite(torch.stack([total for _, total in totals]))

    work(2)
    return counted(lambda: work(len(frames))), len(frames)


def mosaic(device: torch.device) -> Cost:
    """From the frames of a simulated moving probe, on the host, to their mosaics."""
    from benchmarks.frames import moving_frames
    from pcle_torch.mosaic.stitch import Stitcher
    from pcle_torch.settings.groups import MosaicSettings

    frames = moving_frames(128, 288)

    def work(count: int) -> None:
        stitcher = Stitcher(MosaicSettings(), device)
        mosaics = [mosaic for frame in frames[:count] for mosaic in stitcher.push(frame)]
        placed = sum(len(mosaic.frames) for mosaic in mosaics + stitcher.finish())
        assert placed > 0.9 * count, f"only {placed} of {count} frames were placed"

    work(48)
    return counted(lambda: work(len(frames))), len(frames)


def kmeans(device: torch.device) -> Cost:
    """An iteration for 100 words, on 50,000 descriptors that are far from settling."""
    from pcle_torch.models.kmeans import kmeans

    points = torch.randn(50_000, 128, generator=torch.Generator().manual_seed(0)).to(device)
    last, before = (kmeans(points, 100, iterations=n).cpu() for n in (24, 23))
    assert not torch.equal(last, before), "k-means stopped early"
    return each_further(lambda n: kmeans(points, 100, iterations=n), 8, 24)


def update(device: torch.device) -> Cost:
    """An end-to-end update of 100 words, at the default 128 cases of 256 descriptors."""
    from pcle_torch.nn import SoftWords
    from pcle_torch.nn.pairs import Judgements
    from pcle_torch.settings.groups import MetricSettings
    from pcle_torch.training.batches import DescriptorFeed
    from pcle_torch.training.chain import Chain
    from pcle_torch.training.data import PairData
    from pcle_torch.training.trainers import ChainLearner

    samples = torch.rand(400, 320, 128, generator=torch.Generator().manual_seed(0))
    cases = np.arange(len(samples))
    judgements = Judgements.from_labels(cases % 2, cases // 2, 0)

    def model() -> Chain:
        return Chain([SoftWords(samples[:100, 0], torch.tensor(1.0, dtype=torch.float64))], [100])

    def work(steps: int) -> None:
        settings = MetricSettings(select=False, steps=steps)
        feed = DescriptorFeed(
            lambda view, row: samples[row],
            1,
            cases=settings.cases,
            descriptors=settings.descriptors,
            room=2**28,
            device=device,
        )
        learner = ChainLearner.of(PairData(model, feed, judgements, None, settings, 0))
        assert learner.learn(judgements)[1].steps == steps

    return each_further(work, 16, 32)


JOBS = {job.__name__: job for job in (describe, mosaic, kmeans, update)}
KINDS = ("launches", "syncs", "blocking uploads", "bytes uploaded")


class NoFallback(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        sys.exit(f"The counts would not be the kernels'. {record.getMessage()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(JOBS))
    parser.add_argument("--lines", action="store_true", help="list the counts by source line")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(JOBS):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(JOBS)}")
    logging.getLogger("pcle_torch.ops.dispatch").addHandler(NoFallback(logging.WARNING))
    device, found = install(), {}
    for name in arguments.names or JOBS:
        counts, per = JOBS[name](device)
        found[name] = {kind.replace(" ", "_"): ledger.total(counts, kind) / per for kind in KINDS}
        if arguments.lines:
            print(f"== {name}\n{ledger.by_line(counts, per)}", file=sys.stderr)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
