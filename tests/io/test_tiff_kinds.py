"""Colour tables, thumbnails, units, and OME-TIFF in several files."""

import matplotlib
import numpy as np
import pytest
import tifffile
from PIL import Image

from pcle_torch import draft_cohort
from pcle_torch.errors import InputError
from pcle_torch.io.images import read_image
from pcle_torch.io.recordings.folders import recording_digest
from pcle_torch.io.recordings.opening import open_clip
from tests.io.recording_files import moving, read

FRAMES = moving(4, (48, 72))
RAMP = np.arange(256, dtype=np.uint16)
JET = matplotlib.colormaps["jet"](RAMP, bytes=True)[:, :3]
SCRAMBLED = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


def check_still(path, expected):
    assert open_clip(path) is None
    assert np.array_equal(read_image(path).pixels, expected)


@pytest.mark.parametrize(
    "shown",
    [
        {"colormap": JET.T.astype("u2") * 256},
        {"colormap": np.stack([255 - RAMP] * 3) * 256},
        {"colormap": np.stack([0 * RAMP, RAMP // 32 * 32, 0 * RAMP]) * 256},
    ],
)
def test_imagej_colour_tables_are_for_display(tmp_path, shown):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[0], imagej=True, **shown)
    check_still(tmp_path / "a.tif", FRAMES[0])
    assert read_image(tmp_path / "a.tif").warnings == ()
    tifffile.imwrite(tmp_path / "b.tif", FRAMES, imagej=True, metadata={"axes": "TYX"}, **shown)
    assert np.array_equal(read(tmp_path / "b.tif"), FRAMES)


def test_imagejs_inverted_table_and_one_that_is_no_ramp(tmp_path):
    path, imagej = tmp_path / "a.tif", {"description": "ImageJ=1.54f\n", "metadata": None}
    tifffile.imwrite(path, FRAMES[0], photometric="miniswhite", **imagej)
    check_still(path, FRAMES[0])
    tifffile.imwrite(path, FRAMES[0], imagej=True, colormap=SCRAMBLED.T.astype("u2") * 256)
    assert "no ramp" in read_image(path).warnings[0]


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
def test_false_colours_give_their_indices_and_a_palette_its_colours(tmp_path, suffix):
    image, path = Image.fromarray(FRAMES[0]), tmp_path / f"a.{suffix}"
    image.putpalette(JET.tobytes())
    image.save(path)
    check_still(path, FRAMES[0])
    image.putpalette(SCRAMBLED.tobytes())
    image.save(path)
    luminance = SCRAMBLED[FRAMES[0]] @ [0.299, 0.587, 0.114]
    assert np.abs(read_image(path).pixels.numpy() - luminance).max() < 0.51


@pytest.mark.parametrize("marked", [0, 1])
@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("small", [FRAMES[0, ::5, ::5], np.zeros((32, 32, 3), np.uint8)])
def test_a_thumbnail_may_come_first(tmp_path, marked, metadata, small):
    for name, pixels in ("still.tif", FRAMES[0]), ("stack.tif", FRAMES):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            tiff.write(small, subfiletype=marked, metadata=metadata)
            tiff.write(pixels, photometric="minisblack", metadata=metadata)
    check_still(tmp_path / "still.tif", FRAMES[0])
    assert np.array_equal(read(tmp_path / "stack.tif"), FRAMES)


def test_a_picture_under_its_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(FRAMES[0, :9, :9], subfiletype=1, subifds=1, metadata=None)
        tiff.write(FRAMES[0], metadata=None)
    check_still(tmp_path / "a.tif", FRAMES[0])


def test_frames_beside_an_overview_are_no_thumbnails(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for pixels in (np.tile(FRAMES[0], (2, 2)), *FRAMES):
            tiff.write(pixels, metadata=None)
    with pytest.raises(InputError, match="frame 2 is 72 × 48"):
        read(tmp_path / "a.tif")


@pytest.mark.parametrize(("unit", "size"), [("nm", 500), ("mm", 5e-4), ("cm", 5e-5), ("µm", 0.5)])
@pytest.mark.parametrize("stretch", [1, 2])
def test_units_and_pixels_that_are_not_square(tmp_path, unit, size, stretch):
    sides = {"X": size, "Y": size * stretch}
    ome = {f"PhysicalSize{axis}": side for axis, side in sides.items()}
    ome |= {f"{key}Unit": unit for key in ome}
    resolution = [1 / side for side in sides.values()]
    for kind, metadata in (
        ({"ome": True}, ome),
        ({"imagej": True, "resolution": resolution}, {"unit": unit.replace("µ", "u")}),
    ):
        tifffile.imwrite(tmp_path / "a.tif", FRAMES[0], metadata=metadata, **kind)
        tifffile.imwrite(tmp_path / "b.tif", FRAMES, metadata=metadata | {"axes": "TYX"}, **kind)
        for found in read_image(tmp_path / "a.tif"), open_clip(tmp_path / "b.tif"):
            assert found.pixel_size_um == pytest.approx(0.5)
            assert ["not square (0.5 " in text for text in found.warnings] == [True] * (stretch - 1)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_dots_per_inch_give_a_shape_but_no_size(tmp_path, suffix):
    Image.fromarray(FRAMES[0]).save(tmp_path / f"1.{suffix}", dpi=(100, 200))
    for found in read_image(tmp_path / f"1.{suffix}"), open_clip(tmp_path):
        assert found.pixel_size_um is None
        assert "not square (2 times as wide" in found.warnings[0]


def ome_xml(names, each, own):
    planes = "".join(
        f'<TiffData FirstT="{k * each}" IFD="0" PlaneCount="{each}">'
        f'<UUID FileName="{name}">urn:uuid:{k}</UUID></TiffData>'
        for k, name in enumerate(names)
    )
    return (
        f'<OME xmlns="{NAMESPACE}" UUID="urn:uuid:{own}"><Image><Pixels Type="uint8" SizeX="72" '
        'SizeY="48" SizeZ="1" SizeC="1" SizeT="4" TimeIncrement="0.125" PhysicalSizeX="0.5" '
        f'DimensionOrder="XYZCT">{planes}</Pixels></Image></OME>'
    )


def write_series(folder, each=1, master=None):
    """The files' names run against their order."""
    names = [f"{9 - k}.ome.tif" for k in range(4 // each)]
    for k, name in enumerate(names):
        xml = ome_xml(names, each, k)
        if master and master != name:
            xml = (
                f'<OME xmlns="{NAMESPACE}" UUID="urn:uuid:{k}">'
                f'<BinaryOnly MetadataFile="{master}"/></OME>'
            )
        pixels = FRAMES[k * each : (k + 1) * each]
        tifffile.imwrite(folder / name, pixels, description=xml, metadata=None)
    (folder / "all.companion.ome").write_text(ome_xml(names, each, "all"))
    return [folder / name for name in names]


@pytest.mark.parametrize("each", [1, 2])
@pytest.mark.parametrize("master", [None, "9.ome.tif", "all.companion.ome"])
def test_an_ome_series_is_read_from_its_folder_or_any_file(tmp_path, each, master):
    for path in (tmp_path, *write_series(tmp_path, each, master)):
        clip = open_clip(path)
        assert (clip.count, clip.rate, clip.pixel_size_um) == (4, 8, 0.5)
        assert np.array_equal(read(path), FRAMES)


def test_a_draft_lists_an_ome_series_once(tmp_path):
    write_series(tmp_path)
    tifffile.imwrite(tmp_path / "still.ome.tif", FRAMES[0])
    (tmp_path / "torn.tif").write_bytes(b"II*")
    paths = [row.path for row in draft_cohort(tmp_path).rows]
    assert paths == ["6.ome.tif", "still.ome.tif", "torn.tif"]


def test_an_ome_series_that_is_renamed_changed_or_incomplete(tmp_path):
    files = [file.rename(tmp_path / f"x{file.name}") for file in write_series(tmp_path)]
    assert np.array_equal(read(files[0]), FRAMES)
    before = recording_digest(files[0])
    files[2].write_bytes(files[2].read_bytes().replace(FRAMES[2].tobytes(), FRAMES[3].tobytes()))
    assert recording_digest(files[0]) != before
    Image.fromarray(FRAMES[0]).save(tmp_path / "z.png")
    with pytest.raises(InputError, match=r"series and other images \(z\.png\)"):
        open_clip(tmp_path)
    files[2].unlink()
    with pytest.raises(InputError, match=r"7\.ome\.tif, is not beside it"):
        open_clip(files[0])


def test_ome_metadata_is_never_read_as_pixels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[0], description="x", metadata=None)
    tifffile.tiffcomment(tmp_path / "a.tif", " " * 20_000 + ome_xml([], 1, 0))
    with pytest.raises(InputError, match="1 of its 4 frames"):
        open_clip(tmp_path / "a.tif")


def test_an_ome_series_stays_in_its_folder(tmp_path):
    write_series(tmp_path)
    (tmp_path / "in").mkdir()
    xml = ome_xml([f"../{9 - k}.ome.tif" for k in range(4)], 1, 0)
    tifffile.imwrite(tmp_path / "in/a.tif", FRAMES[0], description=xml, metadata=None)
    with pytest.raises(InputError, match="not beside it"):
        open_clip(tmp_path / "in/a.tif")
