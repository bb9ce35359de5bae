import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from pcle_torch.errors import InputError
from pcle_torch.io.images import read_image
from pcle_torch.mosaic.field import tissue_mask


def texture(shape, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return (110 + 30 * noise / noise.std()).clip(25, 255)


def distance(shape, row, column):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return np.hypot(rows - row, columns - column)


def sweep(shape, path, radius):
    """What a probe of this radius sees along a path of (row, column) points."""
    return np.any([distance(shape, *point) < radius for point in path], axis=0)


def jpeg(image, quality=75):
    file = io.BytesIO()
    Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))


def turn(image, angle, expand=False):
    turned = Image.fromarray(image.astype(np.float32)).rotate(
        angle, Image.Resampling.BILINEAR, expand
    )
    return np.array(turned)


def with_overlays(image, logo=(4, 4)):
    canvas = Image.fromarray(image.astype(np.uint8))
    draw = ImageDraw.Draw(canvas)
    draw.rectangle((*logo, logo[0] + 70, logo[1] + 20), fill=200)
    draw.text((canvas.width - 60, canvas.height - 24), "20 um", fill=255, font_size=18)
    draw.rectangle(
        (canvas.width - 60, canvas.height - 32, canvas.width - 8, canvas.height - 29), 255
    )
    return np.array(canvas)


def find(image):
    return tissue_mask(torch.from_numpy(np.ascontiguousarray(image))).numpy()


def check(mask, truth, rim=18, where=True):
    """Nothing outside the truth or on its rim, and everything that is well inside it."""
    depth = ndimage.distance_transform_edt(truth)
    assert np.count_nonzero(mask & (depth <= 1) & where) == 0
    assert np.count_nonzero(~mask & (depth > rim) & where) == 0


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


SHAPE = (420, 520)
ARC = np.linspace(0, 2 * np.pi, 13)
LOOP = [(210 + 130 * np.sin(angle), 260 + 170 * np.cos(angle)) for angle in ARC]
FIELDS = {
    "narrow disc": distance(SHAPE, 200, 270) < 150,
    "touching disc": distance(SHAPE, 209.5, 260) < 210,
    "clipped disc": distance(SHAPE, 210, 260) < 285,
    "concave mosaic": sweep(SHAPE, LOOP[:9], 65),
    "looping mosaic": sweep(SHAPE, LOOP, 65),
    "ring": np.abs(distance(SHAPE, 210, 260) - 150) < 50,
    "two pieces": sweep(SHAPE, [(120, 130), (160, 170), (220, 150)], 85)
    | sweep(SHAPE, [(280, 400)], 55),
    "mosaic off the edge": sweep(SHAPE, [(200, column) for column in range(0, 400, 60)], 90),
}
CHANGES = {
    "plain": lambda image: image.astype(np.uint8),
    "dim": lambda image: (0.3 * image).astype(np.uint8),
    "bright and lifted": lambda image: (2 * image + 40).clip(0, 255).astype(np.uint8),
    "12 bits": lambda image: (16 * image + 64).astype(np.uint16),
    "signed floats": lambda image: image / 127 - 1,
    "jpeg": jpeg,
    "lifted jpeg": lambda image: jpeg(image + 16),
    "noisy": lambda image: image + np.random.default_rng(1).normal(16, 2, image.shape),
    "noisy jpeg": lambda image: jpeg(image + np.random.default_rng(1).normal(0, 2, image.shape)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("field", FIELDS)
def test_finds_the_field(field, change):
    check(find(CHANGES[change](texture(SHAPE) * FIELDS[field])), FIELDS[field])


@pytest.mark.parametrize("angle", [1, 7, 45, 118])
@pytest.mark.parametrize("field", ["touching disc", "clipped disc", "looping mosaic"])
def test_black_corners_around_a_lifted_background(field, angle):
    image = turn(texture(SHAPE) * FIELDS[field] + 40, angle, expand=True).round()
    inner = np.pad(np.ones(np.subtract(image.shape, 8), bool), 4)  # thinner wedges are not seen
    check(find(image), turn(FIELDS[field], angle, expand=True) > 0.5, rim=24, where=inner)


@pytest.mark.parametrize("angle", [0, 30])
@pytest.mark.parametrize("radius", [218, 230, 250])
def test_a_disc_that_was_clipped_and_then_padded(radius, angle):
    truth = np.pad(distance(SHAPE, 210, 260) < radius, 50)
    check(find(turn(texture(truth.shape) * truth, angle)), turn(truth, angle) > 0.5, rim=24)


@pytest.mark.parametrize(
    ("field", "logo"), [("narrow disc", (52, 190)), ("concave mosaic", (14, 60))]
)
def test_overlays_are_outside_even_when_they_touch(field, logo):
    truth = FIELDS[field]
    check(find(with_overlays(texture(SHAPE) * truth, logo)), truth)


def test_a_bar_joined_to_a_mosaic_is_outside():
    truth = FIELDS["two pieces"]
    image = texture(SHAPE) * truth
    image[110:130, 200:400] = 255
    check(find(image), truth)


def test_a_disc_that_fades_to_black_is_whole():
    truth = FIELDS["touching disc"]
    fade = ((np.arange(SHAPE[1]) - 240) / 120).clip(0, 1)
    mask = find((texture(SHAPE) * truth * fade).astype(np.uint8))
    assert not mask[~truth].any()
    assert mask[distance(SHAPE, 209.5, 260) < 201].all()


@pytest.mark.parametrize("field", ["narrow disc", "mosaic off the edge"])
@pytest.mark.parametrize(("radius", "fade"), [(40, 25), (15, 1)])
def test_a_black_lumen_is_inside(field, radius, fade):
    lumen = ((distance(SHAPE, 200, 240) - radius) / fade).clip(0, 1)
    check(find(texture(SHAPE) * FIELDS[field] * lumen), FIELDS[field])


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        lambda image: image / 20,
        lambda image: (image - 100).clip(0),
        lambda image: 255 * (image / 255) ** 4,
    ],
    ids=["plain", "dark", "clipped", "skewed"],
)
def test_a_full_frame_is_all_tissue(change):
    assert find(change(texture(SHAPE)).astype(np.uint8)).all()


@pytest.mark.parametrize("level", [0, 16, 255])
def test_a_constant_image_is_blank(level):
    assert not find(np.full(SHAPE, level, np.uint8)).any()


def test_overlays_alone_are_blank():
    assert not find(with_overlays(np.zeros(SHAPE))).any()
    assert not find(jpeg(with_overlays(np.full(SHAPE, 16)))).any()


def test_a_thin_track_on_a_large_canvas():
    shape = (2600, 3300)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    offset = np.abs(rows - 1300 - 900 * np.sin(columns / 900))
    mask = find(np.tile(texture((260, 330)).astype(np.uint8), (10, 10)) * (offset < 120))
    assert not mask[offset >= 120].any()
    assert mask[:, 30:-30][offset[:, 30:-30] < 90].all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (2, 2), (5, 3), (12, 9)])
def test_tiny_images(shape):
    image = np.arange(np.prod(shape)).reshape(shape)
    assert find(image).shape == shape


@pytest.mark.parametrize(
    "dtype", [torch.uint16, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float64]
)
def test_any_dtype_gives_one_mask_on_the_same_device(dtype, device):
    image = torch.from_numpy((texture(SHAPE) * FIELDS["concave mosaic"]).astype(np.uint8))
    mask = tissue_mask(image.to(device, dtype))
    assert (mask.dtype, mask.device.type) == (torch.bool, device.type)
    assert torch.equal(mask.cpu(), tissue_mask(image))


def test_nan_is_background():
    truth = FIELDS["concave mosaic"]
    check(find(np.where(truth, texture(SHAPE), np.nan)), truth)


def test_a_batch_is_refused():
    with pytest.raises(InputError, match=r"\(1, 8, 8\).*\(H, W\)"):
        tissue_mask(torch.zeros(1, 8, 8))


def test_real_stills_give_their_disc_however_turned_and_lit(real_data):
    paths = sorted((real_data / "pcle" / "stills").glob("*.jpg"))
    assert len(paths) == 13
    from_centre = distance((576, 576), 287.5, 287.5)
    generator = np.random.default_rng(0)
    for path in paths:
        still = read_image(path).pixels.numpy()
        for gain, offset in [(1, 0), (0.3, 0), (2, 0), (0.3, 40), (0.7, 16), (2, 40)]:
            angle = generator.uniform(0, 360)
            mask = find(turn((gain * still.astype(float) + offset).clip(0, 255), angle).round())
            assert mask[from_centre < 268].all(), (path.name, gain, offset, angle)
            assert not mask[from_centre > 286].any(), (path.name, gain, offset, angle)


@pytest.mark.parametrize("name", ["mucus", "noisy", "vessel"])
def test_real_exports_lose_their_overlays(real_data, name):
    mask = find(read_image(real_data / "pcle" / "exports" / f"{name}.png").pixels.numpy())
    from_centre = distance(mask.shape, 168.5, 236.5)
    assert not mask[from_centre > 168].any()
    assert not mask[8:31, 8:182].any()  # the time stamp's box, which cuts into the disc
    assert mask[50:][from_centre[50:] < 158].all()


def test_real_histology_is_full_frames(real_data):
    paths = sorted((real_data / "glas").glob("*.jpg"))
    assert len(paths) == 165
    assert [path.name for path in paths if not tissue_mask(read_image(path).pixels).all()] == []


def test_dark_and_tightly_cropped_rocks_keep_their_outline(real_data):
    rocks = real_data / "rocks"
    paths = sorted([*rocks.glob("*Anthracite*"), *rocks.glob("*Obsidian*")])
    assert len(paths) > 20
    paths += [rocks / f"{name}.jpg" for name in ("I_Diorite_06", "I_Pegmatite_10", "S_Micrite_10")]
    for path in paths:
        rock = read_image(path).pixels.numpy()
        outline = ndimage.binary_fill_holes(ndimage.uniform_filter(rock.astype(float), 3) > 3)
        assert overlap(find(rock), ndimage.binary_erosion(outline, iterations=6)) > 0.9, path.name
