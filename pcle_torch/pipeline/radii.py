"""`sift.radii=auto`: choosing the radii from the training cases."""

import logging
from dataclasses import replace
from itertools import combinations

import torch

from pcle_torch.errors import InputError
from pcle_torch.models.agreement import agreement
from pcle_torch.models.search import pairwise
from pcle_torch.pipeline.graph import Training
from pcle_torch.pipeline.steps.learned_distance import judgements
from pcle_torch.pipeline.steps.words import aggregated
from pcle_torch.pipeline.views.classical import AUTO_RADII, sift_view
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.view import TooSmallError
from pcle_torch.settings import Settings

log = logging.getLogger(__name__)

GAIN = 0.005
"""What each further radius must add to the agreement, since it also adds to the time."""


def with_chosen_radii(training: Training, store: DescriptorStore) -> Settings:
    """The settings, with the radii whose mean distance agrees best with the training judgements."""
    settings, sift = training.settings, training.settings.sift
    if sift.radii != "auto" or not store.corpus.needs.images:
        return settings
    judge = agreement(judgements(training), settings.seed)
    if judge is None:
        raise InputError(
            "sift.radii=auto needs ratings, or labels of two classes and several patients, to "
            "choose by. Give the radii, as in sift.radii=[30]."
        )
    distances: dict[int, torch.Tensor] = {}
    for radius in AUTO_RADII:
        view = sift_view(radius, sift.step, sift.oriented)
        try:
            store.sample_sizes(view, range(len(store.corpus)))
        except TooSmallError:
            if distances:
                break  # some case is too small for this radius, and so for the larger ones
            raise
        step = aggregated(view, settings.words.count, settings)
        if distances and sum(training.sample_sizes(view)) < 2 * step.count:
            break
        signatures = training.output(step)[judge.rows]
        found = pairwise(signatures, signatures, step.distance).cpu()
        distances[radius] = found.square() if step.distance == "euclidean" else found  # these add
    choices = [
        own for size in range(1, len(distances) + 1) for own in combinations(distances, size)
    ]
    merits = [
        judge(torch.stack([distances[r] for r in own]).mean(0)) - GAIN * len(own) for own in choices
    ]
    radii = list(choices[merits.index(max(merits))])
    log.info("Chose sift.radii=%s", radii)
    return replace(settings, sift=replace(sift, radii=radii))
