"""The steps that learn a distance, from ratings or from labels."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from pcle_torch.io.files import fingerprint
from pcle_torch.nn.metrics import LearnedWords, LinearMap, MovingWords, WeightedWords, reweighted
from pcle_torch.nn.pairs import Judgements
from pcle_torch.ops.batching import batch_size
from pcle_torch.pipeline.graph import Lexicon, Run, State, Step, Training
from pcle_torch.pipeline.steps.words import Words, count_words, side_by_side
from pcle_torch.pipeline.views.view import View
from pcle_torch.training.batches import DescriptorFeed, FeatureFeed, Feed, with_room
from pcle_torch.training.selection import OUTCOMES, Choice, Learner, M, Outcome, grid, obstacle

__all__ = ["OUTCOMES", "EndToEnd", "LinearMetric", "WordWeights", "judgements", "learner", "record"]

log = logging.getLogger(__name__)

VERSION = 3
"""Part of a checkpoint's key. Raise it with any change to how a distance is learned."""
HELD_MB = 256
"""The most descriptors that an end-to-end fit keeps in the CPU's memory. A GPU keeps what fits."""
_TITLES = {"weights": "Word weights", "end_to_end": "End to end", "linear": "Semantic matrix"}


class WordWeights(Step):
    """The paper's positive word weights. The output is like that of `Joined`."""

    def __init__(self, words: Sequence[Words]) -> None:
        self.inputs = tuple(words)
        self.sizes = [part.count for part in words]
        self.name = f"weights({','.join(part.name for part in words)})"

    def fit(self, training: Training) -> State:
        settings = training.settings.metric
        histograms = torch.cat([training.output(part) for part in self.inputs], 1)
        feed = FeatureFeed(histograms, settings.pairs)
        metric, choice = learner(
            training, self.name, lambda n: WeightedWords(self.sizes, n), feed
        ).learn(judgements(training))
        return {"weights": metric.theta[0].exp(), **record(self, choice)}

    def lexicons(self, run: Run) -> list[Lexicon]:
        weights = run.state(self)["weights"].to(run.device).split(self.sizes)
        plain = [part.lexicons(run)[0] for part in self.inputs]
        return side_by_side([x._replace(weights=w) for x, w in zip(plain, weights, strict=True)])

    def transform(self, state: State, run: Run) -> Tensor:
        histograms = torch.cat([run.output(part) for part in self.inputs], 1)
        if state["outcome"] != Outcome.LEARNED:
            return histograms / len(self.inputs)
        return reweighted(histograms, state["weights"].to(run.device), self.sizes)


class EndToEnd(Step):
    """Word weights, temperatures and centres, learned together from the shared words onwards."""

    def __init__(self, words: Sequence[Words]) -> None:
        self.words = tuple(words)
        self.name = f"end_to_end({','.join(part.name for part in words)})"

    def views(self) -> list[View]:
        return [part.view for part in self.words]

    def prepare(self, run: Run) -> None:
        for part in self.words:
            part.prepare(run)

    def fit(self, training: Training) -> State:
        settings, views = training.settings.metric, self.views()
        settings = replace(settings, steps=settings.end_to_end_steps, rate=settings.end_to_end_rate)
        shared = [training.state(part) for part in self.words]
        start = [(state["centres"], state["temperature"]) for state in shared]
        needed = sum(  # a sample may start up to one descriptor late
            4 * centres.shape[1] * (size + 1)
            for view, (centres, _) in zip(views, start, strict=True)
            for size in training.sample_sizes(view)
        )
        on_cpu = min(needed, min(HELD_MB, training.settings.memory_mb) * 2**20)
        feed = DescriptorFeed(
            lambda view, row: training.sample(views[view], row),
            len(views),
            cases=settings.cases,
            descriptors=settings.descriptors,
            room=batch_size(training.device, 1, on_cpu=on_cpu, most=needed),
            device=training.device,
        )
        judged, candidates = judgements(training), grid(settings)
        if settings.select and settings.penalty is None and obstacle(judged) is None:
            # λ acts on the weights alone, so it is tried on them, at a small part of the cost.
            plain = LearnedWords(start).requires_grad_(False)
            rows = torch.arange(len(training.cohort))
            parts = with_room(feed, lambda: [plain.embed(x)[:, 0] for x in feed.chunks(rows)])
            fixed = FeatureFeed(torch.cat(parts), settings.pairs)
            build = partial(WeightedWords, plain.sizes)
            trial = learner(training, f"trial({self.name})", build, fixed)
            _, penalty = replace(trial, settings=settings).choose(judged).candidate
            candidates = grid(replace(settings, penalty=penalty))
        whole = learner(training, self.name, lambda _: LearnedWords(start), feed)
        whole = replace(whole, settings=settings, together=False)
        metric, choice = whole.learn(judged, candidates)
        state = record(self, choice)
        for i, theta in enumerate(metric.theta[0].split(metric.sizes)):
            words = cast(MovingWords, metric.views[i]).words()
            state[f"centres{i}"], state[f"temperature{i}"] = words
            state[f"weights{i}"] = theta.exp()
        return state

    def lexicons(self, run: Run) -> list[Lexicon]:
        state, lexicons = run.state(self), []
        for i, part in enumerate(self.words):
            own = {key: state[f"{key}{i}"] for key in ("centres", "temperature")}
            vocabulary = part.module(own, run.settings).requires_grad_(False).to(run.device)
            vocabulary.soft |= int(state["outcome"]) == Outcome.LEARNED
            lexicons.append(Lexicon(part.view, vocabulary, state[f"weights{i}"].to(run.device)))
        return side_by_side(lexicons)

    def transform(self, state: State, run: Run) -> Tensor:
        return torch.cat([count_words(lexicon, run) for lexicon in self.lexicons(run)], 1)


class LinearMetric(Step):
    """A step's output times a full matrix, for the Euclidean distance."""

    def __init__(self, features: Step) -> None:
        self.inputs = (features,)
        self.name = f"linear({features.name})"

    def fit(self, training: Training) -> State:
        settings, features = training.settings.metric, training.output(self.inputs[0])
        feed, size = FeatureFeed(features, settings.pairs), features.shape[1]
        metric, choice = learner(training, self.name, lambda n: LinearMap(size, n), feed).learn(
            judgements(training)
        )
        matrix = torch.eye(size, device=training.device) + metric.theta[0]
        return {"matrix": matrix, **record(self, choice)}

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


def learner(training: Training, name: str, build: Callable[[int], M], feed: Feed) -> Learner[M]:
    """A learner whose logs and checkpoints go under the output folder, if there is one."""
    settings, folder = training.settings, None
    if settings.output:
        key = fingerprint(VERSION, training.identity(), name)[:16]
        folder = Path(settings.output, "metric", f"{re.split(r'[^a-z_]', name)[0]}-{key}")
    return Learner(build, feed, settings.metric, settings.seed, folder)


def record(step: Step, choice: Choice) -> State:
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
