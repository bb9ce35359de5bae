"""One method on one fold: what its held-out cases retrieve, are called, and lie near."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcle_torch.cohort.cohort import Ratings
from pcle_torch.evaluation.measures import Ints, average_precision, chance_average_precision
from pcle_torch.models.classifier import neighbour_vote
from pcle_torch.models.decision import weighed
from pcle_torch.models.search import Distance, nearest, pairwise
from pcle_torch.pipeline.graph import Run, Step
from pcle_torch.pipeline.methods import Method

Scores = dict[str, NDArray[Any]]
"""A fold's raw results by name: arrays, so that they can be stored and resumed from."""

_BLOCK = 2**21  # distances ranked at a time


def score_retrieval(
    queries: Tensor,
    truth: Tensor,
    gallery: Tensor,
    labels: Tensor,
    *,
    distance: Distance,
    classes: int,
    k: int,
) -> Scores:
    """Search a `gallery` (m,D) of other patients with `queries` (n,D). Labels are -1 if unknown.

    `neighbours` and `distances` (n,k) come from the whole gallery. The vote `knn` (n,C) and the
    retrieval measures (n,) use its labelled cases.
    """
    distances, rows = nearest(queries, gallery, k, distance)
    scores = {"neighbours": rows.cpu().numpy(), "distances": distances.cpu().numpy()}
    known = labels >= 0
    if not known.any():
        return scores
    gallery, labels = gallery[known], labels[known]
    votes, precisions, averages = [], [], []
    size = max(1, _BLOCK // len(gallery))
    for block, actual in zip(queries.split(size), truth.split(size), strict=True):
        ordered, order = pairwise(block, gallery, distance).sort(stable=True)
        votes.append(neighbour_vote(ordered[:, :k], labels[order[:, :k]], classes))
        hits = (labels[order] == actual[:, None]).cpu().numpy()
        precisions.append(hits[:, :k].mean(1))
        averages.append(average_precision(hits))
    relevant = torch.bincount(labels, minlength=classes)[truth].cpu().numpy()
    return scores | {
        "knn": torch.cat(votes).double().cpu().numpy(),
        "precision": np.concatenate(precisions),
        "chance_precision": relevant / len(gallery),
        "average_precision": np.concatenate(averages),
        "chance_average_precision": chance_average_precision(relevant, len(gallery)),
    }


def score_classifier(name: str, step: Step, run: Run, test: Ints) -> Scores:
    """Its probabilities `name` (n,C), those as its decision weighs them, and its threshold."""
    shares, state = run.output(step)[test], run.state(step)
    found = {name: shares, f"{name}_weighed": weighed(shares, state)}
    found |= {f"{name}_{key}": state[key] for key in ("threshold", "met") if key in state}
    return {key: value.double().cpu().numpy() for key, value in found.items()}


def score_held_out(
    method: Method, run: Run, test: Ints, ratings: Ratings, patients: Ints, *, concepts: bool
) -> Scores:
    """The rated pairs and the concepts of the run's cases `test`, and how learning ended."""
    scores: Scores = {}
    if len(rated := rated_within(ratings, test)):
        signatures, a, b = run.output(method.signature), ratings.a[rated], ratings.b[rated]
        scores |= score_pairs(signatures, patients, a, b, method.distance)
    if concepts:
        scores["concepts"] = run.output(method.concepts)[test].double().cpu().numpy()
        scores["concepts_defined"] = run.state(method.concepts)["defined"].cpu().numpy()
    state, told = run.state(method.signature), ("outcome", "choice", "reduced_to")
    return scores | {name: state[name].cpu().numpy() for name in told if name in state}


def rated_within(ratings: Ratings, rows: Ints) -> Ints:
    """The ratings with both cases among `rows`."""
    return np.flatnonzero(np.isin(ratings.a, rows) & np.isin(ratings.b, rows))


def score_pairs(signatures: Tensor, patients: Ints, a: Ints, b: Ints, distance: Distance) -> Scores:
    """The distances (R,) of pairs of `signatures` (n,D), and the better of their two ranks.

    Ranks count from 1 among all cases of other patients, and ties take the worst. A pair within one
    patient ranks last.
    """
    # Ordering each pair makes its repeats tie exactly, whichever way round they were rated.
    low, high = np.minimum(a, b), np.maximum(a, b)
    queries, query = np.unique(np.r_[low, high], return_inverse=True)
    partner = np.r_[high, low]
    distances, ranks = np.empty(len(query)), np.empty(len(query), dtype=np.int64)
    codes = torch.as_tensor(patients, device=signatures.device)
    size = max(1, _BLOCK // len(signatures))
    for start in range(0, len(queries), size):
        rows = queries[start : start + size]
        own = np.flatnonzero((query >= start) & (query < start + size))
        cells = query[own] - start, partner[own]
        block = pairwise(signatures[rows], signatures, distance)
        distances[own] = block[cells].cpu().numpy()
        block = block.masked_fill(codes[rows, None] == codes, torch.inf)
        ranks[own] = torch.searchsorted(block.sort().values, block, right=True)[cells].cpu().numpy()
    return {"rating_distances": distances[: len(a)], "rating_ranks": ranks.reshape(2, -1).min(0)}
