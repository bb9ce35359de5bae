"""A cohort as a LightningDataModule. Importing this module imports Lightning."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.ops.batching import batch_size
from pcle_torch.ops.precision import full_precision
from pcle_torch.pipeline.graph import Run, Training
from pcle_torch.pipeline.intake import take_in
from pcle_torch.pipeline.radii import with_chosen_radii
from pcle_torch.pipeline.stages import require
from pcle_torch.pipeline.steps.aggregated import Aggregated
from pcle_torch.pipeline.steps.learned_distance import judgements
from pcle_torch.pipeline.steps.own import aggregated_for, resolve_own
from pcle_torch.pipeline.views.tiling import describe
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings, own_code
from pcle_torch.team.sharing import by_first
from pcle_torch.training.batches import CaseFeed, DescriptorFeed
from pcle_torch.training.chain import Chain
from pcle_torch.training.crops import CropFeed, crop_side
from pcle_torch.training.data import PairData
from pcle_torch.training.selection import OUTCOMES, Outcome, hold_out, obstacle

log = logging.getLogger(__name__)

HELD_MB = 256
"""The most descriptors, or crops, that are kept in the CPU's memory. A GPU keeps what fits."""


class CohortData(PairData):
    """A cohort's judged pairs in batches, with some of its patients held out for validation.

    It describes the cohort at once, through the cache, and fits the first words on the patients
    that are not held out. `settings` chooses the descriptor, the aggregation and the `metric.*`
    keys. A step of the pipeline passes its `Training` and `words`, and holds patients out itself.
    A view of your own is used if `settings.method` names it.
    """

    @full_precision()
    def __init__(
        self,
        cohort: Cohort | Training,
        settings: Settings | None = None,
        *,
        words: Sequence[Aggregated] = (),
    ) -> None:
        if isinstance(cohort, Training):
            training, judged, held_out = cohort, judgements(cohort), None
            fitted = training
        else:
            settings = deepcopy(settings or Settings())
            settings.check()
            require("CohortData", ["metric"], cohort, settings)
            resolve_own(settings, cohort)
            cohort, store = take_in(cohort, settings, aggregated_for(settings))
            training = Training(Run(store), cohort, range(len(cohort)))
            every = judgements(training)
            if (split := hold_out(every, settings.metric, settings.seed)) is None:
                why = OUTCOMES[obstacle(every) or Outcome.FEW_PATIENTS].partition(": ")[2]
                raise InputError(f"{cohort.table}: {why} Add patients, labels or ratings.")
            judged, held_out = split
            seen = np.isin(every.patients, every.patients[judged.cases])
            run = Run(store)
            fitted = run.training = Training(run, cohort, np.flatnonzero(seen).tolist())
            words = aggregated_for(with_chosen_radii(fitted, store))
        settings, metric = training.settings, training.settings.metric
        steps = settings.trainer.get("max_steps", -1)
        steps = steps if steps > 0 else metric.end_to_end_steps
        self._words, self._states = words, [fitted.state(part) for part in words]
        self._settings, self._frozen, self._network = settings, set[str](), False
        self._sizes = [
            _length(part.module(state, settings), training, part.view)
            for part, state in zip(words, self._states, strict=True)
        ]
        feed: CaseFeed = _descriptor_feed(training, [part.view for part in words])
        metric = replace(metric, steps=steps, rate=metric.end_to_end_rate)
        super().__init__(self._chain, feed, judged, held_out, metric, settings.seed)
        if obstacle(judged) is None:
            self._find_trainable(training)

    def _chain(self) -> Chain:
        parts = zip(self._words, self._states, strict=True)
        chain = Chain(
            [part.module(state, self._settings) for part, state in parts],
            self._sizes,
            self._words[0].distance,
            self._words[0].view.module() if self._network else None,
            self.metric.descriptors,
        )
        for name, parameter in chain.named_parameters():
            if name in self._frozen:
                parameter.requires_grad_(False)
        return chain

    def _find_trainable(self, training: Training) -> None:
        """Freeze those of a user's parameters that no gradient reaches, and say what is trained."""
        view, described = self._words[0].view, self.feed
        if view.name in own_code(self._settings):
            network = view.module().to(training.device)
            if any(parameter.requires_grad for parameter in network.parameters()):
                self._network, self.feed = True, _crop_feed(training, view, network)
        chain = self.model()
        own = {id(each) for each in chain.own_parameters() if each.requires_grad}
        named = {name: each for name, each in chain.named_parameters() if id(each) in own}
        if not named:
            return
        reached, why = by_first(partial(self._reached, chain, named))
        self._frozen = named.keys() - reached
        for title, prefix in ((view.name, "network."), ("aggregation", "views.")):
            if count := sum(named[name].numel() for name in reached if name.startswith(prefix)):
                log.info("%s: %s of its weights are trained end to end.", title, f"{count:,}")
            elif any(name.startswith(prefix) for name in named):
                log.info("%s: its weights stay as they are, since %s.", title, why)
        if not any(name.startswith("network.") for name in reached):
            self._network, self.feed = False, described

    @torch.enable_grad()
    def _reached(self, chain: Chain, named: dict[str, nn.Parameter]) -> tuple[set[str], str]:
        """The parameters that get a gradient, and why the others do not."""
        if not self.metric.module_rate:
            return set(), "metric.module_rate is 0"
        try:
            signatures = chain(self.feed.whole(torch.from_numpy(self.judgements.cases[:2])))
            slopes = torch.autograd.grad(
                signatures.square().sum(0) @ torch.linspace(1, 2, sum(self._sizes)).to(signatures),
                list(named.values()),
                allow_unused=True,
            )
        except (InputError, RuntimeError) as error:
            return set(), f"no gradient can be taken ({' '.join(str(error).split())})"
        reached = {name for name, slope in zip(named, slopes, strict=True) if slope is not None}
        return reached, "no gradient reaches them"


@torch.no_grad()
def _length(module: nn.Module, training: Training, view: View) -> int:
    rows = training.sample(view, 0, training.settings.metric.descriptors).to(training.device)[None]
    valid = rows.new_ones(rows.shape[:2], dtype=torch.bool)
    return len(module.to(training.device)(rows, valid)[0])


def _room(settings: Settings) -> int:
    return min(HELD_MB, settings.memory_mb) * 2**20


def _descriptor_feed(training: Training, views: list[View]) -> DescriptorFeed:
    metric, needed = training.settings.metric, 0
    for view in views:  # a sample may start up to one descriptor late
        sizes = training.sample_sizes(view)
        needed += 4 * training.sample(view, 0, 1).shape[1] * (sum(sizes) + len(sizes))
    on_cpu = min(needed, _room(training.settings))
    return DescriptorFeed(
        lambda view, row: training.sample(views[view], row),
        len(views),
        cases=metric.cases,
        descriptors=metric.descriptors,
        room=batch_size(training.device, 1, on_cpu=on_cpu, most=needed),
        device=training.device,
    )


def _crop_feed(training: Training, view: View, untrained: nn.Module) -> CropFeed:
    def usable(crops: list[Mosaic]) -> list[Mosaic]:
        try:
            found = {chunk.index for chunk in describe(untrained, crops, training.device)}
        except InputError:  # it has described the whole mosaics, so these are too small for it
            return []
        return [crops[index] for index in sorted(found)]

    settings, margin = training.settings, getattr(untrained, "margin", None)
    stride = getattr(untrained, "stride", 1)
    step = getattr(untrained, "step", stride)
    return CropFeed(
        training.mosaics,
        usable,
        side=crop_side(margin or view.radius, step, settings.metric.descriptors),
        least=1 if margin is None else 2 * margin + 1,
        stride=stride,
        cases=settings.metric.cases,
        room=_room(settings),
        seed=settings.seed,
        device=training.device,
    )
