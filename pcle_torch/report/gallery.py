"""Held-out queries beside their neighbours, and why their concepts score as they do."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, zip_longest

import numpy as np

from pcle_torch.atlas.explain import Explainer
from pcle_torch.cohort.cohort import Case
from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.methods import method_named
from pcle_torch.pipeline.radii import with_chosen_radii
from pcle_torch.report.pages import Card
from pcle_torch.report.pictures import largest, thumbnail
from pcle_torch.report.scale_bar import scale_bar
from pcle_torch.report.stars import Ray, star
from pcle_torch.report.why import Word, heat_pictures, telling_words, word_pictures

QUERIES = 8
EXPLAINED = 2
# The paper's final system retrieves with a learned distance, and shows the semantic star plot.
RETRIEVERS = ("fused", "dense_sift_end_to_end", "dense_sift_weights")


@dataclass(frozen=True)
class Example:
    query: Card
    neighbours: list[Card]
    vote: str | None


def held_out_card(evaluation: Evaluation, row: int) -> Card:
    """Its scale bar is for the square that the picture is fitted into."""
    case, corpus = evaluation.cohort.cases[row], evaluation.corpus
    if (mosaic := largest(corpus.mosaics(row))) is None:
        return Card(case.id, None, case.patient, case.label)
    known = all(source.pixel_size_um for source in corpus.sources[row])
    bar = scale_bar(max(mosaic.mask.shape), corpus.pixel_size_um, 0.35) if known else None
    return Card(case.id, thumbnail([mosaic]), case.patient, case.label, rulers=[bar] if bar else [])


def preferred(evaluation: Evaluation, names: tuple[str, ...]) -> str:
    return next(name for name in (*names, *evaluation.scores) if name in evaluation.scores)


def examples(evaluation: Evaluation, method: str) -> list[Example]:
    """A seeded draw from the first repeat, in turn from each class, voted right and wrong."""
    cases, gallery, classes = evaluation.cohort.cases, evaluation.gallery, evaluation.truth.classes
    kinds = defaultdict(list)
    for fold, scores in zip(evaluation.folds, evaluation.scores[method], strict=True):
        for i, row in enumerate(fold.test if fold.repeat == 0 else ()):
            vote = classes[scores["knn"][i].argmax()] if "knn" in scores else None
            kinds[vote != cases[row].label, cases[row].label or ""].append((row, scores, i, vote))
    generator = np.random.default_rng(evaluation.settings.seed)
    shuffled = [
        [kind[j] for j in generator.permutation(len(kind))] for _, kind in sorted(kinds.items())
    ]
    chosen = [entry for entry in chain(*zip_longest(*shuffled)) if entry][:QUERIES]
    estimates = evaluation.held_out_concepts(preferred(evaluation, ("semantic",)))

    def rays(row: int) -> list[Ray]:
        if estimates is None:
            return []
        values = zip(evaluation.cohort.concepts, estimates[row].tolist(), strict=True)
        return star({name: x for name, x in values if np.isfinite(x)}, cases[row].concepts)

    @cache
    def query(row: int) -> Card:
        return replace(held_out_card(evaluation, row), star=rays(row))

    @cache
    def indexed(row: int) -> Card:
        if evaluation.protocol != "outside":
            return query(row)
        case = gallery.cases[row]
        return Card(case.id, thumbnail(gallery.mosaics(row)), case.patient, case.label)

    return [
        Example(
            query(row),
            [
                replace(indexed(int(found)), distance=float(distance))
                for found, distance in zip(s["neighbours"][i], s["distances"][i], strict=True)
            ],
            vote,
        )
        for row, s, i, vote in chosen
    ]


@dataclass(frozen=True)
class Explanation:
    heat: list[tuple[Case, dict[str, str]]]
    """Each case with its heat maps, by concept."""
    words: list[Word]
    telling: dict[str, tuple[list[Word], ...]]


def explanation(evaluation: Evaluation, run: Run) -> Explanation | None:
    """From the first fold's Fisher weights, which `run` fits: heat maps of held-out cases."""
    cohort, corpus, fold = evaluation.cohort, evaluation.corpus, evaluation.folds[0]
    name = preferred(evaluation, ("semantic", "fused"))
    if run.training is None or not len(fold.train) or evaluation.held_out_concepts(name) is None:
        return None
    settings = with_chosen_radii(run.training, run.store)
    explainer = Explainer.of(method_named(name, settings).explained, run)
    if explainer is None:
        return None
    rows = list({cohort.cases[row].label: row for row in fold.test}.values())[:EXPLAINED]
    mosaics = [(cohort.cases[row], largest(corpus.mosaics(row))) for row in rows]
    heat = [(case, heat_pictures(explainer, cohort.concepts, m)) for case, m in mosaics if m]
    words = word_pictures(explainer, corpus.mosaics, fold.train.tolist())
    return Explanation(heat, words, telling_words(words, cohort.concepts))
