"""Write the simulated cohort: its tables, its recordings and one query of each class."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pcle_torch.errors import InputError
from pcle_torch.io.encoding import write_video
from pcle_torch.simulate.latent import CONCEPTS, LABELS, Latent, Traits, draw_latent, draw_traits
from pcle_torch.simulate.probe import draw_path, record
from pcle_torch.simulate.ratings import rate
from pcle_torch.simulate.tissue import PIXEL_SIZE_UM, render_histology, render_tissue
from pcle_torch.simulate.video import RATE, draw_motion, film

VERSION = 4
"""Raised whenever the same arguments come to write different files."""

PATIENT_LIMITS = (2, 1000)
FIELD_LIMITS = (64, 1024)
RATINGS_PER_CASE = 31
UNKNOWN_SHARE = 0.04
QUERY_LABELS = ("normal", "tubulovillous_adenoma")

NOTICE = (
    "Everything in this folder is simulated. A program drew the endomicroscopy and histology "
    "images, and made up the patients, diagnoses, concepts, raters and ratings. No person was "
    "imaged and no person rated anything. Results on this cohort show that the software runs; "
    "they say nothing about its accuracy on real tissue.\n"
)


@dataclass(frozen=True, slots=True)
class SimulatedCase:
    """The truth about one simulated recording."""

    id: str
    patient: str
    fine_label: str
    latent: Latent
    traits: Traits


def draw_cases(patients: int, rng: np.random.Generator) -> list[SimulatedCase]:
    """One to three cases for each patient, two on average, with the fine labels in turn."""
    fine_labels = list(LABELS)
    cases = []
    for number in range(patients):
        patient = f"sim-p{number + 1:03d}"
        traits, tendency = draw_traits(rng), rng.standard_normal(len(CONCEPTS))
        for site in "abc"[: (2, 3, 1)[number % 3]]:
            # A third site is another lesion, so some patients have both classes.
            fine_label = fine_labels[(number + (site == "c")) % len(fine_labels)]
            latent = draw_latent(fine_label, tendency, rng)
            cases.append(SimulatedCase(f"{patient}-{site}", patient, fine_label, latent, traits))
    return cases


def write_cohort(folder: Path, *, patients: int = 24, seed: int = 0, field: int = 288) -> Path:
    """Write a simulated cohort into `folder` and return the folder.

    `field` is the diameter of the probe's field of view in pixels; a smaller one sees less tissue
    at the same magnification. The same arguments write the same bytes.
    """
    _check(folder, patients, seed, field)
    truth, annotation, rating, imaging, querying = np.random.default_rng(seed).spawn(5)
    for name in ("recordings", "motion", "histology", "queries"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "SIMULATED.txt").write_text(NOTICE, encoding="utf-8")

    cases = draw_cases(patients, truth)
    with_histology = annotation.permutation(len(cases)) % 2 == 0
    kinds = annotation.permutation(len(cases)) % 12  # 0 is a single frame, 1 a finished mosaic
    rows = []
    for index, (case, rng) in enumerate(zip(cases, imaging.spawn(len(cases)), strict=True)):
        path, histology = f"recordings/{case.id}.{'png' if kinds[index] < 2 else 'mp4'}", ""
        legs = int(rng.integers(2, 6)) if kinds[index] else 0
        write = _write_still if kinds[index] < 2 else _write_video
        write(folder / path, case.latent, case.traits, field, legs, rng)
        if with_histology[index]:
            histology = f"histology/{case.id}-histology.png"
            section = render_histology((field, field), case.latent, case.traits, _seed(rng))
            Image.fromarray(section).save(folder / histology, compress_level=1)
        concepts = [
            "" if annotation.random() < UNKNOWN_SHARE else int(case.latent[name] > 0.5)
            for name in CONCEPTS
        ]
        labels = [LABELS[case.fine_label], case.fine_label]
        rows.append([case.id, path, case.patient, *labels, *concepts, histology, PIXEL_SIZE_UM])

    for fine_label in QUERY_LABELS:
        latent = draw_latent(fine_label, np.zeros(len(CONCEPTS)), querying)
        query = folder / "queries" / f"simulated-{LABELS[fine_label]}.mp4"
        _write_video(query, latent, draw_traits(querying), field, 4, querying)

    latents, owners = [case.latent for case in cases], [case.patient for case in cases]
    _write_table(
        folder / "ratings.csv",
        ["a", "b", "score", "rater", "mode"],
        (
            [cases[a].id, cases[b].id, score, f"sim-rater-{rater + 1}", "density"]
            for a, b, score, rater in rate(latents, owners, RATINGS_PER_CASE * len(cases), rating)
        ),
    )
    # Last, so that a folder with a table is a whole cohort.
    header = ["id", "path", "patient", "label", "fine_labels"]
    header += [*(f"concept:{name}" for name in CONCEPTS), "histology", "pixel_size_um"]
    _write_table(folder / "cases.csv", header, rows)
    return folder


def _check(folder: Path, patients: int, seed: int, field: int) -> None:
    for name, value, (low, high) in (
        ("patients", patients, PATIENT_LIMITS),
        ("field", field, FIELD_LIMITS),
    ):
        if not low <= value <= high:
            raise InputError(f"{name}={value} cannot be simulated: choose {low} to {high}.")
    if seed < 0:
        raise InputError(f"seed={seed} is negative: choose 0 or more.")
    has_tables = any((folder / name).exists() for name in ("cases.csv", "ratings.csv"))
    if has_tables and not (folder / "SIMULATED.txt").exists():
        raise InputError(
            f"{folder} holds a cohort that is not simulated, whose tables would be overwritten: "
            "choose another folder."
        )


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _write_video(
    file: Path, latent: Latent, traits: Traits, field: int, legs: int, rng: np.random.Generator
) -> None:
    motion = draw_motion(field, legs, rng)
    canvas = render_tissue(motion.canvas_shape(field), latent, traits, _seed(rng))
    write_video(file, film(canvas, motion, field, traits, rng), RATE, quality=20)
    truth = np.column_stack([motion.centres, motion.angles, motion.contact]).round(3)
    table = file.parent.parent / "motion" / f"{file.stem}.csv"
    _write_table(table, ["x", "y", "angle", "contact"], truth.tolist())


def _write_still(
    file: Path, latent: Latent, traits: Traits, field: int, steps: int, rng: np.random.Generator
) -> None:
    path = draw_path(field, steps, rng)
    canvas = render_tissue(tuple(path.max(axis=0) + field), latent, traits, _seed(rng))
    image = np.pad(record(canvas, path, field, traits, rng), 4)
    Image.fromarray(image).save(file, compress_level=1)


def _write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows([header, *rows])
