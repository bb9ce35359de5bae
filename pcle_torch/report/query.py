"""The pages of a trained atlas: `pcle query --html`, and its words."""

from collections.abc import Sequence
from pathlib import Path

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.explain import Explainer
from pcle_torch.atlas.results import QueryResult
from pcle_torch.atlas.worklists.batches import Failure
from pcle_torch.pipeline.graph import Run
from pcle_torch.report.answer.embedded import Embedder
from pcle_torch.report.answer.script import inlined
from pcle_torch.report.pages import write_page
from pcle_torch.report.why import telling_words, word_pictures
from pcle_torch.settings.choices import other_aggregation


def write_query_page(
    path: Path,
    atlas: Atlas,
    runs: Sequence[Run],
    results: list[QueryResult],
    failures: Sequence[Failure] = (),
) -> Path:
    rows = [(run, row) for run in runs for row in range(len(run.corpus))]
    embedder = Embedder(atlas)
    return write_page(
        path,
        "query.html",
        simulated=atlas.simulated,
        answers=(embedder.answer(*row, result) for row, result in zip(rows, results, strict=False)),
        failures=failures,
        results=results,
        embedder=embedder,
        script=inlined("answer.js"),
        aggregation=other_aggregation(atlas.settings.aggregation),
    )


def write_words_page(path: Path, atlas: Atlas) -> Path | None:
    """Nothing is written for an atlas whose concepts do not come from words."""
    explainer = Explainer.of(atlas.method.explained, atlas.examine([])) if atlas.concepts else None
    if explainer is None:
        return None
    words = word_pictures(explainer, atlas.index.mosaics, list(range(len(atlas))))
    telling = telling_words(words, atlas.concepts)
    return write_page(path, "words.html", simulated=atlas.simulated, words=words, telling=telling)
