import numpy as np
import pytest
from PIL import Image

from pcle_torch import Cohort, InputError, draft_cohort


def lay_out(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.zeros((40, 40), np.uint8)).save(folder / name, "PNG")
    return folder


LAYOUTS = {
    "classes": {"fine/1.png": ("", "fine"), "coarse/1.png": ("", "coarse"), "x.avi": ("", "")},
    "patients": {"P01/a.mpg": ("P01", ""), "patient 2/a.mpg": ("patient 2", "")},
    "class, patient": {"fine/P01/a.mpg": ("P01", "fine"), "coarse/P01/a.mpg": ("P01", "coarse")},
    "patient, class": {"pt_1/fine/a.mpg": ("pt_1", "fine"), "pt_2/ill/a.mpg": ("pt_2", "ill")},
    "visits": {"P01_2023/a.mpg": ("P01", ""), "P01_2024/x_p2.mpg": ("P01", "")},
    "names": {
        "P01_non_neoplastic_1.mpg": ("P01", "non_neoplastic"),
        "P02_neoplastic_a.mpg": ("P02", "neoplastic"),
        "P02_overview.mpg": ("P02", ""),
    },
    "numbers": {"001/im_1_7.png": ("", ""), "case2/p3.png": ("", ""), "step4.png": ("", "")},
    "splits": {"train/benign/a.png": ("", "benign"), "test/unlabelled/b.png": ("", "")},
    "people": {"benign/Ann/a.png": ("", "benign"), "cancer/Bo/a.png": ("", "cancer")},
    "two readings": {"x1/aa/cc/a.png": ("", ""), "x1/bb/dd/a.png": ("", "")},
    "misfiled": {"P01/P02_a.mpg": ("", ""), "P02/P02_b.mpg": ("P02", "")},
    "letters": {"patient_A/P3.png": ("patient_A", ""), "patientB2/a.png": ("patientB2", "")},
    "not patients": {"patients/pT1/a.png": ("", ""), "patients/patient_data1/a.png": ("", "")},
    "stray word": {"a_healthy.png": ("", ""), "b.png": ("", ""), "c.png": ("", "")},
    "awkward": {"=1,é.png": ("", ""), " -a.png": ("", "")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_draft_reads_back_with_what_the_names_say(tmp_path, layout):
    lay_out(tmp_path, [*LAYOUTS[layout], "._a.png", "masks/a.png", "a_mask.png", "notes.txt"])
    draft = draft_cohort(tmp_path)
    cases = Cohort.read(draft.save()).cases
    found = {x.recordings[0].path.relative_to(tmp_path).as_posix(): x for x in cases}
    assert {name: (x.patient, x.label or "") for name, x in found.items()} == LAYOUTS[layout]
    notes = " ".join(draft.notes)
    assert ("both sides" in notes) == any(not case.patient for case in cases)
    assert "notes.txt" in notes and "a_mask.png" in notes


@pytest.mark.parametrize(
    ("pattern", "name", "cells"),
    [
        ("im_<frame>_<patient>.png", "benign/im_3_007.png", ("007", "benign")),
        ("<label>_<patient>", "a_007.png", ("007", "a")),
        ("<label>/<patient>/", "a/Ann/x/1.png", ("Ann", "a")),
        ("<label>/<patient>", "a/1.2/1.png", ("1.2", "a")),
        ("<patient>/", "benign/1.png", ("benign", "")),
    ],
)
def test_a_pattern_settles_it(tmp_path, pattern, name, cells):
    rows = draft_cohort(lay_out(tmp_path, [name, "z.png"]), pattern).rows
    assert rows == [(name, *cells), ("z.png", "", "")]
    with pytest.raises(InputError, match="fits no recording"):
        draft_cohort(tmp_path, "q<patient>")


def test_folders_of_frames(tmp_path):
    lay_out(tmp_path, [f"{x}/im_{n}.png" for x in ("benign", "cancer/P01") for n in range(10)])
    rows = draft_cohort(tmp_path).rows
    assert (len(rows), rows[2].path) == (11, "benign/im_2.png")
    assert rows[-1] == ("cancer/P01", "P01", "cancer")
    assert [len(draft_cohort(tmp_path, frames=x).rows) for x in (True, False)] == [2, 20]


@pytest.mark.parametrize("held", ["cases.csv", "Cases.xlsx"])
def test_init_overwrites_nothing(pcle, tmp_path, held):
    assert "holds no videos" in pcle("init", tmp_path)[2]
    lay_out(tmp_path, ["P01/a.png"])
    assert "P01/a.png" in pcle("init", tmp_path, "--dry-run")[1]
    assert not (tmp_path / "cases.csv").exists()
    (tmp_path / held).write_text("mine")
    status, out, err = pcle("init", tmp_path)
    assert (status, out, (tmp_path / held).read_text()) == (2, "", "mine") and held in err
