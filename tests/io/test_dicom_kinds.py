"""Series of DICOM files, the kinds of JPEG, and videos inside DICOM."""

from functools import partial

import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from pcle_torch.errors import InputError
from pcle_torch.io.recordings.opening import open_clip
from tests.io.recording_files import in_green, moving, read, write_coded, write_dicom, write_video

FRAMES = moving(12)
DEEP = FRAMES.astype(np.uint16) * 16 + 3
LOSSLESS = partial(imagecodecs.jpeg8_encode, lossless=True)


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "1.2.840.{}", "{}.IMA"])
def test_a_series_goes_by_instance_number(tmp_path, name):
    for number, frame in enumerate(DEEP):
        write_dicom(tmp_path / name.format(number * 5 % 12), frame, InstanceNumber=number)
    write_dicom(tmp_path / "report", DEEP[0], SOPClassUID=uid.BasicTextSRStorage)
    (tmp_path / "README").write_text("junk")
    assert np.array_equal(read(tmp_path), DEEP)
    assert open_clip(tmp_path).warnings == []


@pytest.mark.parametrize(
    ("key", "cause"), [("SeriesInstanceUID", "2 series"), ("PatientID", "2 patients")]
)
def test_a_folder_is_one_series_of_one_patient(tmp_path, key, cause):
    for k in range(4):
        write_dicom(tmp_path / f"{k}", DEEP[k], InstanceNumber=k, **{key: f"1.{k // 2}"})
    with pytest.raises(InputError, match=cause):
        open_clip(tmp_path)


def test_a_series_without_numbers_goes_by_time_or_says_so(tmp_path):
    for k in range(3):
        write_dicom(tmp_path / f"{3 - k}", DEEP[k], ContentTime=f"12000{k}")
    assert np.array_equal(read(tmp_path), DEEP[:3])
    write_dicom(tmp_path / "4", DEEP[3], ContentTime="120002")
    assert "names decide" in open_clip(tmp_path).warnings[0]


def test_a_folder_with_one_recording_and_oblong_pixels(tmp_path):
    write_dicom(tmp_path / "IM1", DEEP, PixelAspectRatio=[2, 1])
    assert np.array_equal(read(tmp_path), DEEP)
    assert "not square (0.5 " in open_clip(tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("syntax", "encode", "loss"),
    [
        (uid.JPEGExtended12Bit, partial(imagecodecs.jpeg8_encode, level=95, bitspersample=12), 8),
        (uid.JPEGLosslessSV1, partial(LOSSLESS, bitspersample=12), 0),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 0),
        (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="j2k"), 0),
    ],
)
@pytest.mark.filterwarnings("ignore:End of file")
def test_deep_jpeg(tmp_path, syntax, encode, loss):
    path = write_coded(tmp_path / "a", DEEP, syntax, [bytes(encode(frame)) for frame in DEEP])
    assert np.abs(read(path).astype(int) - DEEP).mean() <= loss
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        read(path)


def test_lossless_jpeg_keeps_signs_and_colours(tmp_path):
    signed, syntax = DEEP.astype(np.int16) - 2048, uid.JPEGLosslessSV1
    items = [LOSSLESS(frame.view(np.uint16) & 4095, bitspersample=12) for frame in signed]
    path = write_coded(tmp_path / "a", signed, syntax, items)
    assert np.array_equal(read(path), signed - signed.min())
    items = [LOSSLESS(frame, colorspace="RGB", outcolorspace="RGB") for frame in in_green(FRAMES)]
    assert np.array_equal(
        read(write_coded(path, in_green(FRAMES), syntax, items, "RGB", 8)), FRAMES
    )


@pytest.mark.parametrize(
    ("suffix", "codec", "syntax"),
    [
        ("mp4", "libx264", uid.MPEG4HP41),
        ("ts", "libx264", uid.MPEG4HP41F),
        ("h264", "libx264", uid.MPEG4HP422D),
        ("m2v", "mpeg2video", uid.MPEG2MPML),
        ("hevc", "libx265", uid.HEVCMP51),
    ],
)
@pytest.mark.parametrize("piece", [500, 1 << 20])
@pytest.mark.filterwarnings("ignore:End of file")
def test_video_in_dicom(tmp_path, suffix, codec, syntax, piece):
    options = {"x265-params": "log-level=none:pools=none"} if codec == "libx265" else {}
    whole = write_video(
        tmp_path / f"a.{suffix}", FRAMES, codec, rate=10, options=options
    ).read_bytes()
    items = [whole[at : at + piece] for at in range(0, len(whole), piece)]
    elements = {"bits": 8, "FrameTime": 100, "PixelSpacing": [5e-4] * 2}
    path = write_coded(tmp_path / "a", FRAMES, syntax, items, **elements)
    clip = open_clip(path)
    assert [frame.time for frame in clip.frames()] == pytest.approx(np.arange(12) / 10)
    assert (clip.rate, clip.pixel_size_um, clip.warnings) == (10, 0.5, [])
    assert np.abs(read(path, 0.2).astype(int) - FRAMES[2:]).mean() < 2.5
    clip = open_clip(write_coded(path, FRAMES, syntax, items, NumberOfFrames=20, **elements))
    assert len(list(clip.frames())) == 12
    assert "only 12 of the 20 frames" in clip.warnings[0]
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        read(path)
