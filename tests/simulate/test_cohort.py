"""The written cohort: same seed, same bytes; tables that agree with each other and the images."""

import csv

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from pcle_torch.errors import InputError
from pcle_torch.simulate.cohort import draw_cases, write_cohort
from pcle_torch.simulate.latent import CONCEPTS, LABELS

FIELD = 160


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("simulated"), patients=6, field=FIELD)


def table(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def media(folder):
    return [*folder.rglob("*.png"), *folder.rglob("*.mp4")]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}


def test_same_seed_same_bytes(folder, tmp_path):
    assert contents(write_cohort(tmp_path, patients=6, field=FIELD)) == contents(folder)


def test_another_seed_changes_every_image_and_table(tmp_path):
    first, second = (
        contents(write_cohort(tmp_path / str(seed), patients=2, field=64, seed=seed))
        for seed in (1, 2)
    )
    assert [file.name for file in first if first[file] == second.get(file)] == ["SIMULATED.txt"]


def test_cases_name_their_files_and_labels(folder):
    cases = table(folder / "cases.csv")
    assert len({case["id"] for case in cases}) == len(cases) == 12
    assert len({case["patient"] for case in cases}) == 6
    assert all(case["label"] == LABELS[case["fine_labels"]] for case in cases)
    assert {case["label"] for case in cases} == {"benign", "neoplastic"}
    named = [case[key] for case in cases for key in ("path", "histology") if case[key]]
    written = {file.relative_to(folder).as_posix() for file in media(folder)}
    queries = {"queries/simulated-benign.mp4", "queries/simulated-neoplastic.mp4"}
    assert len(named) == 18
    assert written == set(named) | queries
    assert len(set(contents(folder).values())) == len(contents(folder))


def test_annotations_are_the_truth_or_unknown(folder):
    truth = draw_cases(6, np.random.default_rng(0).spawn(1)[0])
    pairs = [
        (row[f"concept:{name}"], str(int(case.latent[name] > 0.5)))
        for row, case in zip(table(folder / "cases.csv"), truth, strict=True)
        for name in CONCEPTS
    ]
    assert all(written in ("", true) for written, true in pairs)
    assert 0 < sum(written == "" for written, _ in pairs) < 0.12 * len(pairs)


def test_ratings_name_cases_of_different_patients(folder):
    patient = {case["id"]: case["patient"] for case in table(folder / "cases.csv")}
    ratings = table(folder / "ratings.csv")
    assert all(patient[row["a"]] != patient[row["b"]] for row in ratings)
    assert {row["score"] for row in ratings} == {"-2", "-1", "1", "2"}
    assert {row["mode"] for row in ratings} == {"density"}


def test_every_name_says_simulated(folder):
    names = [case[key] for case in table(folder / "cases.csv") for key in ("id", "patient")]
    names += [row["rater"] for row in table(folder / "ratings.csv")]
    names += [file.name for file in media(folder)]
    assert all(name.startswith(("sim-", "simulated")) for name in names)
    assert "simulated" in (folder / "SIMULATED.txt").read_text()


def test_stills_are_frames_and_mosaics_on_black(folder):
    discs = []
    for file in folder.glob("recordings/*.png"):
        tissue = np.asarray(Image.open(file)) > 0
        assert ndimage.label(tissue)[1] == 1
        assert ndimage.label(~tissue)[1] == 1  # no black holes in the tissue
        discs.append(tissue.sum() / (np.pi * FIELD**2 / 4))
    assert sum(abs(area - 1) < 0.01 for area in discs) == 1
    assert sum(area > 1.2 for area in discs) == 1


@pytest.mark.parametrize(
    "wrong",
    [
        *({"patients": 1}, {"patients": 10**6}, {"field": 0}, {"field": 10**5}, {"seed": -1}),
        *({"shear": 2}, {"shear": np.nan}, {"deformation": -0.1}, {"lesion_share": 0}),
        *({"border": "edge"}, {"partial_queries": -1}),
    ],
)
def test_refuses_arguments_out_of_range(tmp_path, wrong):
    with pytest.raises(InputError, match=f"{next(iter(wrong))}="):
        write_cohort(tmp_path, **wrong)
    assert not any(tmp_path.iterdir())


def test_leaves_a_real_cohort_alone(tmp_path):
    (tmp_path / "cases.csv").write_text("path,patient\n")
    with pytest.raises(InputError, match="not simulated"):
        write_cohort(tmp_path)
    assert list(contents(tmp_path).values()) == [b"path,patient\n"]
