"""Fitting an atlas on a cohort."""

import logging
from dataclasses import replace

from pcle_torch.atlas.fitted import Fitted
from pcle_torch.atlas.index import Index
from pcle_torch.atlas.plan import Plan, resolve
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.pipeline.corpus.copies import copied_recordings
from pcle_torch.pipeline.corpus.doubts import corpus_warnings
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.intake import steps_under, take_in
from pcle_torch.pipeline.methods import search_method
from pcle_torch.pipeline.radii import with_chosen_radii
from pcle_torch.pipeline.sizes import fewer_dimensions, reduce_words
from pcle_torch.pipeline.stages import learns_embedding, lone_classes
from pcle_torch.pipeline.steps.aggregated import Aggregated
from pcle_torch.pipeline.steps.embedding import HISTOLOGY
from pcle_torch.pipeline.steps.own import resolve_own
from pcle_torch.settings import Settings
from pcle_torch.team.cluster import leads

log = logging.getLogger(__name__)


def admit(cohort: Cohort, settings: Settings) -> tuple[Cohort, Run]:
    """The start of a training, which `pcle check` runs too: all that can refuse a cohort.

    It reads the recordings, describes them, fits the vocabularies and fills in the settings.
    """
    resolve_own(settings, cohort)
    stages = ["embedding"] if learns_embedding(settings, cohort) else []
    early = Plan.of(replace(settings, method=search_method(settings, cohort).name, stages=stages))
    cohort, descriptors = take_in(cohort, settings, early.signatures)
    corpus = descriptors.corpus
    settings.method, settings.stages = resolve(settings, cohort)
    settings.pixel_size_um = corpus.pixel_size_um
    reduced = reduce_words(descriptors, cohort, Plan.of(settings).signatures, [range(len(cohort))])
    for reduction in reduced if leads() else ():
        log.warning("%s", reduction)
    run = Run.fitting(descriptors, cohort, range(len(cohort)))
    assert run.training is not None
    settings.sift = with_chosen_radii(run.training, descriptors).sift
    for step, form in steps_under(Plan.of(settings).described, corpus.form):
        if isinstance(step, Aggregated) and not form.histology:
            run.in_form(form)[0].state(step)
    return cohort, run


def fit_stages(cohort: Cohort, settings: Settings) -> Fitted:
    """Fit the stages on the whole cohort and index its cases, filling in the settings."""
    for warning in (*cohort.warnings, *lone_classes(cohort)) if leads() else ():
        log.warning(warning)
    cohort, run = admit(cohort, settings)
    corpus = run.corpus
    for warning in (*corpus_warnings(corpus), *copied_recordings(corpus)) if leads() else ():
        log.warning(warning)
    plan = Plan.of(settings)
    if plan.histology:
        settings.histology.pixel_size_um = run.in_form(HISTOLOGY)[0].corpus.pixel_size_um
    index = Index.of(run, plan.indexed)
    for step in plan.fitted:
        run.state(step)
    if (
        plan.diagnosis
        and (used := run.state(plan.diagnosis.signature).get("reduced_to"))
        and leads()
    ):
        log.warning("%s", fewer_dimensions(settings, plan.diagnosis.name, int(used)))
    concepts = cohort.concepts if plan.concepts else ()
    atlas = Fitted(settings, cohort.classes, concepts, cohort.simulated, run.states, index, corpus)
    for warning in atlas.undefined_concepts() if leads() else ():
        log.warning(warning)
    if (point := atlas.operating_point) and not point.met and leads():
        log.warning(point.rule())
    return atlas
