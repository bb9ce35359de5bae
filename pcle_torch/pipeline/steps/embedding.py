"""The steps of the stage `embedding`: the views of Gu et al. 2016, MVMME and CCA."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from pcle_torch.errors import InputError, TooLittleError
from pcle_torch.io.files import fingerprint
from pcle_torch.models.mvmme import LEAST_HISTOLOGY, Choice, Paired, solve
from pcle_torch.models.subspaces import Projection, principal_axes
from pcle_torch.nn.hog import CELL, HoG
from pcle_torch.pipeline.codes import fine_matrix
from pcle_torch.pipeline.corpus.corpus import Form
from pcle_torch.pipeline.graph import Run, State, Step, Training
from pcle_torch.pipeline.steps.words import Words
from pcle_torch.pipeline.views.classical import sift_view
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings, is_reducible
from pcle_torch.settings.groups import EmbeddingSettings

if TYPE_CHECKING:
    from pcle_torch.models.estimators.mvmme import MVMME

log = logging.getLogger(__name__)

HISTOLOGY = Form(histology=True)
HOG_COMPONENTS = 128
PCA_CASES = 2000  # the most that PCA is fitted on

HOG = View(
    "hog",
    fingerprint("hog"),
    64,
    HoG,
    f"no square of {2 * CELL} px fits inside the tissue. Leave it out, or choose another method.",
)


class PCA(Step):
    """A step's output on its first principal axes, (n, ≤ count)."""

    def __init__(self, step: Step, count: int) -> None:
        self.inputs, self.count = (step,), count
        self.name = f"pca{count}({step.name})"

    def fit(self, training: Training) -> State:
        rows = training.output(self.inputs[0])
        rows = rows[:: math.ceil(len(rows) / PCA_CASES)].double()
        axes = principal_axes(rows - rows.mean(0))[1][:, : self.count]
        if not axes.shape[1]:
            raise InputError("PCA needs at least two training cases that differ. Add cases.")
        return {"mean": rows.mean(0).float(), "axes": axes.float()}

    def transform(self, state: State, run: Run) -> Tensor:
        return (run.output(self.inputs[0]) - state["mean"]) @ state["axes"]


class Balanced(Step):
    """Views side by side, each centred and scaled to a total variance of 1, as MVMME sees them."""

    def __init__(self, views: Sequence[Step]) -> None:
        self.inputs = tuple(views)
        self.name = f"balanced({','.join(view.name for view in views)})"

    def fit(self, training: Training) -> State:
        views = [training.output(view) for view in self.inputs]
        totals = [view.var(0, correction=0).sum().expand(view.shape[1]) for view in views]
        return {
            "mean": torch.cat(views, 1).mean(0),
            "scale": torch.cat(totals).clamp_min(1e-12).rsqrt(),
        }

    def transform(self, state: State, run: Run) -> Tensor:
        return (torch.cat([run.output(v) for v in self.inputs], 1) - state["mean"]) * state["scale"]


class HistologyWords(Step):
    """Each case's histology as SIFT words, (n,K); NaN where it has none."""

    def __init__(self, settings: Settings) -> None:
        own = settings.histology
        self.words = Words(sift_view(own.radius, own.step, True, "histology.radius"), own.words)
        self.name = f"histology({self.words.name})"

    def fit(self, training: Training) -> State:
        return {"fitted": torch.tensor(training.count_in_form(HISTOLOGY) >= LEAST_HISTOLOGY)}

    def transform(self, state: State, run: Run) -> Tensor:
        out = torch.full((len(run.corpus), self.words.count), math.nan, device=run.device)
        if state["fitted"]:
            slides, rows = run.in_form(HISTOLOGY)
            if rows:
                out[rows] = slides.output(self.words)
        return out


class Embed(Step):
    """MVMME or CCA of some views with histology. The output needs the views alone, (n,c).

    `shuffled` deals the training histology out again within each class, as a control.
    """

    def __init__(
        self,
        kind: Literal["mvmme", "cca"],
        views: Sequence[Step],
        histology: Step,
        settings: EmbeddingSettings,
        shuffled: bool = False,
    ) -> None:
        self.kind, self.inputs, self.histology = kind, tuple(views), histology
        self.settings, self.shuffled = settings, shuffled
        how = f"{settings.components},{settings.pairing}"
        if shuffled:
            how += ",shuffled"
        self.name = f"{kind}[{how}]({','.join(view.name for view in views)})"

    def fit(self, training: Training) -> State:
        known = (training.labels >= 0).nonzero()[:, 0]
        data = self._data(training).subset(known)
        if len(data.owners) and (absent := data.classes_without_histology()):
            log.warning(
                "No training histology of: %s.", ", ".join(training.classes[c] for c in absent)
            )
        model = self._model(training)
        if self.kind == "cca" or not len(data.owners):
            model.set_params(pairing=0.0)
        state = {}
        try:
            model.fit_paired(data, training.patients[known])
        except TooLittleError as error:
            model.set_params(n_components=self._fewer(error, training.settings))
            model.fit_paired(data, training.patients[known])
            state["reduced_to"] = torch.tensor(model.n_components_)
        state |= {"mean": model.mean_, "weights": model.weights_, "eigenvalues": model.eigenvalues_}
        if model.histology_mean_ is not None and model.histology_weights_ is not None:
            state["histology_mean"] = model.histology_mean_
            state["histology_weights"] = model.histology_weights_
        return state | {"choice": model.eigenvalues_.new_tensor([model.ridge_, model.pairing_])}

    def _fewer(self, error: TooLittleError, settings: Settings) -> int:
        """The dimensions that take the place of a preset's. Any others are refused."""
        if not error.most:
            raise error
        if self.settings.components != settings.embedding.components:
            remedy = "Use the method mvmme in place of those that name a dimension."
            raise TooLittleError(error.cause, remedy) from None
        if not is_reducible(settings, "embedding.components"):
            raise InputError(f"{error.cause}. Set embedding.components=auto.") from None
        return error.most

    def refitted(self, training: Training, rows: Tensor) -> State | None:
        data, components = self._data(training), self.settings.components
        if "reduced_to" in training.state(self):
            components = int(training.state(self)["reduced_to"])
        choice = Choice(
            None if components == "auto" else components, *training.state(self)["choice"].tolist()
        )
        try:
            (found,) = solve([(self._model(training).pose(data.subset(rows)), choice)])
        except InputError:  # too little is left
            return None
        return found.mosaics._asdict()

    def transform(self, state: State, run: Run) -> Tensor:
        views = torch.cat([run.output(view) for view in self.inputs], 1)
        return Projection(state["mean"], state["weights"])(views).float()

    def _model(self, training: Training) -> "MVMME":
        from pcle_torch.models.estimators.mvmme import CCA, MVMME

        own, settings = self.settings, training.settings
        kind = CCA if self.kind == "cca" else MVMME
        return kind(
            own.components,
            ridge=own.ridge,
            pairing=own.pairing,
            seed=settings.seed,
            cost=settings.classifier.cost,
        )

    def _data(self, training: Training) -> Paired:
        histology, labels = training.output(self.histology), training.labels
        owners = (histology[:, 0].isfinite() & (labels >= 0)).nonzero()[:, 0]
        owners = owners if len(owners) >= LEAST_HISTOLOGY else owners[:0]
        sources = owners.clone()
        if self.shuffled:
            generator = torch.Generator().manual_seed(training.settings.seed)
            for label in labels[owners].unique():
                group = (labels[owners] == label).nonzero()[:, 0]
                cycle = group[torch.randperm(len(group), generator=generator)]
                sources[cycle] = owners[cycle.roll(1)]  # so that no case keeps its own
        views = [training.output(view) for view in self.inputs]
        fine = fine_matrix(training.cohort.cases).to(training.device)
        return Paired(views, labels, fine, histology[sources], owners)


class EmbeddedHistology(Step):
    """Each case's histology in an embedding's space, (n,c); NaN where it has none."""

    def __init__(self, embed: Embed) -> None:
        self.embed, self.name = embed, f"histology({embed.name})"

    def transform(self, state: State, run: Run) -> Tensor:
        fitted = run.state(self.embed)
        if "histology_weights" not in fitted:
            return torch.full_like(run.output(self.embed), math.nan)
        projection = Projection(fitted["histology_mean"], fitted["histology_weights"])
        return projection(run.output(self.embed.histology)).float()
