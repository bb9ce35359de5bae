import struct
import traceback

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcle_torch.errors import InputError
from pcle_torch.io.recordings.opening import open_clip
from tests.io.recording_files import read

FRAMES = np.random.default_rng(0).integers(-200, 8000, (3, 4, 6)).astype("<i2")
PATIENT = "Zebedee-4711"
METADATA = {"patient_id": PATIENT, "width": 6, "height": 4, "framerate": 8, "fovx": 3, "fovy": 2}


def chunk(kind, payload):
    header = b"\n<CSTA\0\0" + struct.pack(">HI", kind, len(payload)) + b">\n"
    return header + payload + b"\n<CEND".ljust(16, b"\0")


def mkt(frames=FRAMES, **changes):
    index = struct.pack("<I", 3) + struct.pack("<3I", 2, 0, 48) * 3
    text = "\n".join(f"{key}={value}" for key, value in (METADATA | changes).items())
    body = b"".join(chunk(2, frame.tobytes()) + chunk(7, b"skipped") for frame in frames)
    return chunk(1, b"start") + body + chunk(5, index + text.encode() + b"\0\0")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("cellvizio") / "a.mkt"


def result_or_refusal(path, data):
    path.write_bytes(data)
    try:
        clip = open_clip(path)
        assert {tuple(frame.pixels.shape) for frame in clip.frames()} == {clip.shape}
        told = repr(vars(clip))
    except InputError as error:
        assert error.__cause__ is None  # the parser's own refusal, not a caught accident
        told = "".join(traceback.format_exception(error))
    assert PATIENT not in told


def test_frames_and_settings(path):
    path.write_bytes(mkt())
    clip = open_clip(path)
    assert (clip.shape, clip.rate, clip.count, clip.pixel_size_um) == ((4, 6), 8, 3, 0.5)
    assert "unverified" in clip.warnings[0]
    assert read(path).dtype == np.uint16
    assert np.array_equal(read(path), FRAMES.clip(min=0))
    assert np.array_equal(read(path, 0.1), FRAMES[1:].clip(min=0))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (mkt(width=7), "compressed"),
        (mkt(width=PATIENT), "no width and height"),
        (mkt(width=50_000, height=50_000), "over the limit"),
        (mkt(FRAMES[:2]), "2 of the 3 frames"),
    ],
    ids=["length", "width", "size", "index"],
)
def test_refusals_name_the_cause(path, data, cause):
    result_or_refusal(path, data)
    with pytest.raises(InputError, match=cause):
        open_clip(path)


def test_every_truncation_is_refused(path):
    whole = mkt()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError):
            open_clip(path)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(6, len(mkt())), st.integers(0, 4), st.binary(max_size=4))))
def test_any_edit_gives_a_result_or_a_refusal(path, edits):
    data = bytearray(mkt())
    for at, length, new in edits:
        data[at : at + length] = new
    result_or_refusal(path, data)


@given(st.lists(st.builds(chunk, st.sampled_from([1, 2, 5]), st.binary())), st.binary())
def test_any_chunks_give_a_result_or_a_refusal(path, chunks, tail):
    result_or_refusal(path, b"".join(chunks) + b"\n<CSTA" + tail)
    result_or_refusal(path, b"".join([chunk(1, tail), *chunks]))


@given(st.dictionaries(st.sampled_from(list(METADATA)), st.floats() | st.integers() | st.text()))
def test_any_settings_give_a_result_or_a_refusal(path, changes):
    result_or_refusal(path, mkt(**changes))
