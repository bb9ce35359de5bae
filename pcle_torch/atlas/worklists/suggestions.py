"""The unlabelled cases that are most worth labelling next."""

from dataclasses import dataclass

import torch

from pcle_torch.atlas.fitted import Fitted
from pcle_torch.errors import InputError
from pcle_torch.models.classifier import neighbour_vote
from pcle_torch.models.search import nearest, pairwise
from pcle_torch.pipeline.codes import label_codes

LEAST_DOUBT = 0.25
"""Added to each doubt: a unanimous vote says little of a case that is far from all the voters."""


@dataclass(frozen=True)
class Suggestion:
    id: str
    patient: str
    vote: str | None
    """Of its nearest labelled cases; None unless those of the atlas have two classes."""
    doubt: float
    """1 less the lead of that class over the next: 0 if the vote is unanimous, and 1 at a tie."""


def suggest(atlas: Fitted, top: int = 10) -> list[Suggestion]:
    """The `top` unlabelled cases to label next, the most useful first.

    Each has the greatest product of its doubt and its distance from all that are labelled or
    listed before it. With no label at all, the first is the most typical case.
    """
    if top < 1:
        raise InputError(f"top is {top}; ask for at least one case.")
    cases, distance = atlas.index.cases, atlas.method.distance
    signatures = atlas.index.outputs[atlas.method.signature.name]
    labels = label_codes(cases, atlas.classes).to(signatures.device)
    rows = [row for row, case in enumerate(cases) if case.label is None]
    if not rows:
        return []
    open_, known = signatures[rows], labels >= 0
    doubts = open_.new_ones(len(rows))
    votes: list[str | None] = [None] * len(rows)
    if known.any():
        voters = atlas.settings.classifier.neighbours
        distances, found = nearest(open_, signatures[known], voters, distance)
        gaps = distances[:, 0]
        if len(labels[known].unique()) > 1:
            shares, codes = neighbour_vote(
                distances, labels[known][found], len(atlas.classes)
            ).topk(2)
            doubts = 1 - shares[:, 0] + shares[:, 1]
            votes = [atlas.classes[code] for code in codes[:, 0].tolist()]
    else:
        gaps = 1 / (1 + pairwise(open_, open_.mean(0, keepdim=True), distance)[:, 0].double())
    chosen: list[int] = []
    for _ in range(min(top, len(rows))):
        worth = gaps * (LEAST_DOUBT + doubts)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
        own = pairwise(open_, open_[chosen[-1:]], distance)[:, 0]
        gaps = torch.minimum(gaps, own) if chosen[1:] or known.any() else own
    return [
        Suggestion(cases[rows[i]].id, cases[rows[i]].patient, votes[i], float(doubts[i]))
        for i in chosen
    ]
