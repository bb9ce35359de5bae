"""What an atlas says about the cases of a run."""

from dataclasses import replace

import torch
from torch import Tensor

from pcle_torch.atlas.findings import (
    UNCALIBRATED,
    findings_in,
    is_calibrated,
    sentence,
    usual_class,
)
from pcle_torch.atlas.fitted import Fitted
from pcle_torch.atlas.results import (
    EMPTY_CLASS,
    NO_PATIENTS,
    RARE_CLASS,
    SIMULATED,
    UNCHECKED,
    UNFAMILIAR,
    Neighbour,
    Place,
    QueryResult,
    Segment,
    contradiction,
    holding,
)
from pcle_torch.cohort.cohort import Case
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import USUAL_RATE
from pcle_torch.models.classifier import neighbour_vote
from pcle_torch.models.search import Distance, nearest
from pcle_torch.models.tuning import cross_modal_distance
from pcle_torch.pipeline.codes import label_codes
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.doubts import case_warnings, frames_left_out
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.parts.part import Part


def answer(
    atlas: Fitted,
    run: Run,
    top: int = 5,
    without: Case | None = None,
    *,
    segments: bool = True,
    parts: bool = False,
    labelled: bool = False,
) -> list[QueryResult]:
    """A result for each case of a run. The case `without`, and its patient's, are no neighbours.

    `parts` says that the cases are themselves parts of a recording, such as the tissue in view.
    With `labelled`, only cases with a label are neighbours, which changes no class.
    """
    check_search(atlas, top, labelled)
    cases = atlas.index.cases
    wanted = [case.is_apart_from(without) and bool(case.label or not labelled) for case in cases]
    others = torch.tensor(wanted).to(run.device)
    held = _holders(atlas, run)
    wholes = _verdicts(atlas, run, top, others, held, parts)
    histology = _nearest_histology(atlas, run, top, others)
    cut: list[list[Segment]] = [[] for _ in wholes]
    if segments and wholes:
        of_parts, stretches = run.stretches(atlas.plan.described)
        own = [held[part.row] for part in stretches]
        verdicts = wholes if of_parts is run else _verdicts(atlas, of_parts, top, others, own, True)
        for part, verdict in zip(stretches, verdicts, strict=True):
            cut[part.row].append(_segment(part, wholes[part.row] if part.whole else verdict))
    results = []
    for row, whole in enumerate(wholes):
        sources = run.corpus.sources[row]
        result = replace(
            whole,
            histology=histology[row],
            segments=cut[row],
            findings=findings_in(atlas, cut[row], whole.label),
            scale=sources[0].scale(run.corpus.pixel_size_um) if sources else None,
        )
        again = [case for case in held[row] if case.is_apart_from(without)]
        warnings = _warnings(atlas, run.corpus, row, result, again)
        results.append(replace(result, warnings=warnings))
    return results


def check_search(atlas: Fitted, top: int, labelled: bool) -> None:
    if top < 1:
        raise InputError(f"top is {top}; ask for at least one neighbour.")
    if labelled and not any(case.label for case in atlas.index.cases):
        raise InputError("The atlas has no labelled case. Search without `labelled`.")


def _verdicts(
    atlas: Fitted, run: Run, top: int, others: Tensor, held: list[list[Case]], parts: bool
) -> list[QueryResult]:
    """What each row of a run gets as one piece of tissue, be it a case or a part of one."""
    method = atlas.method
    gallery, queries = atlas.index.outputs[method.signature.name], run.output(method.signature)
    similar = _named(atlas, *_nearest_among(queries, gallery, others, top, method.distance))
    classifier, probabilities = diagnose(atlas, run, others)
    shares = [dict(zip(atlas.classes, row, strict=False)) for row in probabilities.tolist()]
    stakes, point = atlas.weighed(probabilities).tolist(), atlas.operating_point
    concepts = run.output(method.concepts).cpu() if atlas.concepts else None
    step = atlas.plan.strangeness
    known = atlas.index.outputs[step.appearance.name]
    flags = step.flags(run, run.output(step.appearance), known, parts=parts)
    unfamiliar = [False] * len(run.corpus) if flags is None else flags.tolist()
    return [
        QueryResult(
            path=case.id,
            method=method.name,
            neighbours=similar[i],
            label=atlas.classes[stakes[i].index(max(stakes[i]))] if shares[i] else None,
            classifier=classifier,
            probabilities=shares[i],
            concepts={} if concepts is None else atlas.strengths(concepts[i]),
            warnings=[],
            threshold=point.threshold if point else None,
            unfamiliar=unfamiliar[i] and not held[i],
            unfamiliar_checked=flags is not None,
            held_as=[holder.id for holder in held[i]],
        )
        for i, case in enumerate(run.corpus.cases)
    ]


def _segment(part: Part, verdict: QueryResult) -> Segment:
    return Segment(
        start=round(part.start, 3),
        end=round(part.end, 3),
        probabilities=verdict.probabilities,
        concepts=verdict.concepts,
        unfamiliar=verdict.unfamiliar,
        label=verdict.label,
        neighbours=verdict.neighbours,
        places=[Place(patch.mosaic, patch.box) for patch in part.core],
        area=sum(patch.area for patch in part.core),
        recording=part.recording,
        judged_area=part.area,
    )


def _warnings(
    atlas: Fitted, corpus: Corpus, row: int, whole: QueryResult, held: list[Case]
) -> list[str]:
    findings = whole.findings
    found = [sentence(finding, whole.label) for finding in findings]
    if findings and not all(source.summary.timed for source in corpus.sources[row]):
        found.append(f"The file states no frame rate, so times assume {USUAL_RATE:g} a second.")
    usual = usual_class(atlas, whole.segments, whole.label)
    compared_with = {usual if x.label == whole.label else whole.label for x in findings}
    if not all(is_calibrated(atlas, label) for label in compared_with):
        found.append(UNCALIBRATED)
    labels = {whole.label, *(case.label for case in atlas.index.cases)}
    found += [EMPTY_CLASS.format(label=name) for name in atlas.classes if name not in labels]
    found += _weighing(atlas, whole)
    if whole.unfamiliar:
        found.append(UNFAMILIAR)
    found += holding(held) + contradiction(whole)
    if atlas.simulated:
        found.append(SIMULATED)
    found += atlas.undefined_concepts()
    found += case_warnings(corpus, row) + frames_left_out(corpus, [row])
    if whole.unfamiliar_checked:
        return found
    return [*found, UNCHECKED if all(case.patient for case in atlas.index.cases) else NO_PATIENTS]


def _weighing(atlas: Fitted, whole: QueryResult) -> list[str]:
    """Why the class is not the most probable one, or that the operating point falls short."""
    shares, point = whole.probabilities, atlas.operating_point
    outweighed = whole.label is not None and shares[whole.label] < max(shares.values())
    if point is None:
        return [RARE_CLASS.format(label=whole.label)] if outweighed else []
    return [point.rule()] if outweighed or not point.met else []


def _holders(atlas: Fitted, run: Run) -> list[list[Case]]:
    """For each case of a run, the atlas's cases that have one of its files, by content."""
    found = []
    for row in range(len(run.corpus)):
        own = {digest for digest, _ in run.corpus.digests(row)}
        cases = zip(atlas.index.cases, atlas.index.holdings, strict=True)
        found.append([case for case, held in cases if not own.isdisjoint(held.digests)])
    return found


def _nearest_among(
    queries: Tensor, gallery: Tensor, allowed: Tensor, top: int, distance: Distance
) -> tuple[Tensor, Tensor]:
    """`nearest` among the rows that `allowed` (m,) marks."""
    if allowed.all():
        return nearest(queries, gallery, top, distance)
    rows = allowed.nonzero()[:, 0]
    if not len(rows):
        return queries[:, :0], rows.expand(len(queries), 0)
    distances, found = nearest(queries, gallery[rows], top, distance)
    return distances, rows[found]


def _named(atlas: Fitted, distances: Tensor, rows: Tensor) -> list[list[Neighbour]]:
    cases = atlas.index.cases
    return [
        [
            Neighbour(cases[row].id, cases[row].patient, cases[row].label, distance)
            for row, distance in zip(own, gaps, strict=True)
            if row >= 0
        ]
        for own, gaps in zip(rows.tolist(), distances.tolist(), strict=True)
    ]


def _nearest_histology(atlas: Fitted, run: Run, top: int, others: Tensor) -> list[list[Neighbour]]:
    plan = atlas.plan
    if plan.diagnosis is None or plan.histology is None:
        return [[] for _ in run.corpus.cases]
    gallery = atlas.index.outputs[plan.histology.name]
    known, queries = others & gallery[:, 0].isfinite(), run.output(plan.diagnosis.signature)
    distance = cross_modal_distance(queries)
    return _named(atlas, *_nearest_among(queries, gallery, known, top, distance))


def diagnose(atlas: Fitted, run: Run, others: Tensor) -> tuple[str | None, Tensor]:
    """The classifier's name, and its probabilities (n,C)."""
    if not atlas.classes:
        return None, torch.empty(len(run.corpus), 0)
    if method := atlas.plan.diagnosis:
        return method.name if method.histology else "svm", run.output(method.classifier)
    method, voters = atlas.method, atlas.settings.classifier.neighbours
    labels = label_codes(atlas.index.cases, atlas.classes).to(run.device)
    gallery, queries = atlas.index.outputs[method.signature.name], run.output(method.signature)
    known = others & (labels >= 0)
    if not known.any():
        return None, torch.empty(len(run.corpus), 0)
    distances, rows = _nearest_among(queries, gallery, known, voters, method.distance)
    return "neighbour_vote", neighbour_vote(distances, labels[rows], len(atlas.classes))
