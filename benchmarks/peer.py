"""The pipeline that a user would otherwise assemble from VLFeat, scikit-learn and SciPy."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.vq import vq
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.harness import THREADS
from benchmarks.vlfeat import Floats, VLFeatSIFT
from pcle_torch import Settings
from pcle_torch.evaluation.splits import Fold

Array = NDArray[Any]


def read(path: Path) -> Array:
    return np.asarray(Image.open(path).convert("L"))


def each_described(
    items: Sequence[Any],
    load: Callable[[Any], Array],
    then: Callable[[Floats], Array],
    how: Settings,
) -> list[Array]:
    """`then` of each image's descriptors. A thread keeps its filter for each image size."""
    filters: dict[tuple[int, ...], VLFeatSIFT] = {}

    def work(item: Any) -> Array:
        pixels = load(item)
        key = threading.get_ident(), *pixels.shape
        if key not in filters:
            sift = VLFeatSIFT(len(pixels), pixels.shape[1], how.sift.radii[0], how.sift.step)
            filters[key] = stack.enter_context(closing(sift))
        return then(filters[key](pixels)[0])

    with ExitStack() as stack, ThreadPoolExecutor(THREADS) as pool, threadpool_limits(1):
        return list(pool.map(work, items))


def histogram(words: Array, count: int) -> Array:
    return np.bincount(words, minlength=count) / len(words)


def signatures(images: Sequence[Array], centres: Floats, how: Settings) -> Array:
    def count(descriptors: Floats) -> Array:
        return histogram(vq(descriptors, centres, check_finite=False)[0], len(centres))

    return np.stack(each_described(images, np.asarray, count, how))


def cross_validate(
    paths: Sequence[Path], labels: Array, folds: Sequence[Fold], how: Settings
) -> dict[str, float]:
    """It starts k-means from random points, its fastest way, and calibrates nothing."""
    described, words = each_described(paths, read, np.copy, how), how.words
    everything, ends = np.concatenate(described), np.cumsum([len(x) for x in described])[:-1]
    random, right = np.random.default_rng(how.seed), {"knn_accuracy": 0, "svm_accuracy": 0}
    for fold in folds:
        sample = np.concatenate([described[row] for row in fold.train])
        if len(sample) > words.sample:
            sample = sample[random.choice(len(sample), words.sample, replace=False)]
        model = KMeans(
            words.count, init="random", n_init=1, max_iter=words.iterations, tol=0, random_state=0
        )
        assigned = np.split(model.fit(sample).predict(everything), ends)
        distances = additive_chi2_kernel(np.stack([histogram(x, words.count) for x in assigned]))
        distances = np.abs(distances[:, fold.train]) / 2
        voters = how.classifier.neighbours
        rivals = {
            "knn_accuracy": (
                KNeighborsClassifier(voters, weights="distance", metric="precomputed"),
                distances,
            ),
            "svm_accuracy": (
                SVC(C=how.classifier.cost, kernel="precomputed"),
                np.exp(-distances / distances[fold.train].mean()),
            ),
        }
        for name, (rival, table) in rivals.items():
            guesses = rival.fit(table[fold.train], labels[fold.train]).predict(table[fold.test])
            right[name] += int((guesses == labels[fold.test]).sum())
    return {name: count / len(paths) for name, count in right.items()}
