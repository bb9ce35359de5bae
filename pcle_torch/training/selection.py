"""Learning a metric, with γ, λ and the stopping point chosen on held-out patients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import product
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.nn.metrics import Metric
from pcle_torch.nn.pair_loss import calibrate
from pcle_torch.nn.pairs import Judgements, Pairs
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.team.sharing import by_first
from pcle_torch.training.batches import Feed, with_room

M = TypeVar("M", bound=Metric)
Candidate = tuple[float, float]
"""γ and λ."""

GAMMAS, PENALTIES = (1.0, 3.0), (0.1, 0.01)
"""What is tried. Without selection, the first of each is used."""
STOPS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
LEAST_PATIENTS = 3
"""On each side of the split."""
SCORED_CASES = 512
LEAST_SPREAD = 1e-6
"""Distances that differ by less differ by rounding."""


class Outcome(IntEnum):
    LEARNED = 0
    NO_GAIN = 1
    NO_PAIRS = 2
    NO_SIMILAR = 3
    NO_OTHER = 4
    FEW_PATIENTS = 5
    NO_SPREAD = 6


OUTCOMES = (
    "A distance was learned.",
    "Nothing was learned: learning was not clearly better on held-out training patients.",
    "Nothing was learned: no pair of training cases is rated (or labelled, in two patients).",
    "Nothing was learned: no training pair is very similar (rated +2, or of one label).",
    "Nothing was learned: every training pair is very similar (rated +2, or of one label).",
    "Nothing was learned: too few training patients have judged pairs to hold some out.",
    "Nothing was learned: all training pairs are equally far apart.",
)
"""A sentence for each `Outcome`."""


class Choice(NamedTuple):
    outcome: Outcome
    candidate: Candidate = (GAMMAS[0], PENALTIES[0])
    """The best that was tried, even if no learning won."""
    steps: int = 0
    gain: float = 0.0
    """In held-out rank correlation."""


@dataclass
class Learner(Generic[M]):
    """Learns any `Metric`; `build(count)` makes one with that many candidates, unlearned."""

    build: Callable[[int], M]
    feed: Feed
    settings: MetricSettings
    seed: int = 0
    folder: Path | None = None
    """For logs and checkpoints. It must be particular to the data and the settings."""
    together: bool = True
    """Learn the candidates side by side. Otherwise `build` is only ever asked for one."""

    def learn(
        self, judgements: Judgements, candidates: Sequence[Candidate] | None = None
    ) -> tuple[M, Choice]:
        """Choose on held-out patients, then learn from all patients as chosen."""
        choice = self.choose(judgements, candidates)
        metric = self.build(1).to(self.feed.device).requires_grad_(False)
        if choice.outcome == Outcome.LEARNED:
            stops = [stop for stop in self._stops() if stop <= choice.steps]
            history = self._train(judgements, [choice.candidate], stops, "final")
            if history is None:
                return metric, Choice(Outcome.NO_SPREAD)
            nn.utils.vector_to_parameters(history[-1].clone(), metric.parameters())
        return metric, choice

    def choose(
        self, judgements: Judgements, candidates: Sequence[Candidate] | None = None
    ) -> Choice:
        """The candidate and stop with the largest of the gains that are clear, if any is."""
        candidates = candidates or grid(self.settings)
        if lack := obstacle(judgements):
            return Choice(lack)
        if not self.settings.select:
            return Choice(Outcome.LEARNED, candidates[0], self.settings.steps)
        rng, stops = np.random.default_rng(self.seed), self._stops()
        splits = (judgements.split(self.settings.held_out, rng) for _ in range(20))
        split = next((parts for parts in splits if all(map(_suffices, parts))), None)
        if split is None:
            return Choice(Outcome.FEW_PATIENTS)
        pairs = split[1].some_cases(SCORED_CASES, rng)
        groups = [candidates] if self.together else [[candidate] for candidate in candidates]
        choices, columns = [], []
        for number, group in enumerate(groups):
            history = self._train(split[0], group, stops, f"selection{number}")
            if history is None:
                return Choice(Outcome.NO_SPREAD)
            distances = with_room(self.feed, partial(self._distances, history, len(group), pairs))
            columns.append(distances[:, len(group) :])
            choices += [Choice(Outcome.LEARNED, one, stop) for stop, one in product(stops, group)]
        patients = torch.from_numpy(judgements.patients)[pairs.rows][pairs.ends]
        gains, errors = held_out_gains(
            torch.cat(columns, 1), distances[:, 0], pairs.votes, patients
        )
        gains, errors = by_first(lambda: (gains, errors))  # all must go on to the same fit
        clear = gains > self.settings.margin * errors + 1e-9
        if not clear.any():
            return Choice(Outcome.NO_GAIN, choices[int(gains.argmax())].candidate)
        best = int(gains.where(clear, -math.inf).argmax())
        return choices[best]._replace(gain=float(gains[best]))

    def _stops(self) -> list[int]:
        return sorted({math.ceil(share * self.settings.steps) for share in STOPS})

    def _train(
        self, judgements: Judgements, candidates: Sequence[Candidate], stops: list[int], name: str
    ) -> Tensor | None:
        """The parameters at the start and at each stop, or None if the distances have no spread."""
        from pcle_torch.training.learning import PairTraining, train

        settings, metric = self.settings, self.build(len(candidates)).to(self.feed.device)

        @torch.no_grad()
        def calibrated() -> tuple[float, float]:
            inputs, pairs = self.feed.batch(judgements, np.random.default_rng(self.seed))
            initial = metric(inputs, pairs)[:, 0]
            return calibrate(initial, pairs.votes, settings.threshold == "balanced")

        threshold, spread = with_room(self.feed, calibrated)
        if spread < LEAST_SPREAD:
            return None
        module = PairTraining(
            *(metric, self.feed, judgements),
            candidates=candidates,
            threshold=threshold,
            scale=settings.scale or spread,
            stops=stops,
            rate=settings.rate,
            seed=self.seed,
        )
        history = train(module, self.folder and self.folder / name)
        if not history.isfinite().all():
            raise InputError(
                "Learning the distance diverged. Lower metric.rate or metric.end_to_end_rate "
                f"from {settings.rate}, or raise metric.penalty."
            )
        return history

    @torch.no_grad()
    def _distances(self, history: Tensor, candidates: int, pairs: Pairs) -> Tensor:
        """(P, len(history)·C), on the host."""
        metric = self.build(candidates).to(self.feed.device)
        signatures: list[list[Tensor]] = [[] for _ in history]
        for inputs in self.feed.chunks(pairs.rows):
            for parameters, parts in zip(history, signatures, strict=True):
                nn.utils.vector_to_parameters(parameters, metric.parameters())
                parts.append(metric.embed(inputs))
        pairs = pairs.to(self.feed.device)
        columns = [
            metric.compare(one, pairs)
            for parts in signatures
            for one in torch.cat(parts).split(1, dim=1)
        ]
        return torch.cat(columns, 1).cpu()


def grid(settings: MetricSettings) -> list[Candidate]:
    """The (γ, λ) that the settings leave open."""
    gammas = GAMMAS if settings.gamma is None else (settings.gamma,)
    penalties = PENALTIES if settings.penalty is None else (settings.penalty,)
    return list(product(gammas, penalties))


def obstacle(judgements: Judgements) -> Outcome | None:
    """Why the pair loss is undefined, if it is."""
    if not len(judgements):
        return Outcome.NO_PAIRS
    if not len(judgements.similar):
        return Outcome.NO_SIMILAR
    return None if len(judgements.other) else Outcome.NO_OTHER


def _suffices(judgements: Judgements) -> bool:
    patients = np.unique(judgements.patients[judgements.cases])
    return obstacle(judgements) is None and len(patients) >= LEAST_PATIENTS


def held_out_gains(
    distances: Tensor, baseline: Tensor, votes: Tensor, patients: Tensor
) -> tuple[Tensor, Tensor]:
    """Each column's gain over the baseline, and its standard error, both (C,).

    The measure is the correlation of the scores with the ranks of the negated distances. Pairs
    that share a patient are not independent, so the error adds up each patient's pairs first.
    Takes (P,C) distances, (P,) of the baseline, (P,3) votes and (P,2) patient numbers.
    """
    votes = votes.double()
    counts = votes[:, :2].sum(1)
    shares = counts / counts.sum()

    def standard(values: Tensor) -> Tensor:
        centred = values - (values @ shares)[..., None]
        return centred / (centred.square() @ shares).sqrt().clamp_min(1e-12)[..., None]

    columns = -torch.cat([baseline[None], distances.T]).contiguous()
    ordered = columns.sort().values
    ranks = torch.searchsorted(ordered, columns) + torch.searchsorted(ordered, columns, right=True)
    agreement = standard(ranks.double()) * standard(votes[:, 2] / counts)
    differences = agreement[1:] - agreement[0]
    gains = differences @ shares
    residuals = (differences - gains[:, None]) * shares
    totals = residuals.new_zeros(len(gains), int(patients.max()) + 1)
    totals.index_add_(1, patients[:, 0], residuals)
    totals.index_add_(1, patients[:, 1], residuals * (patients[:, 0] != patients[:, 1]))
    return gains, totals.square().sum(1).sqrt()
