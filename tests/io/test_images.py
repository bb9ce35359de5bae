import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import MAX_PIXELS
from pcle_torch.io.images import read_image, read_mask, to_grey, write_png

GREY = np.random.default_rng(0).integers(0, 256, (40, 56), np.uint8)
DEEP = np.random.default_rng(1).integers(0, 4096, (40, 56), np.uint16)
COLOUR = np.random.default_rng(2).integers(0, 256, (40, 56, 3), np.uint8)
VISIBLE = GREY > 60


def check(path, expected):
    np.testing.assert_array_equal(read_image(path).pixels.numpy(), expected, strict=True)


def save(path, array, mode=None, **options):
    image = Image.fromarray(array)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def save_tiff(folder, array, **options):
    tifffile.imwrite(folder / "image.tif", array, **options)
    return folder / "image.tif"


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [(suffix, mode) for suffix in ("png", "tif", "bmp") for mode in ("L", "P", "RGB", "RGBA")]
    + [("png", "LA"), ("tif", "LA"), ("tif", "CMYK")],
)
def test_grey_comes_back_exactly(tmp_path, suffix, mode):
    path = save(tmp_path / f"image.{suffix}", GREY, mode)
    check(path, GREY)
    assert read_image(path).alpha is None


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_palettes_and_single_bits(tmp_path, suffix):
    image = Image.frombytes("P", GREY.shape[::-1], GREY.tobytes())
    image.putpalette([level for index in range(256) for level in (0, 255 - index, 0)])
    image.save(tmp_path / f"palette.{suffix}")
    check(tmp_path / f"palette.{suffix}", 255 - GREY)
    check(save(tmp_path / f"bits.{suffix}", VISIBLE), VISIBLE * np.uint8(255))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_under_any_name(tmp_path, mode):
    path = save(tmp_path / "image.png", GREY, mode, format="JPEG", quality=100)
    np.testing.assert_allclose(read_image(path).pixels.int(), GREY, atol=3)


def test_jpeg_inside_tiff(tmp_path):
    path = save_tiff(
        tmp_path, np.dstack([GREY] * 3), compression="jpeg", compressionargs={"level": 100}
    )
    np.testing.assert_allclose(read_image(path).pixels.int(), GREY, atol=3)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_twelve_bits_in_png(tmp_path, channels):
    planes = [DEEP] * (3 if channels > 2 else 1) + [VISIBLE * np.uint16(9)] * (1 - channels % 2)
    path = tmp_path / "image.png"
    path.write_bytes(imagecodecs.png_encode(np.dstack(planes)))
    check(path, DEEP)
    assert (read_image(path).alpha is None) == bool(channels % 2)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
def test_twelve_bits_in_tiff(tmp_path, byteorder, compression):
    options = {"byteorder": byteorder, "compression": compression}
    for dtype in (np.uint16, np.int16, np.int32, np.float32, np.float64):
        check(save_tiff(tmp_path, DEEP.astype(dtype), **options), DEEP)
    check(save_tiff(tmp_path, np.dstack([DEEP] * 3), photometric="rgb", **options), DEEP)
    planar = {"photometric": "rgb", "planarconfig": "separate"}
    check(save_tiff(tmp_path, np.stack([0 * DEEP, DEEP, 0 * DEEP]), **planar, **options), DEEP)


def test_wide_values_are_stretched_over_16_bits(tmp_path):
    expected = np.array([[0, 13107, 65535, 0]], np.uint16)
    check(save_tiff(tmp_path, np.array([[0, 0.1, 0.5, np.nan]], np.float32)), expected)
    check(save_tiff(tmp_path, np.array([[-1, -0.6, 1, np.inf]])), expected)
    check(save_tiff(tmp_path, np.array([[0, 200_000, 1_000_000, 0]], np.int32)), expected)


def test_min_is_white(tmp_path):
    check(save_tiff(tmp_path, 255 - GREY, photometric="miniswhite"), GREY)
    check(save_tiff(tmp_path, 65535 - DEEP, photometric="miniswhite"), DEEP)
    check(save_tiff(tmp_path, ~VISIBLE, photometric="miniswhite"), VISIBLE * np.uint8(255))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_exif_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"image.{suffix}", GREY, exif=exif)
    with path.open("rb") as file:
        check(path, np.array(ImageOps.exif_transpose(Image.open(file))))
    assert read_image(path).pixels.shape == (GREY.shape if orientation < 5 else GREY.T.shape)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparency(tmp_path, suffix):
    path = save(tmp_path / f"image.{suffix}", np.dstack([GREY] * 3 + [VISIBLE * np.uint8(255)]))
    np.testing.assert_array_equal(read_image(path).alpha.numpy(), VISIBLE, strict=True)


@pytest.mark.parametrize("pixels", [GREY, DEEP])
def test_one_transparent_level(tmp_path, pixels):
    path = save(tmp_path / "image.png", pixels, transparency=int(pixels[0, 0]))
    np.testing.assert_array_equal(read_image(path).alpha.numpy(), pixels != pixels[0, 0])


def test_colour_becomes_luminance():
    np.testing.assert_allclose(to_grey(COLOUR), COLOUR @ [0.299, 0.587, 0.114], atol=0.501)


def test_green_keeps_its_range_beside_a_white_logo():
    green = np.dstack([0 * GREY, GREY, 0 * GREY])
    green[:4, :8] = 255
    np.testing.assert_array_equal(to_grey(green), green[..., 1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"imagej": True, "resolution": (2.5, 2.5), "metadata": {"unit": "um"}}, 0.4),
        ({"imagej": True, "resolution": (2.5, 2.5), "metadata": {"unit": "\\u00B5m"}}, 0.4),
        ({"imagej": True, "resolution": (2.5, 2.5), "metadata": {"unit": "micron"}}, 0.4),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.73}}, 0.73),
        ({"ome": True}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
    ],
)
def test_pixel_size(tmp_path, options, expected):
    path = save_tiff(tmp_path, GREY, **options)
    assert read_image(path).pixel_size_um == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_several_frames_are_refused(tmp_path, suffix):
    more = [Image.fromarray(GREY // 2), Image.fromarray(GREY // 3)]
    path = save(tmp_path / f"stack.{suffix}", GREY, save_all=True, append_images=more)
    with pytest.raises(InputError, match=r"stack.*3 frames"):
        read_image(path)


@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "truncate": True}, {"photometric": "minisblack", "planarconfig": "separate"}],
)
def test_a_stack_in_one_page_is_refused(tmp_path, options):
    with pytest.raises(InputError, match="5 frames"):
        read_image(save_tiff(tmp_path, np.stack([GREY] * 5), **options))


def test_a_thumbnail_is_not_a_frame(tmp_path):
    with tifffile.TiffWriter(tmp_path / "image.tif") as tiff:
        tiff.write(GREY)
        tiff.write(GREY[:9, :9], subfiletype=1)
    check(tmp_path / "image.tif", GREY)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    path = save(tmp_path / "huge.png", GREY)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 20_000, MAX_PIXELS // 20_000 + 1)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"huge\.png.*over the limit.*Crop"):
        read_image(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_pillows_own_limit_does_not_apply(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1 << 20)
    large = np.tile(GREY, (40, 30))
    check(save(tmp_path / f"large.{suffix}", large), large)
    assert Image.MAX_IMAGE_PIXELS == 1 << 20


@pytest.mark.parametrize("share", [0.002, 0.02, 0.5, 0.9])
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
def test_truncated_files(tmp_path, suffix, share):
    path = save(tmp_path / f"cut.{suffix}", COLOUR)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\..*cut short.*again"):
        read_image(path)


def test_what_is_not_an_image(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.png").write_text("file,label")
    (tmp_path / "folder.png").mkdir()
    causes = {"empty": "is empty", "text": "not a PNG", "folder": "a folder", "lost": "no such"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=rf"{name}\.png: .*{cause}"):
            read_image(tmp_path / f"{name}.png")


@pytest.mark.parametrize("pixels", [GREY, DEEP, DEEP.T, GREY[::2, ::3]])
def test_png_round_trip(tmp_path, pixels):
    file = io.BytesIO()
    write_png(file, torch.from_numpy(pixels))
    (tmp_path / "image").write_bytes(file.getvalue())
    check(tmp_path / "image", pixels)


def test_floats_are_not_written(tmp_path):
    with pytest.raises(InputError, match="float32"):
        write_png(tmp_path / "image.png", torch.zeros(4, 4))


def test_masks(tmp_path):
    path = tmp_path / "mask.png"
    write_png(path, torch.from_numpy(VISIBLE))
    np.testing.assert_array_equal(read_mask(path, GREY.shape).numpy(), VISIBLE, strict=True)
    faint_blue = np.dstack([0 * VISIBLE, 0 * VISIBLE, VISIBLE]).astype(np.uint8)
    np.testing.assert_array_equal(read_mask(save(path, faint_blue), GREY.shape), VISIBLE)
    with pytest.raises(InputError, match=r"mask\.png.*56 × 40.*57 × 40"):
        read_mask(path, (40, 57))
    with pytest.raises(InputError, match=r"mask\.png.*empty"):
        read_mask(save(path, 0 * GREY), GREY.shape)


def test_real_frames_match_pillow(real_data):
    for path in [real_data / "pcle/exports/vessel.png", real_data / "pcle/stills/original37.jpg"]:
        with Image.open(path) as image:
            check(path, np.array(image.convert("L")))
