"""Dense SIFT beside VLFeat, kornia and OpenCV: real frames, one grid, equal threads.

The frames have 8 bits. They are given as float32 unless a row says otherwise, and always to VLFeat.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from benchmarks.harness import DATA, THREADS, Row, publish, race, speedup
from benchmarks.kornia_sift import kornia_sift
from benchmarks.vlfeat import VLFeatSIFT
from pcle_torch.nn.sift import DenseSIFT

SIDE = 576
FIELD_RADIUS = 280
SLOW_PEER_FRAMES = 4  # kornia and OpenCV take up to a second a frame

Runner = Callable[[], object]


def load_frames() -> tuple[Tensor, Tensor]:
    """The stills, once for each thread so that all get as many, and disc masks: (B, 1, H, W)."""
    paths = sorted((DATA / "pcle" / "stills").glob("*.jpg"))
    if not paths:
        raise SystemExit(f"no real frames in {DATA}; set PCLE_TEST_DATA")
    pixels = np.stack([np.asarray(Image.open(path).convert("L")) for path in paths * THREADS])
    images = torch.from_numpy(pixels)[:, None] / 255
    offsets = torch.arange(SIDE) - (SIDE - 1) / 2
    disc = offsets**2 + offsets[:, None] ** 2 <= FIELD_RADIUS**2
    return images, disc.expand_as(images).contiguous()


@contextmanager
def vlfeat(images: Tensor, radius: int, step: int) -> Iterator[Runner]:
    """One image a thread. Filters are made beforehand, and results are not copied out."""
    frames = images[:, 0].numpy()
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(THREADS))
        filters = [
            stack.enter_context(closing(VLFeatSIFT(SIDE, SIDE, radius, step)))
            for _ in range(THREADS)
        ]

        def work(thread: int) -> None:
            for frame in frames[thread::THREADS]:
                filters[thread](frame)

        yield lambda: list(pool.map(work, range(THREADS)))


def opencv(images: Tensor, positions: Tensor, radius: int) -> Runner:
    """Cells of the same size, 1.5 keypoint sizes. OpenCV is spared finding the angles."""
    frames = (images[:, 0] * 255).round().byte().numpy()
    keypoints = [cv2.KeyPoint(x, y, radius / 3, 0) for x, y in positions.tolist()]
    sift = cv2.SIFT.create()
    return lambda: [sift.compute(frame, keypoints) for frame in frames]


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    cv2.setNumThreads(THREADS)
    images, masks = load_frames()
    stored = (images * 255).round().byte()
    with vlfeat(images, 60, 20) as large, vlfeat(images, 16, 8) as small:
        times = race(
            {
                "upright": partial(DenseSIFT(60, 20, oriented=False), images, masks),
                "oriented": partial(DenseSIFT(60, 20), images, masks),
                "upright bytes": partial(DenseSIFT(60, 20, oriented=False), stored, masks),
                "oriented bytes": partial(DenseSIFT(60, 20), stored, masks),
                "vlfeat": large,
                "small": partial(DenseSIFT(16, 8), images, masks),
                "vlfeat small": small,
            },
            items=len(images),
        )
    few = images[:SLOW_PEER_FRAMES]
    # OpenCV's time is per keypoint, so it gets only those that are valid inside the mask.
    _, valid, positions = DenseSIFT(60, 20)(images[:1], masks[:1])
    times |= race(
        {"kornia": kornia_sift(few, 60, 20), "opencv": opencv(few, positions[valid[0]], 60)},
        rounds=3,
        items=len(few),
    )
    comparisons = [
        ("upright SIFT, radius 60, step 20, 8-bit, against VLFeat", "upright bytes", "vlfeat", 10),
        ("oriented SIFT, radius 60, step 20, 8-bit, against VLFeat", "oriented bytes", "vlfeat", 8),
        (
            "oriented SIFT, radius 60, step 20, 8-bit, against OpenCV",
            "oriented bytes",
            "opencv",
            20,
        ),
        ("upright SIFT, radius 60, step 20, against VLFeat", "upright", "vlfeat", 10),
        ("upright SIFT, radius 60, step 20, against kornia", "upright", "kornia", 50),
        ("oriented SIFT, radius 60, step 20, against upright VLFeat", "oriented", "vlfeat", 8),
        ("oriented SIFT, radius 60, step 20, against OpenCV", "oriented", "opencv", 20),
        ("oriented SIFT, radius 16, step 8, against upright VLFeat", "small", "vlfeat small", 2),
    ]
    return [speedup(name, times[ours], times[peer], goal) for name, ours, peer, goal in comparisons]


if __name__ == "__main__":
    publish("sift", run())
