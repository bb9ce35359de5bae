"""What counts as tissue in screen captures, in dark tissue, and between noise and title cards."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from pcle_torch.mosaic.field import still_field
from pcle_torch.mosaic.probe import field_of
from pcle_torch.mosaic.stitch import Stitcher
from pcle_torch.settings.groups import MosaicSettings
from tests.mosaic.videos import disc, film, stitch, texture

TISSUE, OTHER = texture(0), texture(1)
LINE = 150 + 300j + (9.3 + 2.1j) * np.arange(12)
SQUARES = film(TISSUE, LINE, pattern=0, border=False)
DISC = disc(160)
DISCS = SQUARES * DISC
PICTURE = (255 * OTHER).astype(np.uint8)


def written(ground, at=(8, 4), size=14):
    image = Image.fromarray(ground.astype(np.uint8))
    ink = 0 if ground.mean() > 200 else 255
    ImageDraw.Draw(image).text(at, "DOE JANE 12", ink, font_size=size, stroke_width=size // 16)
    return np.array(image)


def captured(frames, field, level, second):
    """A screen with the frames on its right, and where their field lies on it."""
    screens = np.repeat(written(np.full((220, 380), level))[None], len(frames), 0)
    for index, screen in enumerate(screens if second else ()):
        screen[50:180, 15:175] = PICTURE[:130, 9 * index * (second == "moving") :][:, :160]
    truth = np.zeros(screens.shape[1:], bool)
    truth[40:200, 200:360] = field
    screens[:, truth] = frames[:, field]
    return screens, truth


def found(frames):
    return field_of(list(torch.from_numpy(np.array(frames))))


def check(field, truth):
    assert not field.mask[~truth].any()
    assert field.mask[ndimage.binary_erosion(truth, iterations=8)].all()


@pytest.mark.parametrize("second", [None, "still", "moving"])
@pytest.mark.parametrize("level", [0, 48, 255])
def test_a_disc_on_a_screen_is_found_alone(level, second):
    screens, truth = captured(DISCS, DISC, level, second)
    check(video := found(screens), truth)
    check(still := still_field(screens[0]), truth)
    assert bool(still.doubt) == bool(second)
    assert bool(video.doubt) == (second == "moving")


@pytest.mark.parametrize("level", [0, 48, 255])
def test_a_moving_rectangle_is_told_from_a_still_one(level):
    screens, truth = captured(SQUARES, np.ones((160, 160), bool), level, "still")
    check(field := found(screens), truth)
    assert (field.shape, field.doubt) == ("rectangle", None)
    assert still_field(screens[0]).doubt


def test_a_white_border_is_outside():
    check(still_field(np.pad(SQUARES[0], 30, constant_values=255)), np.pad(SQUARES[0] >= 0, 30))


@pytest.mark.parametrize("share", [50, 80, 95])
def test_dark_tissue_keeps_its_disc(share):
    dark = DISCS - np.minimum(DISCS, int(np.percentile(DISCS[:, DISC], share)))
    for field in still_field(dark[0]), found(dark):
        assert field.mask[DISC].mean() > 0.8
        assert field.mask[~DISC].mean() < 0.05


def test_an_inset_and_a_name_on_the_tissue_are_left_out_with_a_doubt():
    inset = DISCS.copy()
    inset[:, 100:, 100:] = PICTURE[:60, :60]
    name = written(np.zeros((160, 160)), (25, 70), 18)
    for frames, covered in (inset, inset[0] != DISCS[0]), (np.maximum(DISCS, name), name > 128):
        field = found(frames)
        assert "covers part" in field.doubt
        assert not field.mask[covered].any()
        assert field.mask[DISC].mean() > 0.6


def noise(count, grain=0.7):
    field = np.random.default_rng(0).normal(size=(count, 160, 160))
    field = ndimage.gaussian_filter(field, (0, grain, grain))
    return ((70 + 25 * field / field.std()).clip(0, 255) * DISC).astype(np.uint8)


def card(ground):
    return [written(ground + np.zeros((160, 160)), (20, 70), 20)] * 6


@pytest.mark.parametrize(
    "junk",
    [noise(6), card(0), card(90), card(PICTURE[:160, :160]), card(np.linspace(40, 160, 160))],
    ids=["noise", "black card", "grey card", "photograph", "gradient"],
)
def test_noise_and_title_cards_are_left_out_and_counted(junk):
    frames = np.concatenate([junk, DISCS[:6], junk, DISCS[6:]])
    (mosaic,), stitcher = stitch(frames)
    assert mosaic.frames == [*range(6, 12), *range(18, 24)]
    assert stitcher.left_out["blank"] == 12
    assert not stitcher.field.numpy()[~DISC].any()


def test_noise_is_no_tissue_when_live():
    stitcher = Stitcher(MosaicSettings(), torch.device("cpu"), hurried=True)
    for frame in torch.from_numpy(np.concatenate([noise(6), DISCS[:6], noise(6), DISCS[6:]])):
        assert stitcher.push(frame) + stitcher.flush() == []
    assert stitcher.stretch.frames == [*range(6, 12), *range(18, 24)]


@pytest.mark.parametrize("tissue", ["grainy", "sparse"])
def test_tissue_that_looks_like_noise_or_a_card_is_kept(tissue):
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=TISSUE.shape), 0.9)
    image = 0.4 + 0.15 * grain / grain.std() if tissue == "grainy" else 1.0 * (TISSUE > 0.66)
    frames = film(image, LINE, pattern=0, noise=0, border=False) * DISC
    assert [mosaic.frames for mosaic in stitch(frames)[0]] == [list(range(12))]
