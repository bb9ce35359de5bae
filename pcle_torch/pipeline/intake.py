"""Taking a cohort in: reading it, leaving out what cannot be used, and accounting for both."""

from collections.abc import Iterable, Iterator
from typing import Any

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.cohort.features import feature_names
from pcle_torch.errors import InputError, listing
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.gathering import Skipped
from pcle_torch.pipeline.graph import Step
from pcle_torch.pipeline.steps.own import needs_of
from pcle_torch.pipeline.views.deep_views import DEEP_VIEWS, resolve_deep
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.view import TooSmallError
from pcle_torch.settings import Settings
from pcle_torch.settings.choices import chosen

CAUSES = ("blank", "saturated", "smeared")
ACCOUNT_HEADER = ["id", "path", "distinct_frames", *CAUSES, "mosaics", "skipped"]


def take_in(
    cohort: Cohort, settings: Settings, steps: Iterable[Step], *, fixed: bool = False
) -> tuple[Cohort, DescriptorStore]:
    """The usable part of a cohort (all of it, unless `data.skip_bad`), and its descriptors.

    This fills in the deep view's settings, so build the steps again afterwards.
    """
    steps = list(steps)
    if (settings.trainer or settings.logger) and not fixed:
        from pcle_torch.training.rehearsal import check_trainer

        check_trainer(settings, resolve_device(settings.device))
    needs = needs_of(steps)
    if absent := [name for name in needs.features if name not in feature_names(cohort.cases)]:
        raise InputError(
            f"{cohort.table}: the atlas needs the column features:{absent[0]}. Add it."
        )
    corpus = Corpus(cohort.cases, settings, fixed=fixed, needs=needs)
    views = list(dict.fromkeys(view for step in steps for view in step.views()))
    deep = [view for view in views if view.name in DEEP_VIEWS]
    # Steps on key frames or regions of interest name no view.
    if (deep or chosen("descriptor", settings.descriptor) == "dinov2") and any(corpus.sources):
        resolve_deep(settings.deep, corpus)
    if not settings.data.skip_bad:
        return cohort, DescriptorStore(corpus, hold=not fixed)
    rows = [row for row in range(len(corpus)) if corpus.usable(row)]
    trial = DescriptorStore(corpus, hold=False)
    for view in (view for view in views if view not in deep):
        try:
            trial.sample_sizes(view, rows)
        except TooSmallError as error:
            corpus.skipped += [
                Skipped(corpus.cases[r].id, corpus.name(r), x) for r, x in error.rows
            ]
            rows = sorted(set(rows) - {row for row, _ in error.rows})
    if not rows:
        reasons = listing([each.reason for each in corpus.skipped])
        raise InputError(f"{cohort.table}: none of its recordings can be used.\n{reasons}")
    return cohort.subset(rows), DescriptorStore(corpus.subset(rows), hold=not fixed)


def account(corpus: Corpus) -> Iterator[list[Any]]:
    """A row of `ACCOUNT_HEADER` for each recording, used or skipped."""
    for case, sources in zip(corpus.cases, corpus.sources, strict=True):
        for source in sources:
            summary = source.summary
            counts = [summary.left_out.get(cause, 0) for cause in CAUSES]
            yield [case.id, str(source.path), summary.frames, *counts, len(summary.shapes), None]
    for case, features in zip(corpus.cases, corpus.features, strict=True):
        for file in (file for files in features.values() for file in files):
            yield [case.id, str(file.path), *[None] * (len(CAUSES) + 3)]
    for each in corpus.skipped:
        yield [each.id, each.path, *[None] * (len(CAUSES) + 2), each.reason]
