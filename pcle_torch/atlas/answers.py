"""What an atlas says about the cases of a run."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pcle_torch.atlas.graph import Run, label_codes
from pcle_torch.atlas.results import SIMULATED, UNFAMILIAR, Neighbour, QueryResult
from pcle_torch.errors import InputError
from pcle_torch.models.classifier import neighbour_vote
from pcle_torch.models.search import nearest
from pcle_torch.models.tuning import cross_modal_distance

if TYPE_CHECKING:
    from pcle_torch.atlas.atlas import Atlas


def answer(atlas: "Atlas", run: Run, top: int) -> list[QueryResult]:
    if top < 1:
        raise InputError(f"top is {top}; ask for at least one neighbour.")
    method, corpus = atlas.method, run.corpus
    gallery = atlas.index.outputs[method.signature.name]
    similar = _named(atlas, *nearest(run.output(method.signature), gallery, top, method.distance))
    histology = _nearest_histology(atlas, run, top)
    classifier, probabilities = _diagnose(atlas, run)
    general = [SIMULATED] * atlas.simulated + atlas.undefined_concepts()
    unfamiliar = _unfamiliar(atlas, run)
    return [
        QueryResult(
            path=case.id,
            method=method.name,
            neighbours=similar[i],
            label=atlas.classes[int(probabilities[i].argmax())] if classifier else None,
            classifier=classifier,
            probabilities=dict(zip(atlas.classes, probabilities[i].tolist(), strict=True)),
            concepts=atlas.strengths(run.output(method.concepts)[i]) if atlas.concepts else {},
            warnings=[UNFAMILIAR] * unfamiliar[i]
            + general
            + corpus.case_warnings(i)
            + corpus.frames_left_out([i]),
            histology=histology[i],
            unfamiliar=unfamiliar[i],
        )
        for i, case in enumerate(corpus.cases)
    ]


def _unfamiliar(atlas: "Atlas", run: Run) -> list[bool]:
    step = atlas.plan.strangeness
    flags = step.flags(run, run.output(step.appearance), atlas.index.outputs[step.appearance.name])
    if flags is None or not flags.any():
        return [False] * len(run.corpus)
    held = {digest for holding in atlas.index.holdings for digest in holding.digests}
    return [
        flag and not all(digest in held for digest, _ in run.corpus.digests(row))
        for row, flag in enumerate(flags.tolist())
    ]


def _named(atlas: "Atlas", distances: Tensor, rows: Tensor) -> list[list[Neighbour]]:
    cases = atlas.index.cases
    return [
        [
            Neighbour(cases[row].id, cases[row].patient, cases[row].label, distance)
            for row, distance in zip(own, gaps, strict=True)
            if row >= 0
        ]
        for own, gaps in zip(rows.tolist(), distances.tolist(), strict=True)
    ]


def _nearest_histology(atlas: "Atlas", run: Run, top: int) -> list[list[Neighbour]]:
    plan = atlas.plan
    if plan.diagnosis is None or plan.histology is None:
        return [[] for _ in run.corpus.cases]
    gallery = atlas.index.outputs[plan.histology.name]
    known = gallery[:, 0].isfinite().nonzero()[:, 0]
    queries = run.output(plan.diagnosis.signature)
    distances, rows = nearest(queries, gallery[known], top, cross_modal_distance(queries))
    return _named(atlas, distances, known[rows])


def _diagnose(atlas: "Atlas", run: Run) -> tuple[str | None, Tensor]:
    """The classifier's name, and its probabilities (n,C)."""
    if not atlas.classes:
        return None, torch.empty(len(run.corpus), 0)
    if method := atlas.plan.diagnosis:
        return method.name if method.histology else "svm", run.output(method.classifier)
    method, voters = atlas.method, atlas.settings.classifier.neighbours
    labels = label_codes(atlas.index.cases, atlas.classes).to(run.device)
    gallery = atlas.index.outputs[method.signature.name][labels >= 0]
    distances, rows = nearest(run.output(method.signature), gallery, voters, method.distance)
    votes = neighbour_vote(distances, labels[labels >= 0][rows], len(atlas.classes))
    return "neighbour_vote", votes
