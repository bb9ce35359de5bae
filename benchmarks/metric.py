"""Word weights for 30 × 3 folds at the size of André et al. 2012, beside float64 NumPy."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from benchmarks.harness import THREADS, Row, publish, race, speedup
from pcle_torch.nn.metrics import WeightedChi2
from pcle_torch.nn.pairs import Judgements, Rows
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.training.batches import FeatureFeed
from pcle_torch.training.selection import Learner

Floats = NDArray[np.float64]
Fold = tuple[Floats, Rows, Rows, Rows, Rows]
"""The training cases' signatures, their ratings as a, b and score, and their patients."""

CASES, PATIENTS, RATINGS, WORDS, REPEATS = 118, 66, 4836, 100, 30
FIXED = MetricSettings(select=False, gamma=1.0, penalty=0.1)


def simulated_folds() -> list[Fold]:
    """Ratings of random pairs of patients, which follow 30 of the words."""
    rng = np.random.default_rng(0)
    signatures, patients = rng.dirichlet(np.ones(WORDS), CASES), np.arange(CASES) % PATIENTS
    drawn = rng.integers(CASES, size=(2 * RATINGS, 2))
    a, b = drawn[patients[drawn[:, 0]] != patients[drawn[:, 1]]][:RATINGS].T
    p, q = signatures[a, :30], signatures[b, :30]
    felt = ((p - q) ** 2 / (p + q)).sum(1) + rng.normal(0, 0.03, RATINGS)
    scores = np.array([2, 1, -1, -2])[np.digitize(felt, np.quantile(felt, [0.15, 0.35, 0.65]))]
    folds = []
    for _ in range(REPEATS):
        parts = rng.permutation(PATIENTS)[patients] % 3
        for train in (parts != part for part in range(3)):
            place, kept = train.cumsum() - 1, train[a] & train[b]
            folds.append(
                (signatures[train], place[a[kept]], place[b[kept]], scores[kept], patients[train])
            )
    return folds


def ours(fold: Fold, settings: MetricSettings = FIXED) -> Floats:
    """What `dense_sift_weights` runs."""
    feed = FeatureFeed(torch.from_numpy(fold[0]), settings.pairs)
    learner = Learner(lambda n: WeightedChi2(WORDS).side_by_side(n), feed, settings)
    return learner.learn(Judgements.from_ratings(*fold[1:]))[0].theta[0].double().numpy()


def peer(fold: Fold) -> Floats:
    """The same loss and Adam steps, with the gradient worked out by hand."""
    signatures, a, b, scores, _ = fold
    similar, ratings = scores == 2, np.arange(len(a))
    sign = np.where(similar, 1.0, -1.0)
    share = np.where(similar, 0.5 / similar.sum(), 0.5 / (~similar).sum())
    to_a, to_b = (
        csr_array((np.ones(len(a)), (end, ratings)), (len(signatures), len(a))) for end in (a, b)
    )
    theta, mean, square = np.zeros((3, WORDS))
    for step in range(1, FIXED.steps + 1):
        weighted = signatures * np.exp(theta)
        weighted /= weighted.sum(1, keepdims=True)
        p, q = weighted[a], weighted[b]
        difference = p - q
        ratio = difference / np.maximum(p + q, 1e-12)
        distances = np.einsum("pk,pk->p", difference, ratio) / 2
        if step == 1:
            threshold, scale = _threshold(distances, sign * share), distances.std()
        slope = share * sign / scale / (1 + np.exp(-sign * (distances - threshold) / scale))
        linear = ratio * slope[:, None]
        half_square = linear * ratio / 2
        by_case = (to_a @ (linear - half_square) - to_b @ (linear + half_square)) * weighted
        gradient = by_case.sum(0) - by_case.sum(1) @ weighted + 2 * 0.1 * theta / WORDS
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        theta -= FIXED.rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return np.asarray(theta)


def _threshold(distances: Floats, merit: Floats) -> float:
    values, place = np.unique(distances, return_inverse=True)
    best = np.bincount(place, merit).cumsum()[:-1].argmax()
    return float(values[best : best + 2].mean())


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    folds = simulated_folds()
    # A round is one repeat's 3 folds; the first repeat also serves as the warm-up.
    turns = {name: iter(folds[:3] + folds) for name in ("ours", "peer")}
    with threadpool_limits(THREADS):
        timings = race(
            {
                "ours": lambda: [ours(next(turns["ours"])) for _ in range(3)],
                "peer": lambda: [peer(next(turns["peer"])) for _ in range(3)],
            },
            rounds=REPEATS,
            items=3,
        )
        chosen = race({"ours": lambda: ours(folds[0], MetricSettings())}, rounds=3)["ours"]
    difference = float(np.abs(ours(folds[0]) - peer(folds[0])).max())
    return [
        speedup("word weights, 30 × 3 folds, against NumPy", timings["ours"], timings["peer"], 1.5),
        Row("largest difference in θ from NumPy", difference, "", 0.01, at_most=True),
        Row("one fit with selection", chosen.median, "s"),
    ]


if __name__ == "__main__":
    publish("metric", run())
