"""A small cohort of videos, and `pcle serve` as a process."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np

from pcle_torch.io.encoding import write_video
from tests.cohorts import texture, write_rows

SIGMAS = {"fine": 2.0, "coarse": 4.0}


def probe_video(path, label, seed, frames=10, side=128):
    """A disc that drifts over a texture, with a bright stamp in the corner."""
    tissue = texture(SIGMAS[label], seed, side + 4 * frames)
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    disc = x**2 + y**2 <= (side / 2 - 4) ** 2
    shots = [tissue[i : i + side, 4 * i : 4 * i + side] * disc for i in range(frames)]
    for shot in shots:
        shot[2:8, 2:14] = 255
    write_video(path, shots, 12, 12)
    return path


def lesion_video(path, side=128, step=8):
    """At 12 frames a second: fine tissue with a coarse stretch, 12 dark frames, and fine again."""
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    disc = x**2 + y**2 <= (side / 2 - 4) ** 2

    def sweep(labels, seed):
        tissue = np.hstack([texture(SIGMAS[x], [seed, i], side) for i, x in enumerate(labels)])
        return [tissue[:, i : i + side] * disc for i in range(0, tissue.shape[1] - side + 1, step)]

    first = sweep(["fine", "fine", "coarse", "coarse", "fine", "fine"], 70)
    write_video(path, [*first, *[0 * first[0]] * 12, *sweep(["fine"] * 3, 71)], 12, 12)
    return path


def video_cohort(folder, count=8):
    rows = []
    for number in range(count):
        label = list(SIGMAS)[number % 2]
        name = probe_video(folder / f"secretfile{number}.mp4", label, number).name
        rows.append(
            {
                "id": f"secretcase{number}",
                "path": name,
                "patient": f"secretpatient{number}",
                "label": label,
                "concept:small_cells": int(label == "fine"),
                "concept:large_cells": int(label == "coarse"),
            }
        )
    write_rows(folder / "cases.csv", rows)
    return folder


@contextmanager
def serving(atlas, *arguments, **options):
    """Yield the process and the address that it prints, with its token."""
    command = [sys.executable, "-m", "pcle_torch", "serve", atlas, "--port", "0", *arguments]
    with subprocess.Popen(map(str, command), stdout=subprocess.PIPE, text=True, **options) as app:
        try:
            yield app, app.stdout.readline().split()[1]
        finally:
            app.terminate()
