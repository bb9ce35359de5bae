"""Choosing the SVM's cost, the ridge and the pairing weight on held-out training patients.

Each list of candidates starts with its default, which stays unless another is clearly better.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.mvmme import Choice, Paired, Problem, solve
from pcle_torch.models.search import Distance, pairwise
from pcle_torch.models.subspaces import Embedding

RIDGES = (1.0, 0.1, 10.0)
PAIRINGS = (0.0, 0.3, 1.0, 3.0)
COST_FACTORS = (1.0, 0.1, 10.0)
FOLDS = 3
MOST_CASES = 600  # that tuning looks at
LEAST_PAIRS = 12  # held-out histology images, below which the pairing cannot be judged

Split = tuple[Tensor, Tensor]
Refit = Callable[[Tensor], Tensor | None]
"""All rows' features had only the given rows been learned from; None if they would not change."""


def inner_splits(labels: Tensor, patients: Tensor, seed: int) -> list[Split]:
    """Training and held-out rows of up to three folds by patient that have two classes to learn."""
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(labels), generator=generator)[:MOST_CASES].sort().values
    rows = rows.to(labels.device)
    folds = deal_patients(labels[rows].cpu(), patients[rows].cpu(), FOLDS, generator).to(
        rows.device
    )
    splits = [(rows[folds != fold], rows[folds == fold]) for fold in folds.unique()]
    return [(train, held) for train, held in splits if len(labels[train].unique()) > 1]


def deal_patients(
    labels: Tensor, patients: Tensor, folds: int, generator: torch.Generator
) -> Tensor:
    """(n,) each case's fold. Dealing patients out in order of class spreads each class."""
    names, codes = patients.unique(return_inverse=True)
    kind = labels.new_zeros(len(names)).scatter_reduce_(0, codes, labels, "amax")
    order = torch.randperm(len(names), generator=generator)
    return order[kind[order].argsort(stable=True)].argsort()[codes] % folds


def hits(
    train: Tensor, held: Tensor, labels: Split, distance: Distance, costs: Sequence[float]
) -> Tensor:
    """(costs, n_held): whether the kernel SVM of each cost calls each held-out row rightly."""
    from sklearn.svm import SVC

    distances = pairwise(torch.cat([train, held]), train, distance).double().cpu()
    distances = distances.square() if distance == "euclidean" else distances
    count = len(train)
    width = (distances[:count].sum() / (count * (count - 1))).clamp_min(1e-300)
    kernel = (distances / -width).exp().numpy()
    known, truth = (own.cpu().numpy() for own in labels)
    options = {"kernel": "precomputed", "class_weight": "balanced", "random_state": 0}
    machines = (SVC(C=cost, **options) for cost in costs)
    called = (svc.fit(kernel[:count], known).predict(kernel[count:]) for svc in machines)
    return torch.stack([torch.from_numpy(own == truth) for own in called]).double()


def _margins(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each candidate's mean gain over the first, and its standard error: (candidates, n) → 2."""
    gains = scores - scores[0]
    return gains.mean(1), gains.std(1, correction=0) / gains.shape[1] ** 0.5


def clear_winner(scores: Tensor) -> int:
    """The best of (candidates, n) scores, each lowered by its standard error against the first."""
    gain, error = _margins(scores)
    return int((gain - error).argmax())


def choose_cost(
    features: Tensor,
    labels: Tensor,
    patients: Tensor,
    distance: Distance,
    cost: float,
    seed: int,
    refit: Refit,
) -> float:
    costs, found = [cost * factor for factor in COST_FACTORS], []
    for train, held in inner_splits(labels, patients, seed):
        own = features if (again := refit(train)) is None else again
        found.append(hits(own[train], own[held], (labels[train], labels[held]), distance, costs))
    return costs[clear_winner(torch.cat(found, 1))] if found else cost


def cross_modal_distance(embedded: Tensor) -> Distance:
    """The ridge shrinks the modalities unequally, so they are compared by angle if possible."""
    return "cosine" if embedded.shape[1] > 1 else "euclidean"


def own_histology_ranks(mosaics: Tensor, histology: Tensor) -> Tensor:
    """(m,) for paired rows: the share of the others' histology that is further than its own."""
    distances = pairwise(mosaics, histology, cross_modal_distance(mosaics))
    own = distances.diagonal()[:, None]
    wins = (distances > own).sum(1) + ((distances == own).sum(1) - 1) / 2
    return wins.double() / (len(wins) - 1)


def choose_embedding(
    pose: Callable[[Paired], Problem],
    data: Paired,
    patients: Tensor,
    *,
    components: int | None,
    ridges: Sequence[float],
    pairings: Sequence[float],
    cost: float,
    seed: int,
) -> Choice:
    """The ridge that classifies best. Then the pairing under which mosaics best find their own
    histology, among those that classify within two standard errors of the first."""
    choice = Choice(components, ridges[0], pairings[0])
    folds = []
    for train, held in (
        inner_splits(data.labels, patients, seed) if ridges[1:] or pairings[1:] else ()
    ):
        known = data.subset(train)
        try:
            folds.append((pose(known), known, data.subset(held)))
        except InputError:  # too little is left in this fold
            continue
    if not folds:
        return choice
    costs = [cost * factor for factor in COST_FACTORS]

    def trial(choices: list[Choice]) -> tuple[Tensor, Tensor]:
        solved = iter(solve([(problem, own) for own in choices for problem, *_ in folds]))
        results = [[_judge(next(solved), *fold[1:], costs) for fold in folds] for _ in choices]
        right = torch.stack([torch.cat([fold[0] for fold in own], 1) for own in results])
        ranks = torch.stack([torch.cat([fold[1] for fold in own]) for own in results])
        return right, ranks

    if ridges[1:]:
        right, _ = trial([choice._replace(ridge=ridge) for ridge in ridges])
        choice = choice._replace(ridge=ridges[clear_winner(right.flatten(0, 1)) // len(costs)])
    if pairings[1:] and len(data.owners) >= LEAST_PAIRS:
        right, ranks = trial([choice._replace(pairing=weight) for weight in pairings])
        gain, error = _margins(right.mean(1))
        ranks[gain < -2 * error] = 0
        if ranks.shape[1] >= LEAST_PAIRS:
            choice = choice._replace(pairing=pairings[clear_winner(ranks)])
    return choice


def _judge(
    embedding: Embedding, known: Paired, held: Paired, costs: Sequence[float]
) -> tuple[Tensor, Tensor]:
    train, test = (embedding.mosaics(torch.cat(list(own.views), 1)) for own in (known, held))
    right = hits(train, test, (known.labels, held.labels), "euclidean", costs)
    if min(len(held.owners), len(known.owners)) < 2:
        return right, right.new_empty(0)
    return right, own_histology_ranks(test[held.owners], embedding.histology(held.histology)).cpu()
