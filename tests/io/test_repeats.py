from itertools import count, islice

import numpy as np
import pytest
import torch

from pcle_torch.io.recordings.clips import Frame
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.io.recordings.repeats import REACH, distinct
from tests.io.recording_files import moving, write_video


def kept(frames):
    stream = (Frame(number, None, torch.from_numpy(pixels)) for number, pixels in enumerate(frames))
    return [frame.number for frame in distinct(stream)]


def pulled_down(frames, source, stored, phase=0):
    """The frames at a higher rate, and the places where each first appears."""
    shown = (np.arange(len(frames) * stored // source) * source // stored)[phase:]
    return frames[shown], np.unique(shown, return_index=True)[1].tolist()


def lossy(frames):
    rng = np.random.default_rng(1)
    return np.rint(frames + rng.normal(0, 0.3, frames.shape)).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def colon(real_data):
    return list(open_clip(real_data / "pcle" / "colon.mpeg").frames())


def test_exact_repeats_go_wherever_they_are():
    assert kept([]) == []
    assert kept(moving(1)) == [0]
    assert kept(moving(1)[[0] * 40]) == [0]
    assert kept(moving(4).astype(np.uint16)[[0, 0, 1, 2, 2, 2, 3, 0]]) == [0, 2, 3, 6, 7]


@pytest.mark.parametrize("phase", [0, 1])
@pytest.mark.parametrize(("source", "stored"), [(12, 24), (12, 25), (12, 30), (18, 25), (12, 60)])
def test_lossy_repeats_go_and_slow_steps_stay(source, stored, phase):
    steps = np.random.default_rng(0).choice([0, 1, 4, 9], 60)
    frames, firsts = pulled_down(moving(60, steps=steps, noise=3), source, stored, phase)
    assert kept(lossy(frames)) == firsts


@pytest.mark.parametrize(
    "steps", [[0] * 60, [6] * 30 + [0] + [6] * 29, [6] * 20 + [0] * 20 + [6] * 20]
)
def test_a_resting_probe_keeps_its_frames(steps):
    assert kept(moving(60, steps=steps, noise=0.6)) == list(range(60))


def test_an_edit_that_breaks_the_cadence_loses_no_step():
    shown = np.delete(np.arange(80) // 2, 41)
    found = kept(lossy(moving(40, noise=3)[shown]))
    assert set(shown[found]) == set(range(40))
    assert len(found) <= 42


def test_the_look_ahead_is_bounded():
    frames, numbers = torch.from_numpy(moving(40)), count()
    next(islice(distinct(Frame(n, None, frames[n]) for n in numbers), 5, None))
    assert next(numbers) == 6 + REACH


def test_colon_has_130_distinct_frames(colon):
    assert [frame.number for frame in distinct(colon)] == list(range(0, 260, 2))


@pytest.mark.parametrize("length", [4, 9, 14, 130])
def test_colon_without_its_repeats_loses_nothing(colon, length):
    for start in range(0, 131 - length, 4):
        part = colon[::2][start : start + length]
        assert len(list(distinct(part))) == length


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize(("stored", "phase"), [(12, 0), (24, 0), (24, 1), (25, 0), (30, 1)])
def test_colon_re_encoded(colon, tmp_path, codec, stored, phase):
    slow = np.stack([frame.pixels[160:416, 160:416].numpy() for frame in colon[140:200:2]])
    frames, firsts = pulled_down(slow, 12, stored, phase)
    options = {"crf": "26", "preset": "veryfast"} if codec == "libx264" else {}
    path = write_video(tmp_path / "a.mp4", frames, codec, rate=stored, options=options)
    assert [frame.number for frame in distinct(open_clip(path).frames())] == firsts
