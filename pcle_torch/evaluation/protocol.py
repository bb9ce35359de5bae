"""Cross-validation by patient, with everything fitted again inside each fold."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pcle_torch.cohort.cohort import Cohort, match_label
from pcle_torch.errors import InputError, TooLittleError
from pcle_torch.evaluation.breakdown.recordings import Judge, score_recordings
from pcle_torch.evaluation.breakdown.subgroups import subgroups
from pcle_torch.evaluation.outcome import Evaluation, Gallery
from pcle_torch.evaluation.outside import evaluate_atlas
from pcle_torch.evaluation.papers.preset import SKIPPED, Adjustments
from pcle_torch.evaluation.papers.whole_database import score_whole
from pcle_torch.evaluation.per_case import score_fine, score_histology
from pcle_torch.evaluation.resume import FinishedFolds
from pcle_torch.evaluation.scoring import Scores, score_classifier, score_held_out, score_retrieval
from pcle_torch.evaluation.sharing.pseudonyms import key_in, renamed_folds, with_pseudonyms
from pcle_torch.evaluation.splits import Fold, auc_folds, idle_keys, make_folds, protocol_name
from pcle_torch.evaluation.summary import POOLINGS, Truth
from pcle_torch.evaluation.trust import score_unfamiliar
from pcle_torch.pipeline.catalogue import all_methods
from pcle_torch.pipeline.codes import label_codes, patient_codes
from pcle_torch.pipeline.corpus.copies import refuse_copies
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.doubts import corpus_warnings
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.intake import take_in
from pcle_torch.pipeline.launch import together
from pcle_torch.pipeline.methods import Method, paper_methods, scored_methods
from pcle_torch.pipeline.parts.cutting import stretches
from pcle_torch.pipeline.radii import with_chosen_radii
from pcle_torch.pipeline.sizes import reduce_folds, reduce_words
from pcle_torch.pipeline.stages import chosen_stages, lacking, lone_classes
from pcle_torch.pipeline.steps.own import resolve_own
from pcle_torch.pipeline.steps.strangeness import Strangeness
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.progress import track
from pcle_torch.settings import Settings
from pcle_torch.team.cluster import leads
from pcle_torch.team.sharing import current, spread
from pcle_torch.training.selection import EXPECTED, OUTCOMES

log = logging.getLogger(__name__)


def evaluate(cohort: Cohort, settings: Settings | None = None) -> Evaluation:
    """Cross-validate by patient or, with `settings.atlas`, score that atlas on the cohort.

    The result's `metrics` holds the figures. With `settings.output`, they are also saved there,
    and the folds that an identical evaluation finished there are not fitted again. Only the command
    writes `report.html`.
    """
    evaluation = score(cohort, settings or Settings())
    if settings and settings.output and leads():
        evaluation.save(settings.output)
    return evaluation


def score(cohort: Cohort, settings: Settings) -> Evaluation:
    """`evaluate`, with the saving left to the caller."""
    settings = deepcopy(settings)
    settings.check()
    cohort.require_patients("an evaluation")
    if key := key_in(settings):
        key.rows()  # a wrong file is refused before the long work
    subgroups(cohort, settings.protocol)  # refuses a bad column
    idle = idle_keys(cohort, settings)
    for warning in idle if leads() else ():  # before the long work
        log.warning(warning)
    evaluation = together(evaluate_atlas if settings.atlas else _cross_validate, cohort, settings)
    if not leads():
        return evaluation
    evaluation.warnings += _unmet(evaluation) + _unlearned(evaluation)
    for warning in evaluation.warnings:
        log.warning(warning)
    evaluation.warnings += idle
    return with_pseudonyms(evaluation, key) if key else evaluation


def _unmet(evaluation: Evaluation) -> list[str]:
    counts = {
        f"{method} ({missed} of {len(scores)} folds)"
        for method, scores in evaluation.scores.items()
        if (missed := sum(not own.get("svm_met", True) for own in scores))
    }
    goal = evaluation.settings.classifier.operating_point
    text = f"The operating point {goal} cannot be met on the training patients by"
    return [f"{text} {', '.join(sorted(counts))}. The nearest was used."] if counts else []


def _unlearned(evaluation: Evaluation) -> list[str]:
    """A warning for each method whose folds could not try to learn. Other outcomes are logged."""
    found = []
    for method, scores in evaluation.scores.items():
        for code, count in Counter(int(x["outcome"]) for x in scores if "outcome" in x).items():
            text = f"{method}, in {count} of {len(scores)} folds: {OUTCOMES[code]}"
            if code in EXPECTED:
                log.info(text)
            else:
                found.append(text)
    return found


def _cross_validate(cohort: Cohort, settings: Settings) -> Evaluation:
    resolve_own(settings, cohort)
    methods = scored_methods(settings, cohort)
    _plan(cohort, deepcopy(settings), Adjustments())  # refuses early, before anything is read
    cohort, store = take_in(cohort, settings, [method.signature for method in methods])
    corpus = store.corpus
    refuse_copies(corpus)
    adjusted = Adjustments(skipped={m: x for m, x in paper_methods(settings, cohort).items() if x})
    truth, folds = _plan(cohort, settings, adjusted)
    protocol, further = protocol_name(cohort, settings.protocol), []
    if protocol == "lopo" and (key := key_in(settings)):
        folds = renamed_folds(folds, cohort, key)
    if protocol in ("kfold", "lopo") and (cohort.classes[1:] or cohort.concepts):
        further = auc_folds(folds, truth.patients, truth.labels, settings.seed)
    signatures = [method.signature for method in scored_methods(settings, cohort)]
    trainings = [fold.train.tolist() for fold in folds + further]
    adjusted.reduced += reduce_words(store, cohort, signatures, trainings)
    finished = None
    if settings.output:
        whole = Run.fitting(store, cohort, range(len(cohort))).training
        assert whole is not None
        identity = [whole.identity(), [method.name for method in methods]]
        finished = FinishedFolds(Path(settings.output), identity, folds + further)
    if current() is not None:
        for method in scored_methods(settings, cohort):
            method.signature.prepare(Run(store))
    both = bool(truth.positive) and _has_stretches(corpus)
    work = partial(score_fold, store, cohort, methods, both)
    results = _each_fold(work, folds + further, finished)
    adjusted.note_folds(results, settings)
    names = [method.name for method in methods if method.name not in adjusted.skipped]
    return Evaluation(
        cohort=cohort,
        settings=settings,
        protocol=protocol,
        simulated=cohort.simulated,
        corpus=corpus,
        gallery=Gallery(cohort.cases, corpus.mosaics),
        truth=truth,
        folds=folds,
        warnings=[
            *cohort.warnings,
            *lone_classes(cohort),
            *corpus_warnings(corpus),
            *adjusted.sentences(),
        ],
        scores={name: [result[name] for result in results[: len(folds)]] for name in names},
        about={method.name: method.about for method in methods if method.name in names},
        auc_folds=list(zip(further, results[len(folds) :], strict=True)),
        adjustments=adjusted,
        whole=score_whole(store, cohort, names) if settings.protocol.whole_database else None,
    )


def _has_stretches(corpus: Corpus) -> bool:
    """Whether a video, or a case of several recordings, has more than one. No still is read."""
    return not corpus.needs.features and any(
        len(stretches(corpus, row)) > 1
        for row, pieces in enumerate(corpus.pieces)
        if pieces[1:] or any(piece.track() is not None for piece in pieces)
    )


def _each_fold(
    work: Callable[[Fold], dict[str, Scores]], folds: list[Fold], finished: FinishedFolds | None
) -> list[dict[str, Scores]]:
    def load(own: list[int]) -> Iterator[tuple[int, dict[str, Scores]]]:
        return ((n, scores) for n in own if finished and (scores := finished.load(folds[n])))

    def fit(places: list[int]) -> Iterator[tuple[int, dict[str, Scores]]]:
        for place in track(places, "Folds", len(places)):
            scores = work(fold := folds[left[place]])
            if finished:
                finished.save(fold, scores)
            yield left[place], scores

    results = spread(load, range(len(folds)))
    if results:
        log.info("Resuming: %d of %d folds are finished", len(results), len(folds))
    left = [number for number in range(len(folds)) if number not in results]
    results |= spread(fit, range(len(left)))
    return [results[number] for number in range(len(folds))]


def _plan(cohort: Cohort, settings: Settings, adjusted: Adjustments) -> tuple[Truth, list[Fold]]:
    classify = {"classifier", "embedding"} & set(chosen_stages(settings, cohort))
    positive = settings.data.positive and match_label(settings.data.positive, cohort.classes)
    labels = label_codes(cohort.cases, cohort.classes).numpy()
    truth = Truth(labels, patient_codes(cohort.cases).numpy(), cohort.classes, positive)
    if protocol_name(cohort, settings.protocol) == "kfold":
        adjusted.reduced += reduce_folds(settings, cohort)
    folds = make_folds(cohort, settings.protocol, settings.seed)
    if classify:
        _check_classes(cohort, folds, truth)
    return truth, folds


def _check_classes(cohort: Cohort, folds: list[Fold], truth: Truth) -> None:
    for fold in folds:
        present = set(truth.labels[fold.train].tolist()) - {-1}
        if len(present) < 2:
            gone = ", ".join(repr(c) for i, c in enumerate(truth.classes) if i not in present)
            patients = [set(truth.patients[truth.labels == c]) for c in range(len(truth.classes))]
            left = min(sum(own != {x} for own in patients) for x in set(truth.patients))
            other = "" if left < 2 else ", or use protocol=lopo"
            raise InputError(
                f"{cohort.table}: holding out fold {fold.name} leaves no training case of {gone}, "
                f"so there is only one class to learn. Add such patients{other}."
            )


def score_fold(
    store: DescriptorStore, cohort: Cohort, methods: list[Method], both: bool, fold: Fold
) -> dict[str, Scores]:
    """Fit the methods on one fold and score them, under `both` poolings or the chosen one.

    It depends on no other fold.
    """
    run = Run.fitting(store, cohort, fold.train.tolist(), fold.folder)
    assert run.training is not None
    own = all_methods(with_chosen_radii(run.training, store))
    scores, judges, optional = {}, {}, paper_methods(run.settings, cohort)
    for name in (method.name for method in methods):
        try:
            scores[name] = _score(own[name], run, fold, cohort, both)
        except TooLittleError as error:
            if name not in optional:
                raise
            scores[name] = {SKIPPED: np.array(error.cause)}
        else:
            classifier = own[name].classifier if "svm" in scores[name] else None
            judges[name] = Judge(own[name], run.output(own[name].signature), classifier)
    labels = label_codes(cohort.cases, cohort.classes)
    labels[fold.test] = -1  # so that only training cases vote
    alone = score_recordings(run, fold.test, judges, labels.to(run.device), len(cohort.classes))
    return {name: found | alone.get(name, {}) for name, found in scores.items()}


def _score(method: Method, run: Run, fold: Fold, cohort: Cohort, both: bool) -> Scores:
    stages = chosen_stages(run.settings, cohort)
    signatures = run.output(method.signature)
    labels = label_codes(cohort.cases, cohort.classes).to(run.device)
    scores = score_retrieval(
        signatures[fold.test],
        labels[fold.test],
        signatures[fold.train],
        labels[fold.train],
        distance=method.distance,
        classes=len(cohort.classes),
        k=run.settings.classifier.neighbours,
    )
    scores["neighbours"] = fold.train[scores["neighbours"]]
    patients = patient_codes(cohort.cases).numpy()
    scores |= score_held_out(
        method, run, fold.test, cohort.ratings, patients, concepts="semantics" in stages
    )
    strangeness = Strangeness(method.signature)
    known = run.output(strangeness.appearance)[fold.train]
    scores |= score_unfamiliar(strangeness, run, fold.test, known)
    if method.histology:
        slides, own = run.output(method.histology), [cohort.cases[row] for row in fold.test]
        others, k = [cohort.cases[row] for row in fold.train], run.settings.classifier.neighbours
        scores |= score_histology(
            signatures[fold.test], slides[fold.test], own, slides[fold.train], others, k
        )
    if (
        run.settings.classifier.fine
        and not lacking("fine_labels", cohort, run.settings)
        and cohort.classes[1:]
    ):
        scores |= score_fine(method, run, fold)
    if "classifier" in stages or method.histology:
        steps = {"svm": method.classifier}
        if both:
            steps |= {f"svm_{x}": replace(method, pooling=x).classifier for x in POOLINGS}
        for name, step in steps.items():
            scores |= score_classifier(name, step, run, fold.test)
    return scores
