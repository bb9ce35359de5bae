"""Fitting again, from what an atlas holds, the parts that keep rows of single cases."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.edits.outcome import Edit, learned_from_labels
from pcle_torch.atlas.examining import examine_indexed
from pcle_torch.cohort.cohort import Cohort, Ratings
from pcle_torch.models.classifier import STATE
from pcle_torch.models.novelty import Novelty
from pcle_torch.models.semantics import concept_svms_on
from pcle_torch.pipeline.codes import patient_codes
from pcle_torch.pipeline.graph import Training
from pcle_torch.pipeline.steps.classifier import MaxPooled
from pcle_torch.pipeline.steps.concepts import ConceptSVMs


def trained_count(atlas: Atlas) -> int:
    """How many cases it was trained on. They come first in the index, in every format."""
    return int(atlas.states[atlas.plan.strangeness.name]["cases"])


def without(atlas: Atlas, gone: Sequence[int], edit: Edit) -> Atlas:
    """The atlas with no row of these cases, in its index or in what was fitted."""
    count, rows = trained_count(atlas), sorted(set(range(len(atlas))) - set(gone))
    atlas = replace(atlas, index=atlas.index.subset(rows), states=dict(atlas.states))
    if min(gone) >= count:
        return atlas
    trained = [row for row in rows if row < count]
    if isinstance(step := atlas.method.detector, ConceptSVMs):
        state = atlas.states[step.name]
        atlas.states[step.name] = concept_svms_on(state, trained, step.kernel)
    _refit_novelty(atlas, len(trained) or len(rows), edit)
    return with_new_svm(atlas, edit)


def _refit_novelty(atlas: Atlas, count: int, edit: Edit) -> None:
    """Its mean and axes would give a removed row away, since the other rows are known."""
    step = atlas.plan.strangeness
    old, rows = atlas.states[step.name], atlas.index.outputs[step.appearance.name][:count]
    patients = patient_codes(atlas.index.cases[:count]).to(rows.device)
    new = Novelty(atlas.settings.seed).fit(rows, patients).state()
    if old["limit"].isfinite():  # the limit for stretches keeps its proportion
        new["part_limit"] = new["limit"] * old.get("part_limit", old["limit"]) / old["limit"]
        if not new["limit"].isfinite():
            edit.warnings.append("Too few patients are left to tell when a query is unfamiliar.")
    atlas.states[step.name] = new | {"cases": old["cases"].new_tensor(count)}
    edit.refitted.append("the check for unfamiliar tissue")


def svm_obstacle(atlas: Atlas) -> str | None:
    """Why its SVM cannot be fitted again from what it holds."""
    assert atlas.plan.diagnosis is not None
    count, step = trained_count(atlas), atlas.plan.diagnosis.classifier
    if len({case.label for case in atlas.index.cases[:count]} - {None}) < 2:
        return "its training cases would have fewer than two classes"
    indexed = step.features.name in atlas.index.outputs
    if not atlas.searches_mosaics:
        return None if indexed else "it does not hold the features that the SVM was fitted on"
    pictured = all(holding.mosaics for holding in atlas.index.holdings[:count])
    if not pictured and (isinstance(step, MaxPooled) or not indexed):
        return "it does not hold the images that the SVM was fitted on"
    return None


def with_new_svm(atlas: Atlas, edit: Edit) -> Atlas:
    """The SVM fitted on the training cases as they now are or, failing that, no SVM at all.

    The operating point stays frozen. So does the calibration where the SVM's features were learned
    from these labels, since no patient can then be held out.
    """
    if atlas.plan.diagnosis is None:
        return atlas
    if why := svm_obstacle(atlas):
        edit.warnings.append(
            f"The SVM was deleted, because {why}. Until the next training the nearest cases vote, "
            "with no operating point and no max pooling."
        )
        return _without_svm(atlas)
    step, rows = atlas.plan.diagnosis.classifier, range(trained_count(atlas))
    run = examine_indexed(atlas, rows)
    cohort = Cohort(run.corpus.cases, Ratings(), atlas.concepts, Path())
    training = Training(run, cohort, rows, classes=atlas.classes, relearns=False)
    unpointed = replace(run.settings.classifier, operating_point=None)
    training.settings = replace(run.settings, classifier=unpointed)
    with torch.no_grad():
        new = step.fit(training)
    names = {*STATE, *step.CALIBRATION, "stakes", "coarse"}
    if learned_from_labels(atlas):
        names -= set(step.CALIBRATION)
        edit.stale.append("the SVM's calibration")
    old = atlas.states[step.name]
    if "threshold" in old:
        edit.stale.append("the operating point")
    state = old | {name: value for name, value in new.items() if name in names}
    edit.refitted.append("the SVM")
    if empty := sorted(set(atlas.classes) - set(cohort.classes)):
        edit.warnings.append(f"No training case is {' or '.join(empty)}, so no query is called so.")
    return replace(atlas, states=atlas.states | {step.name: state})


def _without_svm(atlas: Atlas) -> Atlas:
    plan, settings = atlas.plan, deepcopy(atlas.settings)
    assert plan.diagnosis is not None
    gone = {step.name for step in (plan.diagnosis.classifier, plan.straying) if step}
    settings.stages = [x for x in settings.stages if x not in ("classifier", "embedding")]
    usual = type(settings.classifier)
    settings.classifier = usual(neighbours=settings.classifier.neighbours)
    states = {name: state for name, state in atlas.states.items() if name not in gone}
    atlas = replace(atlas, settings=settings, states=states)
    outputs = {step.name: atlas.index.outputs[step.name] for step in atlas.plan.indexed}
    return replace(atlas, index=replace(atlas.index, outputs=outputs))
