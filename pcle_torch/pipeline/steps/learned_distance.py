"""The steps that learn a distance, from ratings or from labels."""

import logging
import re
import shutil
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from pcle_torch.io.files import fingerprint, replacing
from pcle_torch.nn.metrics import Metric, SemanticMatrix, WeightedChi2, reweighted
from pcle_torch.nn.pairs import Judgements
from pcle_torch.pipeline.graph import Lexicon, Run, State, Step, Training
from pcle_torch.pipeline.steps.words import Words, side_by_side
from pcle_torch.team.sharing import by_first
from pcle_torch.training.batches import FeatureFeed
from pcle_torch.training.selection import EXPECTED, OUTCOMES, Learner, Model, Outcome, Selection

__all__ = ["OUTCOMES", "LinearMetric", "WordWeights", "judgements", "log_folder", "record"]

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Metric)
Learned = TypeVar("Learned", bound=Model)
_TITLES = {"weights": "Word weights", "end_to_end": "End to end", "linear": "Semantic matrix"}
_TITLES |= {f"{kind}_printed": f"{title}, printed loss" for kind, title in _TITLES.items()}
PRINTED: dict[str, Any] = {"gamma": 10.0, "penalty": 0.0, "scale": 1.0}
PRINTED |= {"threshold": "plain", "select": False}
"""The `metric.*` keys of the loss as André et al. print it."""


class WordWeights(Step):
    """The paper's positive word weights. The output is like that of `Joined`."""

    def __init__(self, words: Sequence[Words], *, printed: bool = False) -> None:
        self.inputs, self.printed = tuple(words), printed
        self.sizes = [part.count for part in words]
        self.name = f"weights{'_printed' * printed}({','.join(part.name for part in words)})"

    def fit(self, training: Training) -> State:
        learner = self._learner(training, log_folder(training, self.name)[0])
        metric, choice = learner.learn(judgements(training))
        return {"weights": metric.weights[0], **record(self, choice, training)}

    def refitted(self, training: Training, rows: Tensor) -> State | None:
        metric = relearned(self, training, rows, lambda: self._learner(training))
        return None if metric is None else training.state(self) | {"weights": metric.weights[0]}

    def _learner(self, training: Training, folder: Path | None = None) -> Learner[WeightedChi2]:
        histograms = torch.cat([training.output(part) for part in self.inputs], 1)
        return _learner(WeightedChi2(self.sizes), histograms, training, folder, self.printed)

    def lexicons(self, run: Run) -> list[Lexicon]:
        weights = run.state(self)["weights"].to(run.device).split(self.sizes)
        plain = [part.lexicons(run)[0] for part in self.inputs]
        return side_by_side([x._replace(weights=w) for x, w in zip(plain, weights, strict=True)])

    def transform(self, state: State, run: Run) -> Tensor:
        histograms = torch.cat([run.output(part) for part in self.inputs], 1)
        if state["outcome"] != Outcome.LEARNED:
            return histograms / len(self.inputs)
        return reweighted(histograms, state["weights"].to(run.device), self.sizes)


class LinearMetric(Step):
    """A step's output times a full matrix, for the Euclidean distance."""

    def __init__(self, features: Step, *, printed: bool = False) -> None:
        self.inputs, self.printed = (features,), printed
        self.name = f"linear{'_printed' * printed}({features.name})"

    def fit(self, training: Training) -> State:
        learner = self._learner(training, log_folder(training, self.name)[0])
        metric, choice = learner.learn(judgements(training))
        return {"matrix": metric.matrix[0], **record(self, choice, training)}

    def refitted(self, training: Training, rows: Tensor) -> State | None:
        metric = relearned(self, training, rows, lambda: self._learner(training))
        return None if metric is None else training.state(self) | {"matrix": metric.matrix[0]}

    def _learner(self, training: Training, folder: Path | None = None) -> Learner[SemanticMatrix]:
        features = training.output(self.inputs[0])
        return _learner(SemanticMatrix(features.shape[1]), features, training, folder, self.printed)

    def transform(self, state: State, run: Run) -> Tensor:
        features = run.output(self.inputs[0])
        return features @ state["matrix"].to(features).T


def _learns_labels(training: Training) -> bool:
    target = training.settings.metric.target
    return target == "labels" or (target == "auto" and not training.rated)


def label_pairs(training: Training, rows: Tensor | slice = slice(None)) -> Judgements:
    """Pairs by the labels of these training cases."""
    labels = torch.full_like(training.labels, -1)
    labels[rows] = training.labels[rows]
    patients = training.patients.cpu().numpy()
    return Judgements.from_labels(labels.cpu().numpy(), patients, training.settings.seed)


def relearned(
    step: Step, training: Training, rows: Tensor, learner: Callable[[], Learner[Learned]]
) -> Learned | None:
    """A step's model as it was chosen, from the labels of `rows` alone. None if it used none."""
    state = training.state(step)
    if not _learns_labels(training) or state["outcome"] != Outcome.LEARNED:
        return None
    candidate = float(state["gamma"]), float(state["penalty"])
    return learner().again(label_pairs(training, rows), candidate, int(state["steps"]))


def judgements(training: Training) -> Judgements:
    """The training pairs that `metric.target` asks for."""
    if _learns_labels(training):
        return label_pairs(training)
    patients = training.patients.cpu().numpy()
    ratings = training.cohort.ratings
    return Judgements.from_ratings(ratings.a, ratings.b, ratings.score, patients)


def log_folder(training: Training, name: str) -> tuple[Path | None, str]:
    """Where a step's logs go, if there is an output folder, and that place's name within `metric`.

    What other data or settings have left there is removed.
    """
    title = re.sub(r"[^\w.-]+", "-", name).strip("-") + f"/{training.name}"
    if not training.settings.output:
        return None, title
    folder = Path(training.settings.output, "metric", title)
    key = fingerprint(training.identity(), name, repr(training.settings.logger))

    def claim() -> None:
        note = folder / ".key"
        if not note.is_file() or note.read_bytes() != key.encode():
            shutil.rmtree(folder, ignore_errors=True)
            with replacing(note) as scratch:
                scratch.write_text(key)

    by_first(claim)
    return folder, title


def _learner(
    metric: M, features: Tensor, training: Training, folder: Path | None, printed: bool
) -> Learner[M]:
    def build(count: int) -> M:
        return deepcopy(metric).side_by_side(count)

    settings = training.settings
    feed = FeatureFeed(features, settings.metric.pairs)
    loss = replace(settings.metric, **PRINTED) if printed else settings.metric
    return Learner(build, feed, loss, settings.seed, folder)


def record(step: Step, choice: Selection, training: Training) -> State:
    """Log what was chosen, and give it as part of a state. `outcome` is a place in `OUTCOMES`."""
    gamma, penalty = choice.candidate
    detail = f" (γ {gamma:g}, λ {penalty:g}, {choice.steps} steps)" if choice.steps else ""
    level = logging.INFO if choice.outcome in EXPECTED else logging.WARNING
    log.log(
        level if training.name == "all" else logging.DEBUG,  # an evaluation sums up its folds
        "%s: %s%s",
        _TITLES.get(step.name.partition("(")[0], step.name),
        OUTCOMES[choice.outcome],
        detail,
    )
    return {
        "outcome": torch.tensor(int(choice.outcome)),
        "steps": torch.tensor(choice.steps),
        "gamma": torch.tensor(float(gamma)),
        "penalty": torch.tensor(float(penalty)),
    }
