"""One method on one fold: what its held-out cases retrieve, and what they are called."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcle_torch.evaluation.measures import average_precision, chance_average_precision
from pcle_torch.models.classifier import neighbour_vote
from pcle_torch.models.search import Distance, nearest, pairwise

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
