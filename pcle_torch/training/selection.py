"""Learning a metric, with γ, λ and the stopping point chosen on held-out patients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import product
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from pcle_torch.errors import InputError
from pcle_torch.io.files import replacing
from pcle_torch.nn.metrics import Metric
from pcle_torch.nn.pair_loss import PairLoss
from pcle_torch.nn.pairs import Judgements, Pairs
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.team.sharing import by_first, current
from pcle_torch.training.batches import Feed, moved, with_room
from pcle_torch.training.chain import Chain

Model = Metric | Chain
M = TypeVar("M", bound=Model)
Candidate = tuple[float, float]
"""γ and λ."""

GAMMAS, PENALTIES = (1.0, 3.0), (0.1, 0.01)
"""What is tried. Without selection, the first of each is used."""
STOPS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
LEAST_PATIENTS = 3
"""On each side of the split."""
SCORED_CASES = 512
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"amsgrad": False, "maximize": False, "fused": True}


class Outcome(IntEnum):
    LEARNED = 0
    NO_GAIN = 1
    NO_PAIRS = 2
    NO_SIMILAR = 3
    NO_OTHER = 4
    FEW_PATIENTS = 5
    NO_SPREAD = 6


EXPECTED = (Outcome.LEARNED, Outcome.NO_GAIN)
"""The other outcomes say that the data did not allow a try."""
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


class Selection(NamedTuple):
    outcome: Outcome
    candidate: Candidate = (GAMMAS[0], PENALTIES[0])
    """The best that was tried, even if no learning won."""
    steps: int = 0
    gain: float = 0.0
    """In held-out rank correlation."""


@dataclass
class Fit(Generic[M]):
    """One run of Adam, for C candidates side by side."""

    name: str
    model: M
    loss: PairLoss
    candidates: Sequence[Candidate]
    judgements: Judgements
    held_out: Pairs | None
    stops: list[int]
    scores: dict[int, Tensor] = field(default_factory=dict)
    """The held-out pairs' (P,C) distances, on the host, after so many updates."""
    steps: int = 0
    """The updates that were made."""


@dataclass
class Learner(Generic[M]):
    """Learns a model in a plain loop; `build(count)` makes one with that many candidates."""

    build: Callable[[int], M]
    feed: Feed
    settings: MetricSettings
    seed: int = 0
    folder: Path | None = None
    """For logs. It is particular to the stage and the fold."""

    def learn(
        self, judgements: Judgements, candidates: Sequence[Candidate] | None = None
    ) -> tuple[M, Selection]:
        """Choose on held-out patients, then learn from all patients as chosen."""
        choice = self.choose(judgements, candidates)
        if choice.outcome == Outcome.LEARNED:
            stops = [
                *(stop for stop in stops_of(self.settings) if stop < choice.steps),
                choice.steps,
            ]
            if fit := self.fit("final", judgements, None, [choice.candidate], stops):
                return cast(M, fit.model.requires_grad_(False)), choice._replace(steps=fit.steps)
            choice = Selection(Outcome.NO_SPREAD)
        return self._unlearned(), choice

    def again(self, judgements: Judgements, candidate: Candidate, steps: int) -> M:
        """Learn from other pairs as was chosen before, or nothing if they do not allow it."""
        if obstacle(judgements) is None and (
            fit := self.fit("again", judgements, None, [candidate], [steps])
        ):
            return cast(M, fit.model.requires_grad_(False))
        return self._unlearned()

    def choose(
        self, judgements: Judgements, candidates: Sequence[Candidate] | None = None
    ) -> Selection:
        """The candidate and stop with the largest of the gains that are clear, if any is."""
        candidates = candidates or grid(self.settings)
        if lack := obstacle(judgements):
            return Selection(lack)
        if not self.settings.select:
            return Selection(Outcome.LEARNED, candidates[0], self.settings.steps)
        if (split := hold_out(judgements, self.settings, self.seed)) is None:
            return Selection(Outcome.FEW_PATIENTS)
        inner, pairs = split
        choices: list[Selection] = []
        columns: list[Tensor] = []
        for name, group in self.groups(candidates).items():
            if not (fit := self.fit(name, inner, pairs, group, stops_of(self.settings))):
                return Selection(Outcome.NO_SPREAD)
            columns += fit.scores.values()
            choices += [
                Selection(Outcome.LEARNED, x, stop) for stop, x in product(fit.scores, group)
            ]
        baseline = self.distances(self._unlearned(), pairs)[:, 0]
        patients = torch.from_numpy(judgements.patients)[pairs.rows][pairs.ends]
        gains, errors = held_out_gains(torch.cat(columns, 1), baseline, pairs.votes, patients)
        gains, errors = by_first(lambda: (gains, errors))  # all must go on to the same fit
        clear = gains > self.settings.margin * errors + 1e-9
        if not clear.any():
            return Selection(Outcome.NO_GAIN, choices[int(gains.argmax())].candidate)
        best = int(gains.where(clear, -math.inf).argmax())
        return choices[best]._replace(gain=float(gains[best]))

    def groups(self, candidates: Sequence[Candidate]) -> dict[str, Sequence[Candidate]]:
        """The candidates that are learned side by side, by the name of their fit."""
        return {"selection": candidates}

    @torch.no_grad()
    def signatures(self, model: M, rows: Tensor) -> Tensor:
        """(n,C,K) of some cases, as they are scored."""
        feed, parts = self.feed, self.feed.parts(rows)
        return with_room(feed, lambda: torch.cat([model.signatures(feed.whole(x)) for x in parts]))

    def distances(self, model: M, pairs: Pairs) -> Tensor:
        """(P,C), on the host."""
        signatures = self.signatures(model, pairs.rows)
        return model.compare(signatures, pairs.to(self.feed.device)).float().cpu()

    @torch.enable_grad()
    def optimise(self, fit: Fit[M]) -> None:
        """Make the updates, and note the scores. A batch depends only on the seed and its number.

        Only `theta` is learned. Every process of a team does all of this small work.
        """
        model, theta, rows = fit.model, fit.model.theta, []
        pulls = theta.new_tensor([penalty for _, penalty in fit.candidates])
        pulls = (pulls * (2 * len(pulls) / theta.numel())).view(-1, *[1] * (theta.ndim - 1))
        ones, count = theta.new_ones(len(pulls)), theta.new_zeros((), dtype=torch.float32)
        means, squares = torch.zeros_like(theta), torch.zeros_like(theta)
        constant = self.feed.is_constant(fit.judgements)
        for update in range(fit.stops[-1]):
            if not (update and constant):
                rng = np.random.default_rng([self.seed, update])
                inputs, pairs = self.feed.batch(fit.judgements, rng)
            losses = fit.loss.of_votes(model.compare(model.signatures(inputs), pairs), pairs.votes)
            (slopes,) = torch.autograd.grad(losses, theta, ones)
            with torch.no_grad():  # an Optimizer would cost more than the update itself
                slopes = slopes.contiguous().addcmul_(pulls, theta)
                adam(
                    [theta],
                    [slopes],
                    [means],
                    [squares],
                    [],
                    [count],
                    lr=self.settings.rate,
                    **_ADAM,
                )
            if (steps := update + 1) in fit.stops:
                fit.steps = steps
                rows.append([str(x) for x in (steps, *losses.tolist())])
                if fit.held_out is not None:
                    fit.scores[steps] = self.distances(model, fit.held_out)
        if self.folder and ((team := current()) is None or not team.rank):
            header = ["step", *(f"train_loss_{label(each)}" for each in fit.candidates)]
            with replacing(self.folder / fit.name / "metrics.csv") as scratch:
                scratch.write_text("".join(",".join(x) + "\n" for x in [header, *rows]))

    def _unlearned(self) -> M:
        return cast(M, self.build(1).to(self.feed.device).requires_grad_(False))

    def fit(
        self,
        name: str,
        judgements: Judgements,
        held_out: Pairs | None,
        candidates: Sequence[Candidate],
        stops: list[int],
    ) -> Fit[M] | None:
        """None if the distances have no spread."""
        model, loss = self.build(len(candidates)), loss_for(self.settings, candidates)
        fit = Fit(name, model, loss, candidates, judgements, held_out, stops)
        for module in (model, loss):
            module.to(self.feed.device)
        if not calibrated(loss, model, self.feed, judgements, self.seed):
            return None
        self.optimise(fit)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise InputError(
                "Learning the distance diverged. Lower metric.rate or metric.end_to_end_rate "
                f"from {self.settings.rate}, or raise metric.penalty."
            )
        return fit


def loss_for(settings: MetricSettings, candidates: Sequence[Candidate]) -> PairLoss:
    gammas = [gamma for gamma, _ in candidates]
    return PairLoss(None, settings.scale, gammas, balanced=settings.threshold == "balanced")


@torch.no_grad()
def calibrated(loss: PairLoss, model: Model, feed: Feed, judgements: Judgements, seed: int) -> bool:
    """Fix β and T from one batch's distances. False if they have no spread."""

    def work() -> bool:
        batch = feed.batch(judgements, np.random.default_rng(seed))
        inputs, pairs = moved(batch, model.theta.device)
        return loss.calibrate(model.compare(model.signatures(inputs), pairs)[:, 0], pairs.votes)

    return with_room(feed, work)


def hold_out(
    judgements: Judgements, settings: MetricSettings, seed: int
) -> tuple[Judgements, Pairs] | None:
    """What is learned from, and pairs of the other patients. None if either side has too few."""
    rng = np.random.default_rng(seed)
    splits = (judgements.split(settings.held_out, rng) for _ in range(20))
    split = next((parts for parts in splits if all(map(_suffices, parts))), None)
    return split and (split[0], split[1].some_cases(SCORED_CASES, rng))


def stops_of(settings: MetricSettings) -> list[int]:
    """The numbers of updates after which held-out patients are scored."""
    return sorted({math.ceil(share * settings.steps) for share in STOPS})


def label(candidate: Candidate) -> str:
    return "gamma{:g}_penalty{:g}".format(*candidate)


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
