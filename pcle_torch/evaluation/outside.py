"""Scoring a trained atlas on an outside cohort. Nothing is fitted."""

import numpy as np

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.examining import examine_cohort, held_copies
from pcle_torch.cohort.cohort import Cohort, match_label
from pcle_torch.errors import InputError, listing
from pcle_torch.evaluation.breakdown.recordings import Judge, score_recordings
from pcle_torch.evaluation.outcome import Evaluation, Gallery
from pcle_torch.evaluation.per_case import score_histology
from pcle_torch.evaluation.scoring import score_classifier, score_held_out, score_retrieval
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.summary import Truth
from pcle_torch.evaluation.trust import score_unfamiliar
from pcle_torch.pipeline.codes import label_codes, patient_codes
from pcle_torch.pipeline.corpus.copies import refuse_copies
from pcle_torch.pipeline.corpus.doubts import corpus_warnings
from pcle_torch.pipeline.graph import Run
from pcle_torch.settings import Settings
from pcle_torch.settings.operating_point import Goal
from pcle_torch.settings.rules import as_list


def evaluate_atlas(cohort: Cohort, settings: Settings) -> Evaluation:
    atlas = Atlas.load(
        settings.atlas or "", settings.device, model=settings.deep.folder, allow=settings.allow
    )
    method = atlas.method
    if as_list(settings.methods or settings.method or "all") not in (["all"], [method.name]):
        raise InputError(
            f"methods: the atlas searches with `{method.name}` and is scored with that alone. "
            "Leave `methods` out, or train an atlas with the other method."
        )
    asked, frozen = (x.classifier.operating_point for x in (settings, atlas.settings))
    if asked is not None and (frozen is None or Goal.read(asked) != Goal.read(frozen)):
        raise InputError(
            "classifier.operating_point is chosen in training and frozen in the atlas, so an "
            "outside cohort cannot choose it. Leave it out, or train the atlas with it."
        )
    if not settings.protocol.different_patients:
        _refuse_shared_patients(atlas, cohort)
        cohort = cohort.beside(atlas.index.cases)
    cohort, run = examine_cohort(atlas, cohort, settings)
    settings = run.settings
    named = settings.data.positive or atlas.settings.data.positive
    labels = label_codes(cohort.cases, atlas.classes)
    truth = Truth(
        labels.numpy(),
        patient_codes(cohort.cases).numpy(),
        atlas.classes,
        named and match_label(named, atlas.classes),
    )
    refuse_copies(run.corpus)
    _refuse_held_files(atlas, run)
    gallery = atlas.index.outputs[method.signature.name]
    theirs = label_codes(atlas.index.cases, atlas.classes).to(run.device)
    scores = score_retrieval(
        run.output(method.signature),
        labels.to(run.device),
        gallery,
        theirs,
        distance=method.distance,
        classes=len(atlas.classes),
        k=settings.classifier.neighbours,
    )
    rows = np.arange(len(cohort))
    scores |= score_held_out(
        method, run, rows, cohort.ratings, truth.patients, concepts=bool(atlas.concepts)
    )
    strangeness = atlas.plan.strangeness
    known = atlas.index.outputs[strangeness.appearance.name]
    scores |= score_unfamiliar(strangeness, run, rows, known)
    if diagnosis := atlas.plan.diagnosis:
        scores |= score_classifier("svm", diagnosis.classifier, run, rows)
        if step := diagnosis.histology:
            own = run.output(diagnosis.signature), run.output(step), cohort.cases
            held = atlas.index.outputs[step.name], atlas.index.cases
            scores |= score_histology(*own, *held, settings.classifier.neighbours)
    judges = {method.name: Judge(method, gallery, diagnosis.classifier if diagnosis else None)}
    scores |= score_recordings(run, rows, judges, theirs, len(atlas.classes))[method.name]
    return Evaluation(
        cohort=cohort,
        settings=settings,
        protocol="outside",
        simulated=cohort.simulated or atlas.simulated,
        corpus=run.corpus,
        gallery=Gallery(atlas.index.cases, atlas.index.mosaics),
        truth=truth,
        folds=[Fold(0, "outside", np.arange(0), rows)],
        scores={method.name: [scores]},
        about={method.name: method.about},
        warnings=[*cohort.warnings, *corpus_warnings(run.corpus)],
    )


def _refuse_shared_patients(atlas: Atlas, cohort: Cohort) -> None:
    held = {case.patient.casefold() for case in atlas.index.cases}
    if "" in held:
        raise InputError(
            f"The atlas has cases of unknown patients, who may be those of {cohort.table}. "
            "If you know that they are other people, set protocol.different_patients=true."
        )
    if shared := sorted({c.patient for c in cohort.cases if c.patient.casefold() in held}):
        raise InputError(
            f"{cohort.table}: the atlas already holds the patients {listing(shared, ', ', 5)}. "
            "Leave them out or, if these ids name other people, "
            "set protocol.different_patients=true."
        )


def _refuse_held_files(atlas: Atlas, run: Run) -> None:
    corpus = run.corpus
    held = {digest for holding in atlas.index.holdings for digest in holding.digests}
    own = (each for row in range(len(corpus)) for each in corpus.digests(row))
    files = [str(path) for digest, path in own if digest in held]
    if files := files or [corpus.name(row) for row in held_copies(atlas, run)]:
        raise InputError(
            f"The atlas already holds these files, so they cannot test it. Leave them out:\n"
            f"{listing(files)}"
        )
