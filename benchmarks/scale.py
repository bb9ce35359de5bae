"""Time and peak memory as the cohort grows, each run in a process of its own, from a cold cache.

The stills are random, flipped 400 × 400 windows of the GlaS images. They show how the cost grows,
and nothing about accuracy.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import DATA, THREADS, Row, peak_gigabytes, publish
from pcle_torch import Atlas, Cohort, Settings, evaluate

SIDE = 400


def write_cohort(folder: Path, cases: int, patients: int) -> None:
    random, glas = np.random.default_rng(0), Cohort.read(DATA / "glas").cases
    images = [np.asarray(Image.open(str(case.recordings[0].path))) for case in glas]
    with (folder / "cases.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["path", "patient", "label"])
        for number in range(cases):
            source = number % len(glas)
            top, left = (random.integers(side - SIDE + 1) for side in images[source].shape)
            window = images[source][top : top + SIDE, left : left + SIDE]
            turned = np.rot90(window, int(random.integers(4)))[:: random.choice([-1, 1])]
            Image.fromarray(turned).save(folder / f"{number}.jpg", quality=90)
            table.writerow([f"{number}.jpg", source % patients, glas[source].label])


def work(job: str, folder: Path) -> None:
    torch.set_num_threads(THREADS)
    import sklearn.svm  # noqa: F401  # imports are not what grows

    start, settings = time.perf_counter(), Settings(device="cpu", cache=None)
    if job == "train":
        Atlas.fit(Cohort.read(folder), settings).save(folder / "atlas")
    else:
        evaluate(Cohort.read(folder), settings)
    print(json.dumps([time.perf_counter() - start, peak_gigabytes()]))


def measure(cases: int, patients: int, jobs: list[str]) -> dict[str, list[float]]:
    """Each job's seconds and gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        write_cohort(Path(folder), cases, patients)
        command = [sys.executable, "-m", "benchmarks.scale"]
        return {job: json.loads(subprocess.check_output([*command, job, folder])) for job in jobs}


def run() -> list[Row]:
    jobs, rows = ["train", "evaluate"], []
    paper, tenfold = measure(118, 66, jobs), measure(1180, 66, jobs)
    for job in jobs:
        for what, unit, most, few, many in zip(
            ("time", "peak memory"), ("s", "GB"), (12, 2), paper[job], tenfold[job], strict=True
        ):
            detail = f"{many:.3g} {unit} against {few:.3g} {unit}"
            rows.append(
                Row(f"{job}, 1,180 cases to 118, {what}", many / few, "×", most, True, detail)
            )
    for job, (seconds, peak) in measure(10_000, 44, jobs).items():
        name = f"{job}, 10,000 stills from 44 patients"
        rows.append(Row(name, seconds, "s", detail=f"peak memory {peak:.3g} GB"))
    return rows


if __name__ == "__main__":
    if sys.argv[1:]:
        work(sys.argv[1], Path(sys.argv[2]))
    else:
        publish("scale", run())
