"""What segments cost a query, and how often a lesion is found, by descriptor and classifier."""

import csv
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import DATA, Row, publish, race
from benchmarks.lesion_videos import FIELD, LESION, Trial, atlases, survey
from pcle_torch import Atlas, Cohort, Settings
from pcle_torch.cli.commands.simulate import DEMO
from pcle_torch.simulate.cohort import write_cohort

VIDEO = DATA / "pcle" / "colon.mpeg"
SETUPS = (30, 1000), (30, 100), (60, 100)  # radius and words; the last is the default
PARTIAL = 18


def cost(atlas: Atlas, name: str) -> Row:
    times = race(
        {
            "with": lambda: atlas.answer(atlas.examine([VIDEO])),
            "without": lambda: atlas.answer(atlas.examine([VIDEO]), segments=False),
        },
        rounds=5,
    )
    ratio = times["with"].median / times["without"].median
    detail = f"{times['with'].median:.2f} s against {times['without'].median:.2f} s"
    return Row(f"colon.mpeg with segments, against without, {name}", ratio, "×", 1.15, True, detail)


def settings_for(radius: int, words: int = 100) -> Settings:
    settings = Settings()
    settings.sift.radii, settings.sift.step, settings.words.count = [radius], radius // 3, words
    return settings


def costs() -> list[Row]:
    cohort = Cohort.read(DATA / "glas")
    return [
        cost(Atlas.fit(cohort, settings_for(radius, words)), f"radius {radius}, {words} words")
        for radius, words in SETUPS
    ]


def share(name: str, marks: list[bool], target: float | None = None, at_most: bool = False) -> Row:
    detail = f"{sum(marks)} of {len(marks)} simulated videos"
    return Row(name, sum(marks) / len(marks), "", target, at_most, detail)


def on_histology(radius: int, words: int) -> list[Row]:
    trained = atlases(Cohort.read(DATA / "glas"), settings_for(radius, words))
    ill, well, long = survey(trained, FIELD, np.random.default_rng(1))
    setup = f"radius {radius}, {words} words"
    return [
        share(f"lesions found, {setup}", [x.found for x in ill], 0.9),
        share(f"lesions in the class, {setup}", [x.result.label == LESION for x in ill]),
        share(f"false alarms, {setup}", [x.alarm for x in well], 0.1, True),
        share(f"false alarms at ten times, {setup}", [x.alarm for x in long], 0.1, True),
    ]


def on_simulated_tissue(folder: Path) -> list[Row]:
    """The cohort of `make demo`, with further queries of which a fifth is neoplastic."""
    options: dict[str, Any] = {**DEMO, "partial_queries": PARTIAL}
    cohort = Cohort.read(write_cohort(folder, **options))
    with (folder / "lesions.csv").open(encoding="utf-8") as file:
        lesions = [row for row in csv.DictReader(file) if "partial" in row["path"]]
    rows = []
    for name, stages in (("MVMME", ["embedding", "classifier"]), ("the SVM", ["classifier"])):
        atlas, marks = Atlas.fit(cohort, replace(settings_for(30), stages=stages)), []
        for row in lesions:
            result = atlas.query(folder / row["path"], pixel_size_um=atlas.settings.pixel_size_um)
            span = float(row["start"]), float(row["end"])
            marks.append(Trial("", result, span, "neoplastic").found)
        rows.append(share(f"lesions found in simulated tissue, by {name}", marks))
    return rows


def run() -> list[Row]:
    rows = costs() + [row for setup in SETUPS for row in on_histology(*setup)]
    with tempfile.TemporaryDirectory() as scratch:
        return rows + on_simulated_tissue(Path(scratch))


if __name__ == "__main__":
    publish("lesions", run())
