"""An evaluation whose tables and report name nobody."""

from copy import copy
from dataclasses import replace
from pathlib import Path

from pcle_torch.atlas.edits.pseudonyms import Key
from pcle_torch.atlas.edits.sharing import impersonal
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.cohort import Case, Cohort
from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.evaluation.splits import Fold
from pcle_torch.pipeline.corpus.gathering import Skipped
from pcle_torch.settings import Settings, portable


def key_in(settings: Settings) -> Key | None:
    return Key(Path(settings.pseudonyms).expanduser()) if settings.pseudonyms else None


def renamed_folds(folds: list[Fold], cohort: Cohort, key: Key) -> list[Fold]:
    """For folds of one patient each. This comes before scoring, as their logs are named alike."""
    named = key.renamed(cohort.cases)
    return [replace(fold, name=named[fold.test[0]].patient) for fold in folds]


def with_pseudonyms(evaluation: Evaluation, key: Key) -> Evaluation:
    """Cases' names change only after scoring, since the folds depend on their order."""
    old, held, corpus = evaluation.cohort.cases, evaluation.gallery.cases, copy(evaluation.corpus)
    named = key.renamed([*old, *held])
    by = set(map(folded, evaluation.settings.protocol.columns))  # other columns may name people

    def kept(case: Case, new: Case) -> dict[str, str]:
        own = {"id": new.id, "patient": new.patient}
        return {k: own.get(folded(k), x) for k, x in case.extra.items() if folded(k) in by}

    cases = tuple(
        replace(x, id=y.id, patient=y.patient, extra=kept(x, y))
        for x, y in zip(old, named, strict=False)
    )
    corpus.cases, corpus.settings = cases, replace(corpus.settings, output=None)
    corpus.skipped = [Skipped("", "", "A recording could not be used.") for _ in corpus.skipped]
    names = {name for case in (*old, *held) for name in (case.id, case.patient)} - {""}
    names |= {"/", "\\", evaluation.cohort.table.name}
    names |= {Path(x.path).name for case in old for x in case.recordings if x.path}
    warnings = [text for text in evaluation.warnings if not any(name in text for name in names)]
    if count := len(evaluation.warnings) - len(warnings):
        warnings.append(f"Warnings that name a file or a patient are only in the log: {count}.")
    settings = replace(impersonal(portable(evaluation.settings)), pseudonyms="used")
    return replace(
        evaluation,
        cohort=replace(evaluation.cohort, cases=cases),
        settings=replace(settings, protocol=evaluation.settings.protocol),
        corpus=corpus,
        gallery=replace(evaluation.gallery, cases=named[len(old) :]),
        warnings=warnings,
    )
