"""All-pairs χ² and exact top-10 search beside scikit-learn, which gets the same threads.

Signatures are those of random windows of real images; queries come from other images than the
gallery. Random histograms, all about equally far apart, show that speed does not rest on the data.
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics.pairwise import additive_chi2_kernel
from torch import Tensor

from benchmarks.harness import THREADS, Row, peak_gigabytes, publish, race, speedup
from benchmarks.words import descriptor_grids, sample, window_signatures
from pcle_torch.models.chi2 import chi2_distance
from pcle_torch.models.estimators.vocabulary import Vocabulary
from pcle_torch.models.search import nearest

GALLERY, QUERIES, TOP = 1_000_000, 100, 10


def sklearn_all_pairs(p: Tensor, q: Tensor) -> object:
    """The kernel is single-threaded but releases the GIL, so each thread takes some rows."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(
            pool.map(lambda a: additive_chi2_kernel(a.numpy(), q.numpy()), p.chunk(THREADS))
        )


def sklearn_nearest(queries: Tensor, gallery: Tensor) -> Tensor:
    """The TOP smallest distances of each query. Each thread takes cache-sized gallery blocks."""

    def search(block: Tensor) -> Tensor:
        kernel = additive_chi2_kernel(queries.numpy(), block.numpy())
        best = np.argpartition(kernel, -TOP, axis=1)[:, -TOP:]
        return torch.from_numpy(np.take_along_axis(kernel, best, 1) / -2)

    with ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(search, gallery.split(20_000)))
    return torch.cat(found, 1).topk(TOP, largest=False).values


def compare_all_pairs(p: Tensor, q: Tensor) -> Row:
    timings = race({"ours": lambda: chi2_distance(p, q), "peer": lambda: sklearn_all_pairs(p, q)})
    title = f"all-pairs χ², {len(p):,} × {len(q):,} × {p.shape[1]}, against scikit-learn"
    return speedup(title, timings["ours"], timings["peer"], 8)


def compare_search(kind: str, queries: Tensor, gallery: Tensor, target: float) -> Row:
    found: dict[str, Tensor] = {}
    timings = race(
        {
            "ours": lambda: found.update(ours=nearest(queries, gallery, TOP)[0]),
            "peer": lambda: found.update(peer=sklearn_nearest(queries, gallery)),
        },
        rounds=3,
    )
    torch.testing.assert_close(found["ours"], found["peer"], atol=1e-6, rtol=0)
    title = f"χ² top-{TOP}, {len(queries)} × {len(gallery):,} {kind}, against scikit-learn"
    return speedup(title, timings["ours"], timings["peer"], target)


def peak_of_search(path: Path) -> float:
    """Gigabytes that this process has held at most, after loading and searching (Linux)."""
    torch.set_num_threads(THREADS)
    queries, gallery = torch.load(path)
    nearest(queries, gallery, TOP)
    return peak_gigabytes()


def search_memory(queries: Tensor, gallery: Tensor) -> Row:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        path = Path(folder) / "signatures.pt"
        torch.save((queries, gallery), path)
        peak = pool.submit(peak_of_search, path).result()
    return Row(f"χ² top-{TOP}, peak memory", peak, "GB", 2, True, "whole process, with the gallery")


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    grids = descriptor_grids()
    held, known = grids[:20], grids[20:]
    words = Vocabulary(100).fit(sample(known, 50_000))
    queries = window_signatures(held, words, QUERIES)
    gallery = window_signatures(known, words, GALLERY)
    noise = torch.rand(QUERIES + GALLERY, 100, generator=torch.Generator().manual_seed(0))
    noise, uneven = F.normalize(noise, p=1), F.normalize(-torch.log1p(-noise), p=1)
    return [
        compare_all_pairs(*(window_signatures(some, words, 2000) for some in (held, known))),
        compare_search("real signatures", queries, gallery, 10),
        compare_search("uniform random histograms", noise[:QUERIES], noise[QUERIES:], 10),
        compare_search("Dirichlet(1) histograms", uneven[:QUERIES], uneven[QUERIES:], 10),
        compare_search("real signatures", queries[:1], gallery, 3),
        search_memory(queries, gallery),
    ]


if __name__ == "__main__":
    publish("chi2", run())
