"""Small cohorts of procedural textures, and settings that make them quick."""

import csv

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from pcle_torch import Settings

QUICK = ["sift.radii=[12]", "sift.step=8", "words.count=12", "protocol.bootstrap=50", "device=cpu"]


def quick_settings(**values):
    settings = Settings(device="cpu", **values)
    settings.sift.radii, settings.sift.step = [12], 8
    settings.words.count = 12
    settings.protocol.bootstrap = 50
    return settings


def texture(sigma, seed, size=112):
    """Noise smoothed by `sigma` (one number or a pair), as a full 8-bit frame."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), sigma)
    return np.clip(128 + 35 * field / field.std(), 20, 250).astype(np.uint8)


SIGMAS = {"fine": 1.0, "coarse": 4.0, "streaky": (1.0, 8.0)}


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


def texture_rows(folder, patients=8, classes=("fine", "coarse"), seed=0, prefix="p"):
    """Write two images a patient, and return their rows."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(2 * patients):
        label = classes[number // 2 % len(classes)]
        name = f"{prefix}{number // 2}-{number % 2}"
        Image.fromarray(texture(SIGMAS[label], [seed, number])).save(folder / f"{name}.png")
        rows.append(
            {"id": name, "path": f"{name}.png", "patient": f"{prefix}{number // 2}", "label": label}
        )
    return rows


def texture_cohort(folder, edit=None, **options):
    """Write a cohort; `edit(number, row)` may change each row first."""
    rows = texture_rows(folder, **options)
    for number, row in enumerate(rows if edit else ()):
        edit(number, row)
    write_rows(folder / "cases.csv", rows)
    return folder
