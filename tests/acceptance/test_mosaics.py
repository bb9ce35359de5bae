import numpy as np
import pytest
import torch
from PIL import Image

from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.io.recordings.repeats import distinct
from pcle_torch.mosaic.field import tissue_mask
from pcle_torch.mosaic.image import cut_out
from pcle_torch.mosaic.pattern import remove_fibres
from tests.mosaic.scans import (
    likeness_to_tissue,
    neighbour_distances,
    scanned,
    swaying,
    watch_painting,
)
from tests.mosaic.test_chain import runs
from tests.mosaic.videos import errors, film, pair_correlations, stitch, texture, wander

pytestmark = pytest.mark.acceptance


def grey(path):
    return np.array(Image.open(path).convert("L"))


def colon_frames(real_data):
    clip = open_clip(real_data / "pcle" / "colon.mpeg")
    return np.stack([np.asarray(frame.pixels) for frame in distinct(clip.frames())])


def test_successive_frames_of_the_colon_video_agree(real_data):
    """Unbent frames are compared, so this is a measure of rigid placement."""
    frames = colon_frames(real_data)
    mosaics, stitcher = stitch(frames, motion="rigid")
    scores = pair_correlations(frames, stitcher.field.numpy(), mosaics)
    print(f"median correlation {np.median(scores):.3f}; {(scores == -1).sum()} pairs not placed")
    assert len(scores) == 129
    assert np.median(scores) >= 0.75
    assert max(len(m.frames) for m in mosaics) > 60
    assert sum(stitcher.left_out.values()) < 6


def test_the_colon_video_is_two_mosaics_whose_frames_agree(real_data, monkeypatch):
    painted = watch_painting(monkeypatch)
    mosaics, _ = stitch(colon_frames(real_data))
    distances = neighbour_distances(painted)
    print(f"{len(distances)} patches; median and 90%: {np.percentile(distances, [50, 90])} px")
    assert np.median(distances) <= 2
    kept = {frame for mosaic in mosaics for frame in mosaic.frames}
    # 21 is streaked and 123 to 129 are out of focus; in 122 the focus is going.
    assert set(range(130)) - kept - {122} == {21, *range(123, 130)}
    assert [mosaic.frames[0] for mosaic in mosaics] == [0, 22]


@pytest.mark.parametrize("images", ["glas/*.jpg", "pcle/stills/*.jpg", "rocks/*.jpg"])
def test_real_tissue_after_other_tissue_is_kept_and_apart(real_data, images):
    files, path = sorted(real_data.glob(images)), 100 + 100j + (9.3 + 2.1j) * np.arange(16)
    first = film(texture(0), path)
    for file in files[:: len(files) // 13]:
        image = 0.7 * grey(file) / 255
        height, width = image.shape
        middle = image[height // 4 : -height // 4, width // 4 : -width // 4]
        frames = np.concatenate([first, film(np.pad(middle, (0, 400), "reflect"), path)])
        found = runs(frames)
        assert found[0] == list(range(16))
        assert set().union(*found) == set().union(*runs(frames, rigid=True))


@pytest.mark.parametrize("images", ["glas/test*.jpg", "pcle/stills/*.jpg"])
def test_videos_cut_from_real_images_follow_their_paths(real_data, images):
    files, found = sorted(real_data.glob(images)), []
    for file in files[:: len(files) // 13]:
        image = 0.7 * grey(file) / 255
        height, width = image.shape
        size = min(256, height // 2)
        reach = complex((width - size) / 2 - 25, (height - size) / 4)
        path, angles = wander(complex(width, height) / 2, reach, 72)
        (mosaic,), _ = stitch(film(image, path, angles, size))
        found.append(errors(mosaic, path))
    steps, drifts = np.transpose(found)
    print(f"step errors {steps.round(2)} px; drifts {(100 * drifts).round(2)} %")
    assert steps.max() < 0.5
    assert drifts.max() < 0.01


@pytest.mark.parametrize(("shear", "least"), [((0, 0.9), 0.9), ((-0.6, 0), 0.9), ((0, 0), 0.95)])
def test_a_sheared_scan_gives_the_true_tissue(real_data, shear, least):
    found = []
    for file in sorted(real_data.glob("glas/test*.jpg"))[::16]:
        image = 0.8 * grey(file) / 255
        height, width = image.shape
        place = swaying(complex(width, height) / 2, complex(width - 274, height - 304) / 2, 56)
        frames = scanned(image, place, 56, 224, shear)
        (mosaic,), (rigid,) = (stitch(frames, motion=each)[0] for each in ("deformable", "rigid"))
        assert mosaic.shear == pytest.approx(shear, abs=0.05)
        found.append([likeness_to_tissue(each, image, place) for each in (mosaic, rigid)])
    print(f"shear {shear}: deformable, then rigid\n{np.transpose(found).round(3)}")
    assert np.min(found, 0)[0] >= least


def test_stills_with_no_honeycomb_are_left_alone(real_data):
    for file in sorted(real_data.glob("pcle/stills/*.jpg")):
        image = torch.from_numpy(grey(file))
        mosaic = cut_out(image, tissue_mask(image))
        assert remove_fibres(mosaic) is mosaic
