"""The evaluation's own statistics on simulated cohorts whose truth is known.

Patients have 1 to about 20 cases, most have one class only, and half of the noise is the patient's.
Tests compare methods that are equally good. Intervals are of methods at chance, good and nearly
perfect. The AUC is that of classifiers fitted to pure noise, when one patient is left out.
"""

from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from benchmarks.harness import Row, publish
from pcle_torch.cohort.cohort import Ratings
from pcle_torch.evaluation.concepts import ConceptResults
from pcle_torch.evaluation.measures import Floats, Ints, auc
from pcle_torch.evaluation.ratings import RatingResults
from pcle_torch.evaluation.scoring import Scores, rated_within
from pcle_torch.evaluation.splits import Fold, auc_folds
from pcle_torch.evaluation.statistics.figures import Figure, Resampling, auc_figure
from pcle_torch.evaluation.statistics.intervals import LEVEL
from pcle_torch.evaluation.statistics.paired import compare, corrected
from pcle_torch.evaluation.summary import Repeats, Truth, classification
from pcle_torch.evaluation.trust import calibration_figures
from pcle_torch.models.classifier import KernelSVM, neighbour_vote
from pcle_torch.models.semantics import fisher_weights

COHORTS = 1500
NOISE_COHORTS = {6: 2400, 16: 1200, 60: 400}  # each mean AUC then has a standard error near 0.005
RESAMPLINGS = 100
SEPARATIONS = (0.0, 0.85, 2.0)  # accuracies of 0.5, 0.8 and 0.98
TESTED = ("accuracy", "brier", "auc", "concept_auc_all_pairs", "kendall_tau")
Generator = np.random.Generator


def cohort(count: int, rng: Generator) -> Truth:
    patients = np.repeat(np.arange(count), np.ceil(rng.lognormal(1, 0.8, count)).astype(int))
    mixed = (rng.random(count) < 0.25)[patients]
    labels = np.where(mixed, rng.integers(2, size=len(patients)), patients % 2)
    return Truth(labels, patients, ("benign", "neoplastic"), "neoplastic")


def noise(patients: Ints, rng: Generator, *shape: int) -> Floats:
    """(n,…) of variance 1, half of it shared by a patient's cases."""
    own = rng.normal(size=(patients.max() + 1, *shape))[patients]
    both: Floats = (own + rng.normal(size=own.shape)) / np.sqrt(2)
    return both


def split(parts: Ints) -> list[Fold]:
    rows = np.arange(len(parts))
    return [Fold(0, "", rows[parts != part], rows[parts == part]) for part in np.unique(parts)]


def concept_figures(
    truth: Truth, ranked: list[tuple[Fold, Scores]], resampling: Resampling
) -> dict[str, Figure]:
    """With the class as the one concept."""
    cases = [SimpleNamespace(concepts={"c": bool(label)}) for label in truth.labels]
    annotated: Any = SimpleNamespace(cases=cases, concepts=("c",))
    folds, scores = zip(*ranked, strict=True)
    found = ConceptResults(annotated, folds, {"": scores}, resampling, {"": ranked}).figures[""]
    return {name: figure for name, figure in found.items() if ":" not in name}


def diagnosis(
    truth: Truth, separation: float, resampling: Resampling, rng: Generator
) -> dict[str, Figure]:
    """The figures of one method, over three folds."""
    margin = separation * (2 * truth.labels - 1) + noise(truth.patients, rng)
    share = expit(max(2 * separation, 1) * margin)
    both, folds = np.c_[1 - share, share], split(truth.patients // 2 % 3)
    scores = [
        {"svm": both[f.test], "concepts": both[f.test, 1:], "concepts_defined": np.ones(1, bool)}
        for f in folds
    ]
    repeats = Repeats(folds, scores, truth)
    found = {k: x for k, x in classification(repeats, "svm", resampling) if ":" not in k}
    found |= concept_figures(truth, list(zip(folds, scores, strict=True)), resampling)
    return found | calibration_figures(repeats, "svm", resampling)


def similarity(
    patients: Ints, separation: float, methods: int, resampling: Resampling, rng: Generator
) -> list[dict[str, Figure]]:
    """Each method's correlations with three ratings a case, of two patients in one fold."""
    folds, look = split(patients // 2 % 3), noise(patients, rng, 2)
    a, b = np.hstack([rng.choice(f.test, (2, 3 * len(f.test))) for f in folds])
    a, b = a[patients[a] != patients[b]], b[patients[a] != patients[b]]
    felt = np.linalg.norm(look[a] - look[b], axis=1) + rng.normal(0, 0.5, len(a))
    score, blank = np.array([2, 1, -1, -2])[np.digitize(felt, [1, 1.7, 2.4])], np.full(len(a), "")
    ratings, scores = Ratings(a, b, score, blank, blank), {}
    rated = [rated_within(ratings, fold.test) for fold in folds]
    for method in range(methods):
        seen = separation * look + noise(patients, rng, 2)
        distances = np.linalg.norm(seen[a] - seen[b], axis=1)
        scores[str(method)] = [{"rating_distances": distances[rows]} for rows in rated]
    return list(RatingResults(ratings, folds, scores, resampling).figures.values())


def figures(
    count: int, separation: float, methods: int, rng: Generator, resamplings: int = RESAMPLINGS
) -> list[dict[str, Figure]]:
    truth = cohort(count, rng)
    resampling = Resampling.of(truth.patients, resamplings, int(rng.integers(2**31)))
    rated = similarity(truth.patients, separation, methods, resampling, rng)
    return [own | diagnosis(truth, separation, resampling, rng) for own in rated]


def truths(separation: float, rng: Generator) -> dict[str, Any]:
    """Each measure's mean over twenty cohorts of 500 patients."""
    large = [figures(500, separation, 1, rng, 0)[0] for _ in range(20)]
    return {name: np.mean([own[name].value or 0 for own in large]) for name in large[0]}


def tests_and_intervals(count: int, known: list[dict[str, Any]], rng: Generator) -> Iterator[Row]:
    rejected, covered = defaultdict(list), defaultdict(list)
    for number in range(COHORTS):
        separation = SEPARATIONS[level := number % len(SEPARATIONS)]
        first, second = figures(count, separation, 2, rng)
        verdicts = corrected([compare(first[name], second[name]) for name in TESTED])
        rejected["any, corrected"].append(any(verdict.significant for verdict in verdicts))
        for name, verdict in zip(TESTED, verdicts, strict=True):
            if verdict.p is not None and verdict.interval:
                rejected[name].append(verdict.p < LEVEL)
                low, high = verdict.interval
                covered[f"difference in {name}", separation].append(low <= 0 <= high)
        for name, figure in (*first.items(), *second.items()):
            if ends := figure.interval:
                covered[name, separation].append(ends[0] <= known[level][name] <= ends[1])
    for name, found in rejected.items():
        yield Row(f"{count} patients, test of {name}", 100 * np.mean(found), "% rejected", 6, True)
    for name in dict.fromkeys(name for name, _ in covered):
        shares = [100 * np.mean(covered[name, separation]) for separation in SEPARATIONS]
        detail = "the least of " + ", ".join(f"{share:.1f}" for share in shares)
        yield Row(f"{count} patients, {name}", min(shares), "% covered", 92, detail=detail)


def areas_on_noise(count: int, rng: Generator) -> dict[str, float | None]:
    """The AUCs that leaving one patient out reports, and the vote's if its folds were pooled."""
    truth = cohort(count, rng)
    features, labels = torch.tensor(noise(truth.patients, rng, 8)), torch.tensor(truth.labels)
    distances, alone = torch.cdist(features, features), split(truth.patients)
    kernel = (-distances.square() / distances.square().mean()).exp()

    def vote(among: torch.Tensor, known: torch.Tensor) -> Floats:
        nearest, order = among.sort()
        return neighbour_vote(nearest[:, :5], known[order[:, :5]], 2).numpy()

    def fitted(fold: Fold) -> Scores:
        train, test, known = fold.train, fold.test, labels[fold.train]
        svm = KernelSVM().kernel_scores(kernel[train][:, train], kernel[test][:, train], known, 2)
        concepts = features[test] @ fisher_weights(features[train], known[:, None], 0.01).T
        scores = {"knn": vote(distances[test][:, train], known), "svm": svm.numpy()}
        return scores | {"concepts": concepts.numpy(), "concepts_defined": np.ones(1, bool)}

    further = auc_folds(alone, truth.patients, truth.labels, int(rng.integers(2**31)))
    ranked, resampling = [(f, fitted(f)) for f in further], Resampling.of(truth.patients, 0)
    repeats = Repeats(alone, [], truth, ranked)
    found = {f"{x}_auc": auc_figure(repeats.curves(x), resampling) for x in ("knn", "svm")}
    found |= concept_figures(truth, ranked, resampling)
    same = torch.tensor(truth.patients[:, None] == truth.patients)
    pooled = vote(distances.masked_fill(same, torch.inf), labels)[:, 1]
    control = float(auc(pooled, truth.labels == 1, np.ones((1, len(pooled))))[0])
    return {name: figure.value for name, figure in found.items()} | {"control": control}


def mean_areas(count: int, rng: Generator) -> Iterator[Row]:
    found = [areas_on_noise(count, rng) for _ in range(NOISE_COHORTS[count])]
    for name in found[0]:
        values = np.array([own[name] for own in found], np.float64)
        values = values[np.isfinite(values)]
        detail = f"mean {values.mean():.3f}, standard error {values.std() / len(values) ** 0.5:.3f}"
        title, target = ("knn_auc if pooled", None) if name == "control" else (name, 0.02)
        gap = float(abs(values.mean() - 0.5))
        yield Row(f"{count} patients, {title} on noise", gap, "from 0.5", target, True, detail)


def run() -> Iterator[Row]:
    torch.set_num_threads(1)  # the problems are tiny
    known = [truths(separation, np.random.default_rng(0)) for separation in SEPARATIONS]
    for count in NOISE_COHORTS:
        yield from tests_and_intervals(count, known, np.random.default_rng([1, count]))
        yield from mean_areas(count, np.random.default_rng([2, count]))


if __name__ == "__main__":
    publish("calibration", list(run()))
