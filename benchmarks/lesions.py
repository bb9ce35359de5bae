"""What segments cost a query, and how often a lesion is found, by field of view and descriptor."""

import numpy as np

from benchmarks.harness import DATA, Row, publish, race
from benchmarks.lesion_videos import LESION, atlases, survey
from pcle_torch import Atlas, Cohort, Settings

VIDEO = DATA / "pcle" / "colon.mpeg"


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


def run() -> list[Row]:
    cohort, rows = Cohort.read(DATA / "glas"), []
    for radius, words, fields in ((30, 300, (384, 256)), (30, 100, (384,)), (60, 100, (384,))):
        settings = Settings()
        settings.sift.radii, settings.sift.step = [radius], radius // 3
        settings.words.count, setup = words, f"radius {radius}, {words} words"
        trained = list(atlases(cohort, settings))
        rows.append(cost(trained[0][0], setup))
        for field in fields:
            ill, well, long = survey(trained, field, np.random.default_rng(1))
            for name, marks, target, at_most in (
                ("lesions found", [x.found for x in ill], 0.9, False),
                ("lesions in the class", [x.result.label == LESION for x in ill], None, False),
                ("false alarms", [x.alarm for x in well], 0.1, True),
                ("false alarms at ten times the length", [x.alarm for x in long], 0.1, True),
            ):
                title = f"{name}, {setup}, field {field} px"
                detail = f"{sum(marks)} of {len(marks)} simulated videos"
                rows.append(Row(title, sum(marks) / len(marks), "", target, at_most, detail))
    return rows


if __name__ == "__main__":
    publish("lesions", run())
