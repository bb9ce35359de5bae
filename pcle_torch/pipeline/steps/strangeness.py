"""The steps that tell when a case is unlike those that an atlas knows."""

import torch
from torch import Tensor

from pcle_torch.models.novelty import Novelty
from pcle_torch.pipeline.graph import Run, State, Step, Training
from pcle_torch.pipeline.steps.embedding import PCA
from pcle_torch.pipeline.steps.end_to_end import EndToEnd
from pcle_torch.pipeline.steps.pooled import Standardised
from pcle_torch.pipeline.steps.words import Within, Words


class Residual(Step):
    """What a step's words leave out: a case's mean descriptor less its mean word, (n,D).

    Any descriptor has a nearest word, so a strange picture can have an ordinary histogram.
    """

    def __init__(self, words: Step) -> None:
        self.inputs, self.name = (words,), f"residual({words.name})"

    def transform(self, state: State, run: Run) -> Tensor:
        histograms, parts = run.output(self.inputs[0]), []
        for lexicon in self.inputs[0].lexicons(run):
            counts = histograms[:, lexicon.columns] / lexicon.weights
            words = counts / counts.sum(1, keepdim=True) @ lexicon.vocabulary.centres.to(counts)
            parts.append(run.store.means(lexicon.view) - words)
        return torch.cat(parts, 1)


class Appearance(Step):
    """The visual signatures under a method's own, side by side for the Euclidean distance, (n,D).

    A projection hides what is strange, so none is used. Histograms enter by their square roots,
    with their residuals. Each part has a total variance of 1. Methods on the same views share it.
    """

    def __init__(self, signature: Step) -> None:
        self.inputs = tuple({step.name: step for step in _visual(signature)}.values())
        self.name = f"appearance({','.join(step.name for step in self.inputs)})"

    def fit(self, training: Training) -> State:
        parts = [training.output(step) for step in self.inputs]
        roots = [bool(x.min() >= 0 and (x.sum(1) - 1).abs().max() < 1e-3) for x in parts]
        spreads = torch.stack([x.var(0, correction=0).sum() for x in _rooted(parts, roots)])
        return {
            "roots": torch.tensor(roots, device=training.device),
            "scales": torch.where(spreads > 0, spreads.rsqrt(), 1),
        }

    def transform(self, state: State, run: Run) -> Tensor:
        parts = _rooted([run.output(step) for step in self.inputs], state["roots"].tolist())
        return torch.cat([x * scale for x, scale in zip(parts, state["scales"], strict=True)], 1)


class Strangeness(Step):
    """How far each case's appearance lies from the training cases', (n,)."""

    def __init__(self, signature: Step) -> None:
        self.appearance = Appearance(signature)
        self.inputs = (self.appearance,)
        self.name = f"strangeness({self.appearance.name})"

    def fit(self, training: Training) -> State:
        rows = training.output(self.appearance)
        state = Novelty(training.settings.seed).fit(rows, training.patients).state()
        return state | {"cases": torch.tensor(len(rows), device=training.device)}

    def transform(self, state: State, run: Run) -> Tensor:
        return Novelty().load_state(state).score(run.output(self.appearance))

    def flags(self, run: Run, queries: Tensor, known: Tensor) -> Tensor | None:
        """(n,) which `queries` are unfamiliar; None if there were too few patients to tell.

        Both are appearances. `known` has the training cases first, then any that were added.
        """
        state = run.state(self)
        novelty, trained = Novelty().load_state(state), int(state["cases"])
        if not novelty.calibrated:
            return None
        return novelty.flag(queries, known[:trained], known[trained:])


def _visual(step: Step) -> list[Step]:
    if isinstance(step, Within):
        return [Within(part, step.form) for part in _visual(step.step)]
    if isinstance(step.words[0] if isinstance(step, EndToEnd) else step, Words):
        return [step, Residual(step)]
    if not step.inputs or isinstance(step, PCA | Standardised):
        return [step]
    return [found for part in step.inputs for found in _visual(part)]


def _rooted(parts: list[Tensor], roots: list[bool]) -> list[Tensor]:
    return [x.clamp_min(0).sqrt() if root else x for x, root in zip(parts, roots, strict=True)]
