import json

import numpy as np
import pytest
import torch
from scipy import stats

from pcle_torch.cohort.cohort import Ratings
from pcle_torch.evaluation import scoring
from pcle_torch.evaluation.correlation import Correlations
from pcle_torch.evaluation.measures import bhattacharyya
from pcle_torch.evaluation.ratings import CONSTANT, NO_RATINGS, ONE_LEVEL, RatingResults
from pcle_torch.evaluation.recall import chance_recall, sparse_recall
from pcle_torch.evaluation.scoring import rated_within, score_pairs
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Resampling
from pcle_torch.evaluation.statistics.paired import compare


def results(positions, a, b, score, tests=None, mode=None, patients=None, resamplings=50):
    """The results of methods that put the cases at `positions`, with `tests` held out in turn."""
    count = len(next(iter(positions.values())))
    patients = np.arange(count) if patients is None else np.array(patients)
    names = np.full(len(a), "")
    ratings = Ratings(*map(np.array, (a, b, score, names, names if mode is None else mode)))
    folds = [Fold(0, "", np.arange(0), np.array(test)) for test in tests or [range(count)]]
    rated = [rated_within(ratings, fold.test) for fold in folds]
    scores = {}
    for method, points in positions.items():
        x = torch.tensor(points, dtype=torch.float64).view(count, -1)
        scores[method] = [
            score_pairs(x, patients, ratings.a[i], ratings.b[i], "euclidean") for i in rated
        ]
    resampling = Resampling(patients, np.arange(count), resamplings, 0)
    return RatingResults(ratings, folds, scores, resampling)


def test_worked_correlations():
    found = Correlations(np.arange(1, 7) / 10, np.array([2, 1, 2, -1, -2, -1]))(np.ones((6, 1)))
    assert found[:, 0] == pytest.approx([0.837906, 0.794461, 9 / 195**0.5, 2 / 3], abs=1e-6)


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize("levels", [[-2, -1, 1, 2], [-2, 1]])
def test_weights_count_as_copies_in_scipy(digits, levels):
    rng = np.random.default_rng(0)
    scores, weights = rng.choice(levels, 80), rng.poisson(1.0, (80, 4))
    distances = (rng.normal(9, 2, 80) - scores).round(digits)
    for found, counts in zip(
        Correlations(distances, scores)(1.0 * weights).T, weights.T, strict=True
    ):
        x, y = np.repeat(-distances, counts), np.repeat(scores, counts)
        expected = [stats.pearsonr(x, y), stats.spearmanr(x, y), stats.kendalltau(x, y)]
        expected.append(stats.kendalltau(x, y, variant="c"))
        assert found == pytest.approx([each.statistic for each in expected], abs=1e-12)


def test_worked_sparse_recall_and_nearest_ratings_apart():
    mode = ["", "", "", "", "Nearest"]
    pairs = [0, 2, 1, 0, 2], [2, 0, 3, 3, 3]
    found = results({"m": [0, 1, 3, 7]}, *pairs, [2, 2, 2, 2, 1], None, mode, [0, 0, 1, 2])
    recall = found.metrics()["sparse_recall"]
    assert recall["n"] == [1, 2, 3]
    assert recall["methods"]["m"] == {"very_similar": [0.5, 1, 1], "similar": [0.5, 1, 1]}
    assert recall["apart"]["methods"]["m"] == {
        "very_similar": None,
        "similar": [1, 1, 1],
        "reason": "No held-out pair of two patients is rated very similar.",
    }


def test_ranks_cover_the_database_in_blocks_and_ties_take_the_worst(monkeypatch, device):
    rng = np.random.default_rng(0)
    x, patients = rng.integers(0, 9, 30), rng.integers(0, 10, 30)
    a, b = np.nonzero((patients[:, None] != patients) & (rng.random((30, 30)) < 0.1))
    monkeypatch.setattr(scoring, "_BLOCK", 100)
    points = torch.tensor(1.0 * x[:, None], device=device)
    found = score_pairs(points, patients, a, b, "euclidean")

    def rank(i, j):
        return (abs(x - x[i])[patients != patients[i]] <= abs(x[j] - x[i])).sum()

    expected = [min(rank(i, j), rank(j, i)) for i, j in zip(a, b, strict=True)]
    assert found["rating_ranks"].tolist() == expected
    assert found["rating_distances"] == pytest.approx(abs(x[a] - x[b]))


def test_chance_recall_is_that_of_random_distances():
    rng = np.random.default_rng(0)
    shared = rng.random((40_000, 1))
    ranks = np.minimum(*(1 + (rng.random((40_000, n - 1)) < shared).sum(1) for n in (9, 12)))
    chance = chance_recall(np.array([12]), np.array([9]), 14)
    assert chance == pytest.approx(sparse_recall(ranks, 14), abs=0.01)


def test_histograms_and_their_distances():
    assert bhattacharyya(np.r_[0.5, 0.5], np.r_[0.9, 0.1]) == pytest.approx(0.111572, abs=1e-6)
    metrics = results({"m": [0, 1, 11]}, [0] * 5, [1, 1, 2, 2, 2], [2, 1, 1, -2, -2]).metrics()
    histograms, separation = metrics["histograms"]["m"], metrics["bhattacharyya"]["m"]
    assert histograms["range"] == [1, 11]
    assert histograms["shares"]["1"] == [0.5, *[0] * 8, 0.5]
    assert histograms["shares"]["-1"] is separation["-1/1"] is separation["-2/2"] is None
    assert separation["1/2"] == separation["-2/1"] == pytest.approx(np.log(2) / 2)
    assert "score -1" in separation["reason"]
    assert "-2/2 do not overlap" in separation["reason"]


def test_undefined_folds_are_left_out_and_counted():
    positions = {"m": [0, 1, 3, 0, 1, 3, 5], "flat": [1] * 7}
    tests = [[0, 1, 2], [3, 4, 5], [6]]
    found = results(positions, [0, 0, 3, 3], [1, 2, 4, 5], [1, -1, 1, 1], tests)
    tau, flat = (found.figures[method]["kendall_tau"] for method in positions)
    assert (tau.value, tau.left_out) == (1, {ONE_LEVEL: 1, NO_RATINGS: 1})
    assert (flat.value, flat.left_out) == (None, {CONSTANT: 1, ONE_LEVEL: 1, NO_RATINGS: 1})
    assert CONSTANT in flat.reason
    metrics = json.loads(json.dumps(found.metrics(), allow_nan=False))
    assert metrics["histograms"]["flat"]["range"] is None
    assert CONSTANT in metrics["histograms"]["flat"]["reason"]
    assert found.paper_p("kendall_tau", "m", "flat") is None


@pytest.mark.parametrize(("noise", "low", "high"), [(0.6, 0, 0.1), (3.0, 0.85, 1)])
def test_the_test_by_patient_keeps_its_level_and_finds_a_real_gap(noise, low, high):
    rng, verdicts = np.random.default_rng(0), []
    a, b = np.triu_indices(30, 1)
    for _ in range(60):
        truth = rng.normal(size=(30, 2))
        felt = np.linalg.norm(truth[a] - truth[b], axis=1) + rng.normal(0, 0.5, len(a))
        score = np.array([2, 1, -1, -2])[np.digitize(felt, [0.9, 1.6, 2.4])]
        seen = {m: truth + rng.normal(0, s, (30, 2)) for m, s in (("a", 0.6), ("b", noise))}
        figures = results(seen, a, b, score, resamplings=20).figures
        first, second = (figures[method]["kendall_tau"] for method in seen)
        verdicts.append(compare(first, second).p < 0.05)
    assert low <= np.mean(verdicts) <= high
