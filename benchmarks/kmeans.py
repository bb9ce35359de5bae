"""k-means beside scikit-learn and faiss, on real descriptors with equal iterations.

Ours is timed as a whole `Vocabulary.fit`. The peers start from random points, their fastest way.
Inertia is compared with the best peer, including scikit-learn's slow k-means++ start.
"""

from functools import partial

import faiss
import torch
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.harness import THREADS, Row, publish, race, speedup
from benchmarks.words import descriptor_grids, sample
from pcle_torch.models.estimators.vocabulary import Vocabulary

POINTS, ITERATIONS = 50_000, 20


def ours(points: Tensor, count: int) -> Tensor:
    return Vocabulary(count, sample=len(points), iterations=ITERATIONS).fit(points).centres_


def with_sklearn(points: Tensor, count: int, init: str = "random") -> Tensor:
    model = KMeans(count, init=init, n_init=1, max_iter=ITERATIONS, tol=0, random_state=0)
    return torch.from_numpy(model.fit(points.numpy()).cluster_centers_)


def with_faiss(points: Tensor, count: int) -> Tensor:
    # Left alone, faiss would subsample to 256 points a centre.
    model = faiss.Kmeans(
        points.shape[1], count, niter=ITERATIONS, seed=0, max_points_per_centroid=len(points)
    )
    model.train(points.numpy())
    return torch.from_numpy(model.centroids)


def inertia(points: Tensor, centres: Tensor) -> float:
    nearest = [torch.cdist(rows.double(), centres.double()).amin(1) for rows in points.split(4096)]
    return float(torch.cat(nearest).square().sum())


def compare(points: Tensor, count: int, rounds: int = 5) -> list[Row]:
    fits = {"ours": ours, "scikit-learn": with_sklearn, "faiss": with_faiss}
    timings = race({name: partial(fit, points, count) for name, fit in fits.items()}, rounds)
    errors = {name: inertia(points, fit(points, count)) for name, fit in fits.items()}
    errors["scikit-learn k-means++"] = inertia(points, with_sklearn(points, count, "k-means++"))
    own = errors.pop("ours")
    best = min(errors, key=errors.__getitem__)
    title = f"k-means, {len(points):,} descriptors, {count:,} words"
    return [
        *(
            speedup(f"{title}, against {peer}", timings["ours"], timings[peer], 1)
            for peer in ("scikit-learn", "faiss")
        ),
        Row(
            f"{title}, extra inertia", 100 * (own / errors[best] - 1), "%", 1, True, f"over {best}"
        ),
    ]


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    points = sample(descriptor_grids(), POINTS)
    with threadpool_limits(THREADS):
        return compare(points, 100) + compare(points, 1000)


if __name__ == "__main__":
    publish("kmeans", run())
