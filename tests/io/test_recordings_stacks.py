"""TIFF stacks, folders of frames and DICOM."""

import sys

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from pydicom import uid

from pcle_torch.errors import InputError
from pcle_torch.io.recordings.folders import frame_files
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.pipeline.corpus.reading import Reading, recording_of
from pcle_torch.settings.groups import MosaicSettings
from tests.io.recording_files import in_green, moving, read, write_dicom

CPU = torch.device("cpu")
FRAMES = moving(12)
DEEP = FRAMES.astype(np.uint16) * 16 + 3
IMAGEJ = {"imagej": True, "metadata": {"axes": "TYX"}}
OME = {"ome": True, "metadata": {"axes": "TYX"}}
LAYOUTS = [
    {},
    {"metadata": None},
    {"compression": "lzw"},
    {"bigtiff": True, "byteorder": ">"},
    {"truncate": True},
    IMAGEJ,
    IMAGEJ | {"truncate": True, "byteorder": ">"},
    OME,
]


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_a_still_is_no_clip(tmp_path, suffix):
    Image.fromarray(FRAMES[0]).save(tmp_path / f"a.{suffix}")
    assert open_clip(tmp_path / f"a.{suffix}") is None


@pytest.mark.parametrize("layout", [{}, {"imagej": True}, {"ome": True}])
def test_a_colour_tiff_is_no_clip(tmp_path, layout):
    tifffile.imwrite(tmp_path / "a.tif", in_green(FRAMES[0]), **layout)
    assert open_clip(tmp_path / "a.tif") is None


def test_missing_and_empty_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.avi: there is no such file"):
        open_clip(tmp_path / "a.avi")
    with pytest.raises(InputError, match="holds no PNG"):
        open_clip(tmp_path)
    (tmp_path / "a.avi").touch()
    with pytest.raises(InputError, match=r"a\.avi: the file is empty"):
        open_clip(tmp_path / "a.avi")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stacks_are_read_whole_or_refused(tmp_path, layout):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, DEEP, **layout)
    assert np.array_equal(read(path), DEEP)
    whole = path.read_bytes()
    for share in (0.05, 0.2, 0.5, 0.98):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match="cut short"):
            read(path)


def test_a_stack_written_page_by_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for frame in in_green(FRAMES):
            tiff.write(frame)
    assert np.array_equal(read(tmp_path / "a.tif"), FRAMES)
    with pytest.raises(InputError, match="no frame rate"):
        open_clip(tmp_path / "a.tif", start=0.1)


def test_stacks_state_their_rate_and_pixel_size(tmp_path):
    imagej = {"axes": "TYX", "finterval": 0.125, "unit": "um"}
    ome = {"axes": "TYX", "TimeIncrement": 125, "TimeIncrementUnit": "ms", "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "a.tif", DEEP, imagej=True, resolution=(2, 2), metadata=imagej)
    tifffile.imwrite(tmp_path / "b.tif", DEEP, ome=True, metadata=ome)
    for path in tmp_path.iterdir():
        clip = open_clip(path, 0.5, 1)
        assert (clip.rate, clip.pixel_size_um, clip.count) == (8, 0.5, 4)
        assert np.array_equal(read(path, 0.5, 1), DEEP[4:8])


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}])
@pytest.mark.parametrize(("axes", "cause"), [("TCYX", "2 channels"), ("TZYX", "several depths")])
def test_channels_and_depths_are_not_time(tmp_path, kind, axes, cause):
    tifffile.imwrite(
        tmp_path / "a.tif", DEEP.reshape(6, 2, 48, 70), metadata={"axes": axes}, **kind
    )
    with pytest.raises(InputError, match=cause):
        open_clip(tmp_path / "a.tif")


def test_float_frames_share_one_scale(tmp_path):
    fading = (FRAMES * np.linspace(0.1, 1, 12)[:, None, None] / 300).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", fading)
    assert np.abs(read(tmp_path / "a.tif") - fading * 65535 / fading.max()).max() < 0.51


def test_folders_are_in_natural_order_without_junk(tmp_path):
    for number, frame in enumerate(DEEP):
        Image.fromarray(frame).save(tmp_path / f"im_{number}.png")
    for junk in ("Thumbs.db", ".DS_Store", "._im_1.png", "notes.txt"):
        (tmp_path / junk).write_text("junk")
    assert [file.name for file in frame_files(tmp_path)] == [f"im_{n}.png" for n in range(12)]
    assert np.array_equal(read(tmp_path), DEEP)
    assert {frame.time for frame in open_clip(tmp_path).frames()} == {None}
    Image.fromarray(DEEP[0, 1:]).save(tmp_path / "im_4.png")
    with pytest.raises(InputError, match=r"im_4\.png is 70 × 47 pixels"):
        read(tmp_path)
    (tmp_path / "im_4.png").write_text("junk")
    with pytest.raises(InputError, match=r"im_4\.png: this is not a PNG"):
        read(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["t_0", "t_0.125", "t_0.25", "t_0.5", "t_1", "t_1.05", "t_10.0"],
        ["t_-1.5s", "t_-0.25s", "t_0,125s", "t_0,25s"],
        ["0.50um_0.125", "0.50um_0.25", "0.50um_0.375"],
        ["t0.05", "t0.10", "t0.15"],
        ["site1.2", "site1.9", "site1.10", "site1.11", "site2.1"],
        ["12.59.58.5", "12.59.59.2", "12.59.59.11", "13.0.0.0"],
        ["im-1", "im-2", "im-10"],
    ],
)
def test_numbers_in_names_give_the_order(tmp_path, names):
    for name, frame in zip(names, FRAMES, strict=False):
        Image.fromarray(frame).save(tmp_path / f"{name}.png")
    assert np.array_equal(read(tmp_path), FRAMES[: len(names)])
    assert open_clip(tmp_path).warnings == []
    Image.fromarray(FRAMES[0]).save(tmp_path / "mask.png")
    assert "not named as one sequence" in open_clip(tmp_path).warnings[0]


def test_a_dim_frame_with_a_logo_is_made_grey_like_the_rest(tmp_path):
    colour = in_green(FRAMES)
    colour[0] //= 50
    colour[:, :8, :8] = 255
    for number, frame in enumerate(colour):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    assert np.array_equal(read(tmp_path), colour[..., 1])


@pytest.mark.parametrize("frames", [DEEP, np.tile(DEEP, (1, 3, 3))], ids=["small", "large"])
@pytest.mark.parametrize(
    "syntax",
    [None, uid.ImplicitVRLittleEndian, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian],
)
@pytest.mark.filterwarnings("ignore:End of file")
def test_dicom_is_read_whole_or_refused(tmp_path, syntax, frames):
    path = write_dicom(
        tmp_path / "IM1", frames, syntax=syntax, FrameTime=80, PixelSpacing=[7e-4] * 2
    )
    clip = open_clip(path)
    assert (clip.rate, clip.count, clip.pixel_size_um) == (12.5, 12, pytest.approx(0.7))
    assert np.array_equal(read(path), frames)
    whole = path.read_bytes()
    for length in (300, len(whole) // 2, len(whole) - 100):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            open_clip(path)


def test_dicom_colour_models(tmp_path):
    path = tmp_path / "a.dcm"
    assert np.array_equal(read(write_dicom(path, 4095 - DEEP[0], "MONOCHROME1")), DEEP[:1])
    assert np.array_equal(read(write_dicom(path, in_green(FRAMES), "RGB", 8)), FRAMES)
    signed = DEEP.astype(np.int16) - 1000
    assert np.array_equal(read(write_dicom(path, signed, bits=16)), signed - signed.min())
    ramp, palette = np.arange(255, -1, -1, dtype="<u2") * 257, {}
    for name, gain in (("Red", 0), ("Green", 1), ("Blue", 0)):
        palette[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{name}PaletteColorLookupTableData"] = (ramp * gain).tobytes()
    write_dicom(path, FRAMES, "PALETTE COLOR", 8, **palette)
    assert np.array_equal(read(path), ramp[FRAMES])


def test_a_folder_of_dicom_frames(tmp_path):
    for number, frame in enumerate(DEEP):
        write_dicom(tmp_path / f"{number}.dcm", frame)
    assert np.array_equal(read(tmp_path), DEEP)


def test_dicom_names_its_extra(tmp_path, monkeypatch):
    path = write_dicom(tmp_path / "a.dcm", DEEP)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"pcle_torch\[dicom\]"):
        open_clip(path)


def test_unrelated_stills_and_oblong_pixels_reach_the_user(tmp_path):
    def warnings(path):
        reading = Reading(path, recording_of(path, mask=field), MosaicSettings(), CPU)
        list(reading)
        return " ".join(reading.warnings)

    field = np.ones((128, 128), bool)
    for number, frame in enumerate(moving(6, field.shape, 6)):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    assert warnings(tmp_path) == ""
    for number in range(6):
        still = Image.fromarray(moving(1, field.shape, seed=number)[0])
        still.save(tmp_path / f"{number}.png", dpi=(100, 200))
    assert "unrelated stills" in warnings(tmp_path)
    assert "Its pixels are not square" in warnings(tmp_path / "0.png")
