"""The steps that tell when a case is unlike those that an atlas knows."""

import torch
from torch import Tensor

from pcle_torch.models.novelty import Novelty, can_calibrate
from pcle_torch.pipeline.graph import Run, State, Step, Training
from pcle_torch.pipeline.steps.embedding import PCA
from pcle_torch.pipeline.steps.end_to_end import EndToEnd
from pcle_torch.pipeline.steps.pooled import Standardised
from pcle_torch.pipeline.steps.words import Within, Words

FLOOR = 1e-4  # of the descriptors' mean square: a smaller variance is rounding
CUT_CASES, STRETCHES_EACH = 60, 4  # the most that the limit for stretches is taken from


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
            parts.append(run.store.moments(lexicon.view)[:, 0] - words)
        return torch.cat(parts, 1)


class Spread(Step):
    """The logarithms of a case's descriptors' variances along fixed axes, (n,D).

    Other material may use the same words and have the same mean, but seldom varies in the same way.
    """

    def __init__(self, words: Step) -> None:
        self.inputs, self.name = (words,), f"spread({words.name})"

    def transform(self, state: State, run: Run) -> Tensor:
        parts = []
        for lexicon in self.inputs[0].lexicons(run):
            means, variances = run.store.moments(lexicon.view).unbind(1)
            floor = FLOOR * (means.square() + variances).mean(1, keepdim=True)
            parts.append((variances + floor).clamp_min(torch.finfo(floor.dtype).tiny).log())
        return torch.cat(parts, 1)


class Appearance(Step):
    """The visual signatures under a method's own, side by side for the Euclidean distance, (n,D).

    A projection hides what is strange, so none is used. Words enter by their residual and their
    descriptors' spread or, in an atlas without `spreads`, by their histogram and residual.
    Histograms are taken by their square roots. Each part has a total variance of 1.
    """

    def __init__(self, signature: Step, *, spreads: bool = True) -> None:
        self.inputs = tuple({step.name: step for step in _visual(signature, spreads)}.values())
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
    """How far each case's appearance lies from the training cases', (n,).

    A stretch strays further than its whole case. With `stretches`, they get a limit of their own.
    """

    def __init__(self, signature: Step, *, spreads: bool = True, stretches: bool = False) -> None:
        self.appearance, self._stretches = Appearance(signature, spreads=spreads), stretches
        self.inputs = (self.appearance,)
        self.name = f"strangeness({self.appearance.name})"

    def fit(self, training: Training) -> State:
        rows = training.output(self.appearance)
        parts = None
        if self._stretches and can_calibrate(training.patients):
            parts = training.some_stretches(self.appearance, CUT_CASES, STRETCHES_EACH)
        state = Novelty(training.settings.seed).fit(rows, training.patients, parts).state()
        return state | {"cases": torch.tensor(len(rows), device=training.device)}

    def transform(self, state: State, run: Run) -> Tensor:
        return Novelty().load_state(state).score(run.output(self.appearance))

    def flags(
        self, run: Run, queries: Tensor, known: Tensor, *, parts: bool = False
    ) -> Tensor | None:
        """(n,) which `queries` are unfamiliar; None if there were too few patients to tell.

        Both are appearances. `known` has the training cases first, then any that were added.
        `parts` says that the queries are stretches or regions, and not whole recordings.
        """
        state = run.state(self)
        novelty, trained = Novelty().load_state(state), int(state["cases"])
        if not novelty.calibrated:
            return None
        return novelty.flag(queries, known[:trained], known[trained:], parts=parts)


def _visual(step: Step, spreads: bool) -> list[Step]:
    if isinstance(step, Within):
        return [Within(part, step.form) for part in _visual(step.step, spreads)]
    if isinstance(step.words[0] if isinstance(step, EndToEnd) else step, Words):
        return [Residual(step), Spread(step)] if spreads else [step, Residual(step)]
    if not step.inputs or isinstance(step, PCA | Standardised):
        return [step]
    return [found for part in step.inputs for found in _visual(part, spreads)]


def _rooted(parts: list[Tensor], roots: list[bool]) -> list[Tensor]:
    return [x.clamp_min(0).sqrt() if root else x for x, root in zip(parts, roots, strict=True)]
