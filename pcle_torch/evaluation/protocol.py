"""Cross-validation by patient, with everything fitted again inside each fold."""

import logging
from copy import deepcopy

from pcle_torch.atlas.graph import Run, label_codes, patient_codes
from pcle_torch.atlas.intake import take_in
from pcle_torch.atlas.methods import Method, chosen_stages, scored_methods
from pcle_torch.data.cohort import Cohort, match_label
from pcle_torch.errors import InputError
from pcle_torch.evaluation.outcome import Evaluation, Gallery
from pcle_torch.evaluation.outside import evaluate_atlas
from pcle_torch.evaluation.scoring import Scores, score_retrieval
from pcle_torch.evaluation.splits import Fold, make_folds, protocol_name
from pcle_torch.evaluation.summary import Truth
from pcle_torch.progress import track
from pcle_torch.settings import Settings

log = logging.getLogger(__name__)


def evaluate(cohort: Cohort, settings: Settings | None = None) -> Evaluation:
    """Cross-validate by patient or, with `settings.atlas`, score that atlas on the cohort.

    The result's `metrics` holds the figures. With `settings.output`, they are also saved there.
    """
    settings = deepcopy(settings or Settings())
    settings.check()
    evaluation = (evaluate_atlas if settings.atlas else _cross_validate)(cohort, settings)
    for warning in evaluation.warnings:
        log.warning(warning)
    if settings.output:
        evaluation.save(settings.output)
    return evaluation


def _cross_validate(cohort: Cohort, settings: Settings) -> Evaluation:
    methods = scored_methods(settings, cohort)
    _plan(cohort, settings)  # refuses what it can before the recordings are read
    cohort, store = take_in(cohort, settings, [method.signature for method in methods])
    corpus = store.corpus
    truth, folds, classify = _plan(cohort, settings)
    scores: dict[str, list[Scores]] = {method.name: [] for method in methods}
    for fold in track(folds, "Folds", len(folds)):
        run = Run.fitting(store, cohort, fold.train.tolist())
        for method in methods:
            scores[method.name].append(_score(method, run, fold, cohort, classify))
    return Evaluation(
        cohort=cohort,
        settings=settings,
        protocol=protocol_name(cohort, settings.protocol),
        simulated=cohort.simulated,
        corpus=corpus,
        gallery=Gallery(cohort.cases, corpus.mosaics),
        truth=truth,
        folds=folds,
        scores=scores,
        warnings=[*cohort.warnings, *corpus.warnings()],
    )


def _plan(cohort: Cohort, settings: Settings) -> tuple[Truth, list[Fold], bool]:
    """The cases' truth, the folds, and whether an SVM is fitted."""
    classify = "classifier" in chosen_stages(settings, cohort)
    positive = settings.data.positive and match_label(settings.data.positive, cohort.classes)
    labels = label_codes(cohort.cases, cohort.classes).numpy()
    truth = Truth(labels, patient_codes(cohort.cases).numpy(), cohort.classes, positive)
    folds = make_folds(cohort, settings.protocol, settings.seed)
    if classify:
        _check_classes(cohort, folds, truth)
    return truth, folds, classify


def _check_classes(cohort: Cohort, folds: list[Fold], truth: Truth) -> None:
    for fold in folds:
        present = set(truth.labels[fold.train].tolist()) - {-1}
        if len(present) < 2:
            gone = ", ".join(repr(c) for i, c in enumerate(truth.classes) if i not in present)
            raise InputError(
                f"{cohort.table}: holding out fold {fold.name} leaves no training case of {gone}, "
                "so there is only one class to learn. Add such patients, or use other folds."
            )


def _score(method: Method, run: Run, fold: Fold, cohort: Cohort, classify: bool) -> Scores:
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
    if classify:
        scores["svm"] = run.output(method.classifier)[fold.test].double().cpu().numpy()
    return scores
