"""Taking a cohort in: reading it, leaving out what cannot be used, and accounting for both."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.cohort.features import feature_names
from pcle_torch.errors import InputError, listing
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.corpus.corpus import Corpus, Form
from pcle_torch.pipeline.corpus.gathering import Skipped
from pcle_torch.pipeline.graph import Step
from pcle_torch.pipeline.steps.embedding import HISTOLOGY, Embed, HistologyWords
from pcle_torch.pipeline.steps.own import needs_of
from pcle_torch.pipeline.steps.words import Within
from pcle_torch.pipeline.views.deep_views import DEEP_VIEWS, resolve_deep
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.view import TooSmallError, View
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
    inner = [each for step in steps for each in steps_under(step, corpus.form)]
    views = list(dict.fromkeys((view, form) for step, form in inner for view in step.views()))
    deep = any(view.name in DEEP_VIEWS for view, _ in views)
    if (deep or chosen("descriptor", settings.descriptor) == "dinov2") and any(corpus.sources):
        resolve_deep(settings.deep, corpus)
    if settings.data.skip_bad:
        corpus = _usable(corpus, [x for x in views if x[0].name not in DEEP_VIEWS])
        if not corpus.cases:
            reasons = listing([each.reason for each in corpus.skipped])
            raise InputError(f"{cohort.table}: none of its recordings can be used.\n{reasons}")
        kept = {case.id for case in corpus.cases}
        cohort = cohort.subset(row for row, case in enumerate(cohort.cases) if case.id in kept)
        classes, cohort = cohort.classes, replace(cohort, cases=corpus.cases)
        if len(cohort.classes) < 2 <= len(classes) and not fixed and settings.stages is None:
            reasons = listing([each.reason for each in corpus.skipped])
            raise InputError(f"{cohort.table}: without these, only one class is left.\n{reasons}")
    return cohort, DescriptorStore(corpus, hold=not fixed)


def steps_under(step: Step, form: Form) -> Iterator[tuple[Step, Form]]:
    """A step and all that it is made from, each with the form of the pictures that it sees."""
    yield step, form
    for each in step.inputs:
        yield from steps_under(each, form)
    if isinstance(step, Within):
        yield from steps_under(step.step, step.form.upon(form))
    elif isinstance(step, Embed):
        yield from steps_under(step.histology, form)
    elif isinstance(step, HistologyWords):
        yield from steps_under(step.words, HISTOLOGY)


def _usable(corpus: Corpus, views: list[tuple[View, Form]]) -> Corpus:
    """Without the cases that a view cannot describe. Bad histology costs a case only itself."""
    corpus = corpus.subset([row for row in range(len(corpus)) if corpus.usable(row)])
    for view, form in sorted(views, key=lambda each: each[1].histology):
        pictures, rows = corpus.in_form(form)
        good = set(range(len(rows)))
        try:
            DescriptorStore(pictures, hold=False).sample_sizes(view, sorted(good))
        except TooSmallError as error:
            good -= {row for row, _ in error.rows}
            for row, why in error.rows:
                corpus.skipped.append(Skipped(pictures.cases[row].id, pictures.name(row), why))
        if form.histology:
            slides = {rows[row]: tuple(x.path for x in pictures.sources[row]) for row in good}
            cases = enumerate(corpus.cases)
            corpus.cases = tuple(
                replace(case, histology=slides.get(row, ())) for row, case in cases
            )
        else:
            corpus = corpus.subset(sorted(good))
    return corpus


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
