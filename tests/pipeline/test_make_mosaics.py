"""Frames in memory give what the same frames in a file give."""

from dataclasses import asdict

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torch.testing import assert_close

from benchmarks.frames import moving_frames
from pcle_torch import Atlas, InputError, Settings, make_mosaics
from tests.cohorts import texture


@pytest.fixture(scope="module")
def frames():
    return torch.stack(list(moving_frames(12, 128)))


@pytest.fixture(scope="module")
def stack(frames, tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "frames.tif"
    tifffile.imwrite(path, frames.numpy(), photometric="minisblack")
    return path


@pytest.mark.parametrize(
    "form",
    [
        *(lambda x: x, torch.Tensor.numpy, list, lambda x: (frame.numpy() for frame in x)),
        *(lambda x: x[:, None], lambda x: x[:, None].expand(-1, 3, -1, -1)),
        lambda x: x[..., None].expand(-1, -1, -1, 3).numpy(),
    ],
)
def test_frames_in_any_usual_form_give_the_files_mosaics(frames, stack, form):
    before, expected = frames.clone(), make_mosaics(stack)
    assert max(expected[0].image.shape) > 128
    assert_close(make_mosaics(form(frames)), expected)
    assert frames.equal(before)


def test_floats_are_stretched_over_sixteen_bits(frames):
    [found], [expected] = make_mosaics(frames / 255), make_mosaics(frames)
    assert found.image.dtype == torch.uint16
    assert_close(found.mask.sum(), expected.mask.sum(), rtol=0.01, atol=0)


def test_a_mask_and_the_settings_are_used(frames):
    mask = np.zeros((128, 128), np.uint8)
    mask[30:100, 20:110] = 255
    [still] = make_mosaics(frames[0], mask=mask)
    assert still.image.equal(frames[0, 30:100, 20:110])
    settings = Settings()
    settings.mosaic.roi = True
    assert make_mosaics(frames, settings)[0].mask.all()
    with pytest.raises(InputError, match="mask has the shape"):
        make_mosaics(frames, mask=mask[1:])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((3, 64, 64), np.uint8), "three frames or colours"),
        ([], "no frames"),
        (7, "neither a path nor frames"),
        (np.zeros(9), "shape"),
        (["a.png", "b.png"], "A frame is"),
        ([np.zeros((64, 64)), np.zeros((64, 65))], "Frame 2"),
        (np.zeros((64, 64), np.uint8), "blank"),
    ],
)
def test_what_is_not_frames_is_named(source, message):
    with pytest.raises(InputError, match=message):
        make_mosaics(source)


def test_an_atlas_answers_frames_as_it_does_their_file(stored_atlas, frames, stack, tmp_path):
    atlas, still = Atlas.load(stored_atlas), texture(1, 99)
    Image.fromarray(still).save(tmp_path / "still.png")
    for pixels, file in ((frames, stack), (still, tmp_path / "still.png")):
        assert asdict(atlas.query(pixels)) == asdict(atlas.query(file)) | {"path": "frames"}
