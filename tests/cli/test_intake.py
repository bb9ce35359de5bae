"""Videos through every command; `check`, `add` and skipping."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from pcle_torch import Atlas, Cohort, Settings
from pcle_torch.atlas import store
from pcle_torch.atlas.edits.adding import add_cases
from pcle_torch.io.encoding import write_video
from pcle_torch.pipeline.corpus import reading
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.simulate.cohort import write_cohort
from tests.cohorts import QUICK, quick_settings, texture, texture_cohort, write_rows


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("videos"), patients=4, field=224)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}


def test_mosaics_follow_the_simulated_motion(pcle, videos, tmp_path):
    errors = []
    for video in sorted(videos.glob("recordings/*.mp4")):
        assert pcle("mosaic", video, "--output", tmp_path)[0] == 0
        listing = json.loads((tmp_path / "mosaics.json").read_text())
        truth = np.loadtxt(videos / "motion" / f"{video.stem}.csv", delimiter=",", skiprows=1)
        assert sum(listing["left_out"].values()) <= (truth[:, 3] == 0).sum()
        assert {m["path"] for m in listing["mosaics"]} == {f.name for f in tmp_path.glob("*.png")}
        for mosaic in listing["mosaics"]:
            true = truth[mosaic["stored_frames"]]
            assert true[:, 3].all()
            steps = [np.hypot(*np.diff(x, axis=0).T) for x in (mosaic["centres"], true[:, :2])]
            errors += list(abs(steps[0] - steps[1]))
    assert len(errors) > 80 and np.median(errors) < 0.5


def test_a_video_finds_its_own_case(pcle, videos, tmp_path):
    assert pcle("train", f"data.cohort={videos}", f"output={tmp_path}", *QUICK)[0] == 0
    video = sorted(videos.glob("recordings/*.mp4"))[0]
    awkward = shutil.copy(video, tmp_path / "é, [1]=a b:%d.mp4")
    (result,) = json.loads(pcle("query", tmp_path, awkward, "--json")[1])
    assert result["neighbours"][0]["id"] == video.stem
    assert result["neighbours"][0]["distance"] < 1e-4
    assert max(int(row["distinct_frames"]) for row in rows_of(tmp_path / "recordings.csv")) > 10


def test_key_frames_and_regions_are_parts_of_the_mosaics(videos):
    cases = [c for c in Cohort.read(videos).cases if c.recordings[0].path.suffix == ".mp4"][:2]
    settings = Settings()
    whole = [m.mask.sum() for m in Corpus(cases, settings).mosaics(0)]
    settings.mosaic.describe = "key_frames"
    frames = [m.mask.sum() for m in Corpus(cases, settings).mosaics(0)]
    assert all(0.8 < area / (np.pi * 112**2) < 1 for area in frames) and max(whole) > max(frames)
    settings.mosaic.roi = True
    assert all(m.mask.all() and min(m.mask.shape) > 130 for m in Corpus(cases, settings).mosaics(0))


def test_a_rest_does_not_change_the_signature(stored_atlas, tmp_path):
    ground = np.hstack([texture(4.0, 0, 240), texture(2.0, 1, 240)])[:160]
    rng, atlas, signatures = np.random.default_rng(0), Atlas.load(stored_atlas), []
    for rest in (0, 100):
        stops = [0] * rest + list(range(0, 320, 10))
        frames = (ground[:, x : x + 160] + rng.normal(0, 4, (160, 160)) for x in stops)
        write_video(tmp_path / "v.mp4", (f.clip(0, 255).astype(np.uint8) for f in frames), 12, 12)
        signatures.append(atlas.examine([tmp_path / "v.mp4"]).output(atlas.method.signature))
    assert (signatures[0] - signatures[1]).abs().sum() < 0.15


def test_an_interrupted_run_resumes_from_the_cache(videos, tmp_path, monkeypatch):
    cases, settings = Cohort.read(videos).cases[:3], Settings(cache=str(tmp_path))
    Corpus(cases[:2], settings)
    opened, original = [], reading.open_clip
    monkeypatch.setattr(reading, "open_clip", lambda *a: opened.append(a[0]) or original(*a))
    Corpus(cases, settings)
    assert opened == [cases[2].recordings[0].path]


def test_bad_recordings_are_named_and_can_be_skipped(pcle, tmp_path):
    cohort = texture_cohort(tmp_path / "cohort")
    (cohort / "p0-0.png").write_bytes(b"not an image")
    Image.fromarray(texture(1.0, 0, 20)).save(cohort / "p1-0.png")
    words = [f"data.cohort={cohort}", f"output={tmp_path}", "protocol.folds=2", *QUICK]
    status, _, error = pcle("evaluate", *words)
    assert status == 2 and "p0-0.png" in error and "data.skip_bad=true" in error
    for command in ("train", "evaluate"):
        status, out, _ = pcle(command, *words, "data.skip_bad=true")
        assert status == 0 and "p0-0.png" in out and "p1-0.png" in out
        skipped = [row["id"] for row in rows_of(tmp_path / "recordings.csv") if row["skipped"]]
        assert skipped == ["p0-0", "p1-0"]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["cohort"]["cases"], len(metrics["skipped"])) == (14, 2)
    assert pcle("query", tmp_path, cohort / "p0-0.png")[0] == 2


def test_check_lists_every_problem_at_once(pcle, tmp_path):
    texture_cohort(tmp_path, lambda _, row: row.update({"concept:flat": "yes"}))
    (tmp_path / "p0-0.png").unlink()
    (tmp_path / "p1-0.png").write_bytes(b"")
    shutil.copy(tmp_path / "p2-0.png", tmp_path / "p3-0.png")
    write_rows(tmp_path / "ratings.csv", [{"a": "p4-0", "b": "nobody", "score": 1}])
    status, out, error = pcle("check", tmp_path)
    assert status == 2 and "5 problems" in error
    for part in ("p0-0.png: no such file", "p1-0.png", "is a copy", "nobody", "always present"):
        assert part in out


def test_check_shows_classes_matches_and_stages(pcle, tmp_path):
    texture_cohort(tmp_path, lambda _, row: row.pop("patient"))
    status, out, _ = pcle("check", tmp_path, "data.patient_pattern=<patient>-<frame>.png", *QUICK)
    lines = [line.split() for line in out.splitlines()]
    assert status == 0
    for line in (["fine", "8", "4"], ["p0-0.png", "p0"], ["classifier", "yes"]):
        assert line in lines


@pytest.fixture
def own_atlas(stored_atlas, tmp_path):
    return shutil.copytree(stored_atlas, tmp_path / "atlas")


def test_add_indexes_without_refitting(pcle, own_atlas, tmp_path):
    before = json.loads((own_atlas / "atlas.json").read_text())
    new = texture_cohort(tmp_path / "new", patients=2, seed=1, prefix="n")
    assert pcle("add", own_atlas, new)[0] == 0
    after = json.loads((own_atlas / "atlas.json").read_text())
    assert (after["state"], after["cases"][:16]) == (before["state"], before["cases"])
    assert Atlas.load(own_atlas).query(new / "n1-0.png").neighbours[0].id == "n1-0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "already has the cases"),
        ({"prefix": "n"}, "already has the recordings"),
        ({"prefix": "n", "seed": 1, "classes": ["streaky"]}, "classes"),
    ],
)
def test_a_refused_add_changes_nothing(pcle, own_atlas, tmp_path, options, message):
    before = files_of(own_atlas)
    status, _, error = pcle("add", own_atlas, texture_cohort(tmp_path / "n", patients=1, **options))
    assert status == 2 and message in error and files_of(own_atlas) == before


def test_an_add_that_dies_leaves_the_atlas_whole(pcle, own_atlas, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(store, "write_json", full_disk)
    new = texture_cohort(tmp_path / "new", patients=1, seed=1, prefix="n")
    assert pcle("add", own_atlas, new)[0] == 2
    assert len(Atlas.load(own_atlas)) == 16


def test_concurrent_adds_both_count(own_atlas, tmp_path):
    def add(seed):
        new = texture_cohort(tmp_path / str(seed), patients=1, seed=seed, prefix=f"n{seed}")
        add_cases(own_atlas, Cohort.read(new), quick_settings())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, (1, 2, 3)))
    atlas = Atlas.load(own_atlas)
    assert len(atlas) == 22 and all(list(atlas.index.mosaics(row)) for row in range(22))
