"""The steps of the stage `words`: vocabularies, and their signatures side by side."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from pcle_torch.models.vocabulary import check_finite
from pcle_torch.nn.aggregation import SoftWords
from pcle_torch.pipeline.corpus.corpus import Form
from pcle_torch.pipeline.graph import Lexicon, Run, State, Step
from pcle_torch.pipeline.steps.aggregated import Aggregated, OwnSignatures, Residuals
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings
from pcle_torch.settings.choices import COUNT, chosen


class Words(Aggregated):
    """Each case's word histogram, (n,K), summing to 1."""

    kind, distance = "words", "chi2"

    def module(self, state: State, settings: Settings) -> SoftWords:
        return SoftWords(state["centres"], state["temperature"], soft=settings.words.soft)

    def lexicons(self, run: Run) -> list[Lexicon]:
        vocabulary = self.module(run.state(self), run.settings).requires_grad_(False).to(run.device)
        return [Lexicon(self.view, vocabulary, torch.ones(self.count, device=run.device))]

    def transform(self, state: State, run: Run) -> Tensor:
        return count_words(self.lexicons(run)[0], run)


def aggregated(view: View, words: int, settings: Settings) -> Aggregated:
    """The view under the chosen aggregation. `words` is how many it has where they are counted."""
    config = settings.aggregation
    name, count = chosen("aggregation", config), config.get("count", COUNT)
    if name == "words":
        return Words(view, words)
    return Residuals(view, count) if name == "vlad" else OwnSignatures(view, count, config)


def count_words(lexicon: Lexicon, run: Run) -> Tensor:
    """Each case's columns of a signature, (n,K), from all of its descriptors."""
    counts = run.store.totals(lexicon.view, lexicon.vocabulary.run_sums())
    check_finite(counts)
    counts *= lexicon.weights
    return counts * (lexicon.share / counts.sum(1, keepdim=True))


def side_by_side(lexicons: Sequence[Lexicon]) -> list[Lexicon]:
    """The lexicons with their columns one after the other, and equal shares that sum to 1."""
    starts = accumulate((len(lexicon.weights) for lexicon in lexicons), initial=0)
    return [x._replace(start=next(starts), share=1 / len(lexicons)) for x in lexicons]


class Joined(Step):
    """Signatures side by side, divided by their number: χ² on it is the mean χ² of its parts."""

    def __init__(self, parts: Sequence[Step]) -> None:
        self.inputs = tuple(parts)
        self.name = f"joined({','.join(part.name for part in parts)})"

    def lexicons(self, run: Run) -> list[Lexicon]:
        return side_by_side([lexicon for part in self.inputs for lexicon in part.lexicons(run)])

    def transform(self, state: State, run: Run) -> Tensor:
        return torch.cat([run.output(part) for part in self.inputs], 1) / len(self.inputs)


class Within(Step):
    """A step on the cases' key frames, or regions of interest, with its own fitted state."""

    def __init__(self, step: Step, form: Form) -> None:
        self.step, self.form = step, form
        self.name = f"{form.name}({step.name})"

    def prepare(self, run: Run) -> None:
        self.step.prepare(self._inner(run))

    def transform(self, state: State, run: Run) -> Tensor:
        return self._inner(run).output(self.step)

    def _inner(self, run: Run) -> Run:
        return run.in_form(self.form.upon(run.corpus.form))[0]
