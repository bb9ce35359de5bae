"""MVMME beside cca-zoo's MCCA, its memory at 50,000 rows, and HoG beside scikit-image."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import THREADS, Row, publish, race, speedup
from benchmarks.memory import measure
from pcle_torch import MVMME

WIDTHS = (500, 1000, 128, 200)  # the last is histology


def simulated(count: int) -> tuple[list[Any], Any]:
    """Views with six fine classes."""
    rng, fine = np.random.default_rng(0), np.arange(count) % 6
    return [rng.normal(size=(count, d)) + rng.normal(0, 0.1, (6, d))[fine] for d in WIDTHS], fine


def fit(blocks: list[Any], fine: Any) -> MVMME:
    return MVMME(10).fit(blocks[:-1], fine % 2, fine, blocks[-1])


def against_mcca() -> Row:
    from cca_zoo.linear import MCCA
    from threadpoolctl import threadpool_limits

    blocks, fine = simulated(500)
    peers = {
        f"pca={pca}": partial(MCCA(10, shrinkage=0.5, pca=pca).fit, blocks) for pca in (True, False)
    }
    with threadpool_limits(THREADS):
        times = race({"ours": partial(fit, blocks, fine), **peers}, rounds=5)
    best = min((times[name] for name in peers), key=lambda timing: timing.median)
    return speedup("MVMME fit, 500 rows, against cca-zoo's MCCA", times["ours"], best, 2)


def against_hog() -> Row:
    from skimage.feature import hog as peer

    from benchmarks.sift import load_frames
    from pcle_torch.nn.hog import hog

    crops = load_frames()[0][:, 0, 160:416, 160:416].unfold(1, 128, 128).unfold(2, 128, 128)
    images, each = crops.reshape(-1, 128, 128), partial(peer, cells_per_block=(2, 2))
    with ThreadPoolExecutor(THREADS) as pool:
        times = race(
            {
                "ours": lambda: [hog(batch) for batch in images.split(16)],
                "peer": lambda: list(pool.map(each, images.numpy())),
            },
            items=len(images),
        )
    return speedup("HoG, 128×128, against scikit-image", times["ours"], times["peer"], 2)


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    seconds, peak = measure("-m", "benchmarks.embedding", "large")
    detail = f"whole process, with the data; {seconds:.0f} s"
    large = Row("MVMME fit, 50,000 rows: peak memory", peak, "GB", 4, True, detail)
    return [against_mcca(), large, against_hog()]


if __name__ == "__main__":
    if sys.argv[1:] == ["large"]:
        fit(*simulated(50_000))
    else:
        publish("embedding", run())
