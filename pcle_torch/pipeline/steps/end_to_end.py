"""The step that learns a distance together with the words, and with a user's own modules."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from pcle_torch.io.files import fingerprint
from pcle_torch.nn.aggregation import Aggregation, SoftWords
from pcle_torch.nn.metrics import WeightedChi2, reweighted
from pcle_torch.pipeline.graph import Lexicon, Run, State, Step, Training
from pcle_torch.pipeline.steps.aggregated import Aggregated, aggregate
from pcle_torch.pipeline.steps.learned_distance import log_folder, record, relearned
from pcle_torch.pipeline.steps.words import Words, count_words, side_by_side
from pcle_torch.pipeline.views.view import View
from pcle_torch.training.batches import FeatureFeed
from pcle_torch.training.chain import Chain, MovingWords
from pcle_torch.training.selection import Learner, Outcome, grid, obstacle


class EndToEnd(Step):
    """Feature weights, aggregations and a user's descriptor, learned from the shared words on.

    For view i the state has `weights{i}`, and `centres{i}` and `temperature{i}` or, of a user's
    aggregation, the parameters `aggregation{i}`. A trained descriptor's are `descriptor`.
    """

    def __init__(self, words: Sequence[Aggregated]) -> None:
        self.words = tuple(words)
        self.name = f"end_to_end({','.join(part.name for part in words)})"

    def views(self) -> list[View]:
        return [part.view for part in self.words]

    def prepare(self, run: Run) -> None:
        for part in self.words:
            part.prepare(run)

    def fit(self, training: Training) -> State:
        from pcle_torch.pipeline.cohort_data import CohortData
        from pcle_torch.training.trainers import ChainLearner

        data, settings = CohortData(training, words=self.words), training.settings
        folder, title = log_folder(training, self.name)
        learner = ChainLearner.of(
            data, folder=folder, title=title, trainer=settings.trainer, logger=settings.logger
        )
        judged, metric, plain = data.judgements, data.metric, data.model()
        candidates = grid(metric)
        if metric.select and metric.penalty is None and obstacle(judged) is None:
            penalty = candidates[0][1]
            if plain.distance == "chi2":
                # λ acts on the weights alone, so it is tried on them, at a small part of the cost.
                rows = learner.signatures(plain, torch.arange(len(training.cohort)))[:, 0]
                trial = Learner(
                    lambda count: WeightedChi2(plain.sizes).side_by_side(count),
                    *(FeatureFeed(rows, metric.pairs), metric, data.seed, folder),
                )
                penalty = trial.choose(judged).candidate[1]
            candidates = grid(replace(metric, penalty=penalty))
        chain, choice = learner.learn(judged, candidates)
        return record(self, choice, training) | self._state(
            chain, choice.outcome == Outcome.LEARNED
        )

    def refitted(self, training: Training, rows: Tensor) -> State | None:
        def learner() -> Learner[Chain]:  # with none of the user's logs or checkpoints
            from pcle_torch.pipeline.cohort_data import CohortData
            from pcle_torch.training.trainers import ChainLearner

            keys = training.settings.trainer | {"callbacks": [], "logger": False}
            return ChainLearner.of(CohortData(training, words=self.words), trainer=keys)

        chain = relearned(self, training, rows, learner)
        return None if chain is None else training.state(self) | self._state(chain, True)

    def lexicons(self, run: Run) -> list[Lexicon]:
        return self._lexicons(run.state(self), run)

    def _lexicons(self, state: State, run: Run) -> list[Lexicon]:
        if not isinstance(self.words[0], Words):
            return []
        lexicons = []
        for view, words, weights in self._parts(state, run):
            assert isinstance(words, SoftWords)
            lexicons.append(Lexicon(view, words, weights))
        return side_by_side(lexicons)

    def transform(self, state: State, run: Run) -> Tensor:
        if lexicons := self._lexicons(state, run):
            return torch.cat([count_words(lexicon, run) for lexicon in lexicons], 1)
        parts = []
        for view, module, weights in self._parts(state, run):
            rows = aggregate(module, view, run)
            if self.words[0].distance == "chi2" and state["outcome"] == Outcome.LEARNED:
                parts.append(reweighted(rows, weights, [len(weights)]))
            else:
                parts.append(rows * weights)
        return torch.cat(parts, 1) / len(parts)

    @staticmethod
    def _state(chain: Chain, learned: bool) -> State:
        state = {}
        for i, weights in enumerate(chain.theta.float().exp().split(chain.sizes)):
            state[f"weights{i}"], view = weights, chain.views[i]
            if isinstance(view, MovingWords):
                centres, temperature = view.words()
                state[f"centres{i}"] = centres.float()
                state[f"temperature{i}"] = temperature.double()
            elif learned and list(view.parameters()):
                state[f"aggregation{i}"] = _flat(view)
        if learned and chain.network is not None:
            state["descriptor"] = _flat(chain.network)
        return state

    def _parts(self, state: State, run: Run) -> list[tuple[View, nn.Module, Tensor]]:
        """Each view, with its aggregation and its features' weights, as they were learned."""
        parts = []
        for i, part in enumerate(self.words):
            if f"centres{i}" in state:
                own = {key: state[f"{key}{i}"] for key in ("centres", "temperature")}
                module = part.module(own, run.settings)
            else:
                module = part.module(run.state(part), run.settings)
            if isinstance(module, Aggregation):
                module.soft |= int(state["outcome"]) == Outcome.LEARNED
            if f"aggregation{i}" in state:
                _load(module, state[f"aggregation{i}"])
            view = _trained(part.view, state["descriptor"]) if "descriptor" in state else part.view
            module = module.requires_grad_(False).to(run.device)
            parts.append((view, module, state[f"weights{i}"].to(run.device)))
        return parts


def _trained(view: View, values: Tensor) -> View:
    """The view with these parameters, and so with a key of its own in every cache."""
    digest = hashlib.sha256(values.cpu().numpy().tobytes()).hexdigest()
    name, key = f"{view.name}.trained", fingerprint(view.key, digest)
    return replace(view, name=name, key=key, module=lambda: _load(view.module(), values))


def _flat(module: nn.Module) -> Tensor:
    return torch.cat([each.detach().flatten().float() for each in module.parameters()])


@torch.no_grad()
def _load(module: nn.Module, values: Tensor) -> nn.Module:
    parameters = list(module.parameters())
    for own, part in zip(parameters, values.split([x.numel() for x in parameters]), strict=True):
        own.copy_(part.view(own.shape))
    return module
