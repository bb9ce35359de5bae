"""The steps that learn a distance, from ratings or from labels."""

import logging
import re
import shutil
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from pcle_torch.io.files import fingerprint, replacing
from pcle_torch.nn.metrics import Metric, SemanticMatrix, WeightedChi2, reweighted
from pcle_torch.nn.pairs import Judgements
from pcle_torch.pipeline.graph import Lexicon, Run, State, Step, Training
from pcle_torch.pipeline.steps.words import Words, side_by_side
from pcle_torch.team.sharing import by_first
from pcle_torch.training.batches import FeatureFeed
from pcle_torch.training.selection import OUTCOMES, Learner, Outcome, Selection

__all__ = ["OUTCOMES", "LinearMetric", "WordWeights", "judgements", "log_folder", "record"]

log = logging.getLogger(__name__)

VERSION = 4
"""Part of a checkpoint's key. Raise it with any change to how a distance is learned."""
M = TypeVar("M", bound=Metric)
_TITLES = {"weights": "Word weights", "end_to_end": "End to end", "linear": "Semantic matrix"}


class WordWeights(Step):
    """The paper's positive word weights. The output is like that of `Joined`."""

    def __init__(self, words: Sequence[Words]) -> None:
        self.inputs = tuple(words)
        self.sizes = [part.count for part in words]
        self.name = f"weights({','.join(part.name for part in words)})"

    def fit(self, training: Training) -> State:
        histograms = torch.cat([training.output(part) for part in self.inputs], 1)
        metric, state = _learn(self, WeightedChi2(self.sizes), histograms, training)
        return {"weights": metric.weights[0], **state}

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

    def __init__(self, features: Step) -> None:
        self.inputs = (features,)
        self.name = f"linear({features.name})"

    def fit(self, training: Training) -> State:
        features = training.output(self.inputs[0])
        metric, state = _learn(self, SemanticMatrix(features.shape[1]), features, training)
        return {"matrix": metric.matrix[0], **state}

    def transform(self, state: State, run: Run) -> Tensor:
        features = run.output(self.inputs[0])
        return features @ state["matrix"].to(features).T


def judgements(training: Training) -> Judgements:
    """The training pairs that `metric.target` asks for."""
    target, patients = training.settings.metric.target, training.patients.cpu().numpy()
    if target == "labels" or (target == "auto" and not training.rated):
        labels = training.labels.cpu().numpy()
        return Judgements.from_labels(labels, patients, training.settings.seed)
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
    key = fingerprint(VERSION, training.identity(), name, repr(training.settings.logger))

    def claim() -> None:
        note = folder / ".key"
        if not note.is_file() or note.read_bytes() != key.encode():
            shutil.rmtree(folder, ignore_errors=True)
            with replacing(note) as scratch:
                scratch.write_text(key)

    by_first(claim)
    return folder, title


def _learn(step: Step, metric: M, features: Tensor, training: Training) -> tuple[M, State]:
    def build(count: int) -> M:
        return deepcopy(metric).side_by_side(count)

    settings, folder = training.settings, log_folder(training, step.name)[0]
    feed = FeatureFeed(features, settings.metric.pairs)
    learner = Learner(build, feed, settings.metric, settings.seed, folder)
    learned, choice = learner.learn(judgements(training))
    return learned, record(step, choice)


def record(step: Step, choice: Selection) -> State:
    """Log what was chosen, and give it as part of a state. `outcome` is a place in `OUTCOMES`."""
    gamma, penalty = choice.candidate
    detail = f" (γ {gamma:g}, λ {penalty:g}, {choice.steps} steps)" if choice.steps else ""
    expected = choice.outcome in (Outcome.LEARNED, Outcome.NO_GAIN)
    level = logging.INFO if expected else logging.WARNING
    log.log(
        level,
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
