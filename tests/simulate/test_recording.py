"""Videos show what their truth says: the shear, the deformation, and when the lesion is seen."""

import csv

import av
import numpy as np
import pytest

from pcle_torch.cli.arguments import make_parser
from pcle_torch.cli.commands import simulate
from pcle_torch.simulate import lesion, recording
from pcle_torch.simulate.latent import Traits
from pcle_torch.simulate.probe import in_field
from pcle_torch.simulate.scan import Scan
from pcle_torch.simulate.video import RATE, Motion, film

FIELD = 64
AXIS = np.arange(FIELD) - (FIELD - 1) / 2


def displacements(scan, centres):
    """(T, FIELD, FIELD): how far what each pixel shows is from where a rigid frame has it."""
    places = scan.places(centres, np.zeros(len(centres)), FIELD, np.random.default_rng(0))
    return np.stack(list(places)) - (centres @ [1, 1j])[:, None, None] - AXIS - 1j * AXIS[:, None]


def frames_of(file):
    with av.open(str(file)) as video:
        return np.stack([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])


@pytest.mark.parametrize("shear", [0, 0.9, -0.5])
def test_a_filmed_line_leans_by_the_speed_times_the_shear(shear):
    canvas = np.full((80, 160), 0.2, np.float32)
    canvas[:, 79:82] = 1
    motion = Motion(np.array([[70.0, 40], [80, 40], [90, 40]]), np.zeros(3), np.ones(3, bool))
    frames = film(canvas, motion, FIELD, Traits(noise=0), np.random.default_rng(0), Scan(shear))
    line = (list(frames)[1][12:-12] > 150).astype(float)
    slope = np.polyfit(AXIS[12:-12], line @ AXIS / line.sum(1), 1)[0]
    assert slope == pytest.approx(-10 * shear / FIELD, abs=0.01)


def test_a_jump_shears_neither_of_its_frames():
    centres = np.array([[0.0, 0], [3, 4], [203, 4], [206, 8], [500, 0]])
    expected = np.array([3 + 4j] * 4 + [0])[:, None, None] * 0.9 * AXIS[:, None] / FIELD
    assert abs(displacements(Scan(0.9), centres) - expected).max() < 1e-9


def test_deformation_has_its_size_is_smooth_and_leaves_the_path_true():
    moved = displacements(Scan(deformation=0.02), np.zeros((200, 2)))
    inside = moved[:, in_field(FIELD)]
    assert inside.std() == pytest.approx(0.02 * FIELD, rel=0.1)
    assert abs(inside.mean(1)).max() < 1e-4
    assert abs(np.diff(moved, axis=1)).max() < 0.3  # nothing folds over
    assert 0.3 < np.diff(inside, axis=0).std() / inside.std() < 0.7


@pytest.mark.parametrize("border", lesion.BORDERS)
def test_the_lesion_is_seen_when_the_truth_says(border, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "render_tissue", lambda shape, *_: np.full(shape, 0.3))
    monkeypatch.setattr(lesion, "render_tissue", lambda shape, *_: np.full(shape, 0.9))
    recorder, file = recording.Recorder(FIELD, Scan(0.9, 0.008)), tmp_path / "v.mp4"
    truth = recorder.partial(file, {}, Traits(), 0.2, border, np.random.default_rng(1))
    frames = frames_of(file)
    bright = (frames[:, in_field(FIELD)] > 110).mean(1)
    assert abs(bright - truth.shares).max() < 0.08
    start, end = truth.times
    assert (end - start) * RATE / len(frames) == pytest.approx(0.2, abs=0.015)
    assert abs(np.flatnonzero(bright > 0.5)[[0, -1]] - [start * RATE, end * RATE - 1]).max() <= 1
    mixed = ((truth.shares > 0.02) & (truth.shares < 0.98)).sum()
    assert mixed > 15 if border == "sweep" else mixed == 0
    assert (~truth.motion.contact).sum() == (6 if border == "lift" else 0)


def test_the_command_writes_partial_lesions_and_their_times(tmp_path):
    flags = ["--patients=2", "--field=64", "--lesion-share=0.5", "--border=jump", "--shear=0"]
    simulate.run(make_parser().parse_args(["simulate", str(tmp_path), *flags]))
    cases, lesions = (
        {row["path"]: row for row in csv.DictReader((tmp_path / name).read_text().splitlines())}
        for name in ("cases.csv", "lesions.csv")
    )
    videos = {path: row["label"] for path, row in cases.items() if path.endswith(".mp4")}
    assert {len(frames_of(tmp_path / path)) for path in videos} == {60}
    expected = {path: 0.5 for path, label in videos.items() if label == "neoplastic"}
    assert 0 < len(expected) < len(videos)
    expected |= {"queries/simulated-neoplastic.mp4": 1, "queries/simulated-partial-1-jump.mp4": 0.2}
    shares = {
        path: (float(row["end"]) - float(row["start"])) * RATE / len(frames_of(tmp_path / path))
        for path, row in lesions.items()
    }
    assert shares == pytest.approx(expected, abs=0.001)
