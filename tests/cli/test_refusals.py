"""What `check`, `train`, `evaluate` and `add` refuse, skip and warn of, and that they agree."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from pcle_torch.evaluation import protocol
from tests.cohorts import QUICK, texture, texture_cohort, write_rows


def small_cohort(folder, edit=None):
    return texture_cohort(folder, edit, patients=4)


@pytest.mark.parametrize(
    ("pixels", "edit", "keys", "message"),
    [
        (texture(1.0, 0, 20), None, [], "smaller than one descriptor"),
        (np.zeros((112, 112), "u1"), None, [], "p0-0.png"),
        (None, lambda _, row: row.update(label="ill"), [], "at least two classes"),
        (None, lambda n, row: row.update(pixel_size_um=1 if n else 620), [], "too far"),
        (None, None, ["words.count=5000"], "distinct descriptors for 5000 words"),
        (None, None, ["method=semantic"], "concept:NAME"),
    ],
)
def test_check_refuses_what_train_refuses(pcle, tmp_path, pixels, edit, keys, message):
    cohort = small_cohort(tmp_path / "c", edit)
    if pixels is not None:
        Image.fromarray(pixels).save(cohort / "p0-0.png")
    for command in (["check", cohort], ["train", f"data.cohort={cohort}", f"output={tmp_path}"]):
        status, _, error = pcle(*command, *QUICK, *keys)
        assert status == 2 and message in error


def test_a_class_with_one_patient_gets_a_warning(pcle, tmp_path):
    small_cohort(tmp_path, lambda n, row: n < 2 and row.update(label="rare"))
    status, out, _ = pcle("check", tmp_path, "--quick")
    assert status == 0 and "'rare' has only one patient (p0)" in out and "'coarse' has" not in out
    assert "'rare' has" in pcle("train", f"data.cohort={tmp_path}", f"output={tmp_path}", *QUICK)[2]


def test_copied_pixels_stop_an_evaluation_before_any_fold(pcle, tmp_path, monkeypatch):
    small_cohort(tmp_path, lambda n, row: n == 7 and row.update(path="copy.tif"))
    Image.open(tmp_path / "p0-0.png").convert("RGB").save(tmp_path / "copy.tif")
    monkeypatch.delattr(protocol, "score_fold")
    keys = [f"data.cohort={tmp_path}", f"output={tmp_path}", "protocol.folds=2", *QUICK]
    for words, expected in (
        (["evaluate", *keys], 2),
        (["check", tmp_path, *QUICK], 2),
        (["train", *keys], 0),
    ):
        status, _, error = pcle(*words)
        assert status == expected and "p0-0.png (p0)" in error and "copy.tif (p3)" in error


def test_an_atlas_knows_its_pixels_and_patients(pcle, stored_atlas, textures, tmp_path):
    atlas = shutil.copytree(stored_atlas, tmp_path / "atlas")
    Image.open(textures / "p0-0.png").save(tmp_path / "copy.tif")
    write_rows(tmp_path / "cases.csv", [{"path": "copy.tif", "patient": "new"}])
    keys = [f"atlas={atlas}", f"data.cohort={tmp_path}", f"output={tmp_path}"]
    assert "already holds these files" in pcle("evaluate", *keys)[2]
    assert "copy.tif (held as p0-0)" in pcle("add", atlas, tmp_path)[2]
    write_rows(tmp_path / "cases.csv", [{"path": "copy.tif", "patient": "P0"}])
    assert "'P0' is much like 'p0' in the atlas" in pcle("add", atlas, tmp_path)[2]


def test_skipping_covers_every_view_of_mvmme(pcle, tmp_path):
    texture_cohort(tmp_path, lambda n, row: row.update(histology=f"h{n}.png"))
    for number in range(16):
        side = 12 if number == 4 else 64
        Image.fromarray(texture(2.0, [9, number], side)).save(tmp_path / f"h{number}.png")
    (tmp_path / "h6.png").write_bytes(b"not an image")
    Image.fromarray(texture(1.0, 0, 40)).save(tmp_path / "p0-0.png")  # large enough for SIFT alone
    keys = [f"data.cohort={tmp_path}", f"output={tmp_path}", "data.skip_bad=true", *QUICK]
    keys += ["texton.words=12", "histology.words=10", "histology.radius=12", "protocol.folds=2"]
    for words in (["train"], ["evaluate", "methods=[mvmme_texton]"]):
        status, out, error = pcle(*words, *keys)
        assert status == 0, error
        assert [out.count(name) for name in ("p0-0.png", "h4.png", "h6.png")] == [1, 1, 1]
    assert json.loads((tmp_path / "metrics.json").read_text())["cohort"]["cases"] == 15


def test_keys_that_a_protocol_cannot_use_get_a_warning(pcle, tmp_path):
    keys = [f"data.cohort={small_cohort(tmp_path)}", f"output={tmp_path}", *QUICK]
    error = pcle("evaluate", *keys, "protocol=lopo", "protocol.repeats=3")[2]
    (warning,) = json.loads((tmp_path / "metrics.json").read_text())["warnings"]
    assert warning.startswith("protocol.repeats=3 is not used") and error.count(warning) == 1
