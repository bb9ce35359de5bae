"""How long the app's pages take with 10,000 cases, beside the same pages with 100.

The atlas is simulated: 100 real images, each indexed under many ids.
"""

import tempfile
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from fastapi.testclient import TestClient

from benchmarks.harness import DATA, Row, Timing, publish, race
from pcle_torch import Atlas, Cohort
from pcle_torch.web.app import create_app
from pcle_torch.web.guard import Access
from pcle_torch.web.site import Site, case_key


def page_times(atlas: Atlas, copies: int) -> dict[str, Timing]:
    index = atlas.index
    cases = [
        replace(case, id=f"{n}-{case.id}", patient=f"{n}-{case.patient}")
        for n in range(copies)
        for case in index.cases
    ]
    outputs = {name: rows.repeat(copies, 1) for name, rows in index.outputs.items()}
    index = replace(index, cases=cases, holdings=index.holdings * copies, outputs=outputs)
    with tempfile.TemporaryDirectory() as scratch:
        folder = replace(atlas, index=index).save(Path(scratch, "atlas"))
        app = create_app(Site(folder, partial(Atlas.load, folder, "cpu")), Access(), 1)
        client, rows = TestClient(app, "http://localhost"), count()

        def get(address: str) -> object:
            return client.get(address).raise_for_status()

        return race(
            {
                "browsing": partial(get, "/cases?page=2"),
                "filtering": partial(get, f"/cases?label={atlas.classes[0]}&patient=0-"),
                "a case not seen before": lambda: get(f"/view/{case_key(cases[next(rows)].id)}"),
            }
        )


def run() -> list[Row]:
    atlas = Atlas.fit(Cohort.read(DATA / "glas").subset(range(100)))
    few, many = page_times(atlas, 1), page_times(atlas, 100)
    return [
        Row(
            f"{name}, 10,000 cases",
            1e3 * many[name].median,
            "ms",
            detail=f"{1e3 * few[name].median:.0f} ms with 100",
        )
        for name in many
    ]


if __name__ == "__main__":
    publish("web", run())
