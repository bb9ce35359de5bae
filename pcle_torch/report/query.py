"""The pages of a trained atlas: `pcle query --html`, and its words."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.explain import Explainer
from pcle_torch.atlas.results import SIMULATED, Neighbour, QueryResult
from pcle_torch.pipeline.graph import Run
from pcle_torch.report.pages import Card, write_page
from pcle_torch.report.pictures import jpeg_url, largest, thumbnail
from pcle_torch.report.stars import star
from pcle_torch.report.why import heat_pictures, telling_words, word_pictures
from pcle_torch.settings.choices import other_aggregation


def write_query_page(path: Path, atlas: Atlas, run: Run, results: list[QueryResult]) -> Path:
    rows = {case.id: row for row, case in enumerate(atlas.index.cases)}
    explainer = Explainer.of(atlas.method.explained, run) if atlas.concepts else None

    @cache
    def indexed(row: int) -> Card:
        case, picture = atlas.index.cases[row], thumbnail(atlas.index.mosaics(row))
        rays = star(atlas.case_strengths(row), case.concepts)
        return Card(case.id, picture, case.patient, case.label, star=rays)

    def slide(case: Neighbour) -> Card:
        name = atlas.index.holdings[rows[case.id]].histology[0]
        picture = jpeg_url(atlas.index.previews[name]())
        return Card(case.id, picture, case.patient, case.label, case.distance)

    def entry(row: int, result: QueryResult) -> dict[str, object]:
        mosaic = largest(run.corpus.mosaics(row))
        picture = mosaic and thumbnail([mosaic])
        return {
            "result": result,
            "warnings": [warning for warning in result.warnings if warning != SIMULATED],
            "query": Card(Path(result.path).name, picture, star=star(result.concepts, {})),
            "neighbours": [
                replace(indexed(rows[case.id]), distance=case.distance)
                for case in result.neighbours
            ],
            "histology": [slide(case) for case in result.histology],
            "heat": explainer and mosaic and heat_pictures(explainer, atlas.concepts, mosaic),
        }

    queries = [entry(row, result) for row, result in enumerate(results)]
    aggregation = other_aggregation(atlas.settings.aggregation)
    return write_page(
        path, "query.html", simulated=atlas.simulated, queries=queries, aggregation=aggregation
    )


def write_words_page(path: Path, atlas: Atlas) -> Path | None:
    """Nothing is written for an atlas whose concepts do not come from words."""
    explainer = Explainer.of(atlas.method.explained, atlas.examine([])) if atlas.concepts else None
    if explainer is None:
        return None
    words = word_pictures(explainer, atlas.index.mosaics, list(range(len(atlas))))
    telling = telling_words(words, atlas.concepts)
    return write_page(path, "words.html", simulated=atlas.simulated, words=words, telling=telling)
