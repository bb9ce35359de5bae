"""The page of `pcle query --html`."""

from functools import cache
from pathlib import Path

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.graph import Run
from pcle_torch.atlas.results import SIMULATED, QueryResult
from pcle_torch.report.pages import Card, write_page
from pcle_torch.report.pictures import thumbnail


def write_query_page(path: Path, atlas: Atlas, run: Run, results: list[QueryResult]) -> Path:
    rows = {case.id: row for row, case in enumerate(atlas.index.cases)}

    @cache
    def indexed(case: str) -> str | None:
        return thumbnail(atlas.index.mosaics(rows[case]))

    queries = [
        {
            "result": result,
            "warnings": [warning for warning in result.warnings if warning != SIMULATED],
            "query": Card(Path(result.path).name, thumbnail(run.corpus.mosaics(row))),
            "neighbours": [
                Card(case.id, indexed(case.id), case.patient, case.label, case.distance)
                for case in result.neighbours
            ],
        }
        for row, result in enumerate(results)
    ]
    return write_page(path, "query.html", simulated=atlas.simulated, queries=queries)
