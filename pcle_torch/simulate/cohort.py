"""Write the simulated cohort: its tables, its recordings and videos to query with."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pcle_torch.errors import InputError
from pcle_torch.simulate.latent import CONCEPTS, LABELS, Latent, Traits, draw_latent, draw_traits
from pcle_torch.simulate.lesion import BORDERS
from pcle_torch.simulate.probe import draw_path, record
from pcle_torch.simulate.ratings import rate
from pcle_torch.simulate.recording import Recorder, Truth, draw_seed
from pcle_torch.simulate.scan import Scan
from pcle_torch.simulate.tissue import PIXEL_SIZE_UM, render_histology, render_tissue

VERSION = 5
"""Raised whenever the same arguments come to write different files."""

LIMITS = {
    "patients": (2, 1000),
    "field": (64, 1024),
    "shear": (-1, 1),
    "deformation": (0, 0.05),
    "lesion_share": (0.05, 1),
    "partial_queries": (0, 1000),
}
RATINGS_PER_CASE = 31
UNKNOWN_SHARE = 0.04
QUERY_LABELS = ("normal", "tubulovillous_adenoma")
QUERY_SHARE = 0.2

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


def write_cohort(
    folder: Path,
    *,
    patients: int = 24,
    seed: int = 0,
    field: int = 288,
    shear: float = 0.0,
    deformation: float = 0.0,
    lesion_share: float = 1.0,
    border: str | None = None,
    partial_queries: int = 0,
) -> Path:
    """Write a simulated cohort into `folder` and return the folder.

    The same arguments write the same bytes.

    Args:
        field: the diameter of the probe's field of view in pixels; a smaller one sees less tissue
            at the same magnification.
        shear, deformation: the videos' distortions, as in `Scan`.
        lesion_share: the share of each case's video that shows the case's own tissue; the rest is
            normal mucosa. Benign cases are filmed alike, so that length tells nothing of the class.
        border: how a lesion that is part of a video is met, of `BORDERS`; by default each in turn.
        partial_queries: the number of further queries, of which a fifth is a neoplastic lesion.
    """
    _check(
        folder,
        seed,
        border,
        patients=patients,
        field=field,
        shear=shear,
        deformation=deformation,
        lesion_share=lesion_share,
        partial_queries=partial_queries,
    )
    truth, annotation, rating, imaging, querying = np.random.default_rng(seed).spawn(5)
    recorder, borders = Recorder(field, Scan(shear, deformation)), [border] if border else BORDERS
    videos: list[tuple[str, str, Truth]] = []  # the path and fine label of each, too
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
        subject = folder / path, case.latent, case.traits
        if kinds[index] < 2:
            _write_still(*subject, field, legs, rng)
        elif lesion_share == 1:
            videos.append((path, case.fine_label, recorder.whole(*subject, legs, rng)))
        else:
            met = borders[len(videos) % len(borders)]
            videos.append(
                (path, case.fine_label, recorder.partial(*subject, lesion_share, met, rng))
            )
        if with_histology[index]:
            histology = f"histology/{case.id}-histology.png"
            section = render_histology((field, field), case.latent, case.traits, draw_seed(rng))
            Image.fromarray(section).save(folder / histology, compress_level=1)
        concepts = [
            "" if annotation.random() < UNKNOWN_SHARE else int(case.latent[name] > 0.5)
            for name in CONCEPTS
        ]
        labels = [LABELS[case.fine_label], case.fine_label]
        rows.append([case.id, path, case.patient, *labels, *concepts, histology, PIXEL_SIZE_UM])

    videos += _write_queries(folder, recorder, partial_queries, borders, querying)
    _write_truth(folder, videos)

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


def _check(folder: Path, seed: int, border: str | None, **numbers: float) -> None:
    if border not in (None, *BORDERS):
        raise InputError(f"border={border} cannot be simulated: choose {', '.join(BORDERS)}.")
    for name, value in numbers.items():
        low, high = LIMITS[name]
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


def _write_queries(
    folder: Path, recorder: Recorder, partial: int, borders: Sequence[str], rng: np.random.Generator
) -> Iterator[tuple[str, str, Truth]]:
    def patient(fine_label: str) -> tuple[Latent, Traits]:
        return draw_latent(fine_label, np.zeros(len(CONCEPTS)), rng), draw_traits(rng)

    for fine_label in QUERY_LABELS:
        path = f"queries/simulated-{LABELS[fine_label]}.mp4"
        yield path, fine_label, recorder.whole(folder / path, *patient(fine_label), 4, rng)
    for number in range(partial):
        border, fine_label = borders[number % len(borders)], QUERY_LABELS[1]
        path = f"queries/simulated-partial-{number + 1}-{border}.mp4"
        truth = recorder.partial(folder / path, *patient(fine_label), QUERY_SHARE, border, rng)
        yield path, fine_label, truth


def _write_truth(folder: Path, videos: Iterable[tuple[str, str, Truth]]) -> None:
    """Each video's path, and the times at which it shows a neoplastic lesion."""
    lesions = []
    for path, fine_label, truth in videos:
        motion, is_lesion = truth.motion, LABELS[fine_label] == "neoplastic"
        columns = [motion.centres, motion.angles, motion.contact, truth.shares * is_lesion]
        _write_table(
            folder / "motion" / f"{Path(path).stem}.csv",
            ["x", "y", "angle", "contact", "lesion"],
            np.column_stack(columns).round(3).tolist(),
        )
        if is_lesion:
            lesions.append([path, *(round(time, 3) for time in truth.times)])
    _write_table(folder / "lesions.csv", ["path", "start", "end"], lesions)


def _write_still(
    file: Path, latent: Latent, traits: Traits, field: int, steps: int, rng: np.random.Generator
) -> None:
    path = draw_path(field, steps, rng)
    canvas = render_tissue(tuple(path.max(axis=0) + field), latent, traits, draw_seed(rng))
    image = np.pad(record(canvas, path, field, traits, rng), 4)
    Image.fromarray(image).save(file, compress_level=1)


def _write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows([header, *rows])
