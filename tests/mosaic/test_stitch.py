import gc

import numpy as np
import pytest
import torch
from scipy import ndimage

from pcle_torch.errors import InputError
from pcle_torch.mosaic import arrivals, registration
from pcle_torch.mosaic import stitch as stitching
from pcle_torch.mosaic.pattern import core_spacing
from pcle_torch.mosaic.stitch import Stitcher
from pcle_torch.settings.groups import MosaicSettings
from tests.mosaic.videos import disc, errors, film, stitch, texture, wander

TISSUE, OTHER = texture(0), texture(1)
LINE = 150 + 300j + (9.3 + 2.1j) * np.arange(40)


def new_area(mosaics):
    return sum(int((m.mosaic.mask if m.fresh is None else m.fresh).sum()) for m in mosaics)


@pytest.mark.parametrize(
    "options",
    [{}, {"size": 96}, {"size": 301}, {"border": False}, {"top": 4095}, {"top": 30}],
    ids=str,
)
def test_follows_a_known_path_with_rests_and_turns(options, device):
    path, angles = wander(450 + 350j, 150 + 70j, count=72)
    frames = film(TISSUE, path, angles, **options)
    (found,), stitcher = stitch(frames, device)
    step, drift = errors(found, path)
    assert found.frames == list(range(72))
    assert step < 0.25
    assert drift < 0.005
    assert abs(found.angles - angles).max() < 1
    image, mask = (plane.numpy() for plane in found.mosaic)
    assert image.dtype == frames.dtype
    assert not image[~mask].any()
    assert found.fresh is None
    field, true = stitcher.field.numpy(), disc(frames.shape[1])
    if options.get("border", True):
        assert not field[~true].any()
        assert field.sum() > 0.75 * true.sum()
    else:
        assert field.all()


def test_mosaic_is_the_tissue_and_is_as_sharp():
    (found,), _ = stitch(film(TISSUE, LINE + 0.5 + 0.5j, pattern=0, noise=0))
    image, mask = (plane.numpy() for plane in found.mosaic)
    left, top = np.round([150.5, 300.5] - np.array(found.centres[0])).astype(int)
    true = 255 * TISSUE[top : top + mask.shape[0], left : left + mask.shape[1]]
    assert np.corrcoef(image[mask], true[mask])[0, 1] > 0.995
    inner = ndimage.binary_erosion(mask)
    slopes = [np.gradient(plane.astype(float), axis=1)[inner].std() for plane in (image, true)]
    assert slopes[0] == pytest.approx(slopes[1], rel=0.08)


def test_slow_motion_is_not_held_by_the_pattern():
    path = 300 + 300j + 0.7 * np.arange(120)
    (found,), _ = stitch(film(TISSUE, path))
    step, drift = errors(found, path)
    assert step < 0.25
    assert drift < 0.01


def test_a_sudden_turn_is_followed():
    (found,), _ = stitch(film(TISSUE, LINE[:20], [0] * 10 + [13] * 10))
    assert found.angles[-1] == pytest.approx(13, abs=0.5)


def test_a_resting_probe_gives_one_field_in_bounded_memory():
    def tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    frames = torch.from_numpy(film(TISSUE, [300 + 300j] * 16, size=96))
    stitcher, counts = Stitcher(MosaicSettings(), torch.device("cpu")), []
    for rounds in (5, 15):
        assert not any(stitcher.push(frame) for _ in range(rounds) for frame in frames)
        counts.append(tensors())
    (found,) = stitcher.finish()
    assert counts[1] <= counts[0] + 16
    assert found.mosaic.mask.sum() == stitcher.field.sum()
    assert np.ptp(found.centres, axis=0).max() < 0.5


def test_bad_frames_are_counted_and_bridged():
    frames = film(TISSUE, LINE)
    frames[8] = 0
    frames[14] = 255 * disc(160)
    frames[20] = film(ndimage.uniform_filter1d(TISSUE, 30), LINE[20:21])[0]
    frames[30] = film(OTHER, LINE[:1])[0]
    (found,), stitcher = stitch(frames)
    assert stitcher.left_out == {"blank": 1, "saturated": 1, "smeared": 2}
    assert set(range(40)) - set(found.frames) == {8, 14, 20, 30}


@pytest.mark.parametrize("level", [0, 0.04])
def test_many_blank_frames_at_the_start(level):
    blank = film(np.full((200, 200), level), [100 + 100j] * 70, noise=0.01)
    (found,), stitcher = stitch(np.concatenate([blank, film(TISSUE, LINE)]))
    assert found.frames == list(range(70, 110))
    assert stitcher.left_out["blank"] == 70
    assert not stitcher.field.numpy()[~disc(160)].any()


def test_blank_and_empty_videos_give_nothing():
    assert stitch([])[0] == []
    mosaics, stitcher = stitch(np.zeros((20, 96, 96), np.uint8))
    assert (mosaics, stitcher.left_out["blank"], stitcher.stretch) == ([], 20, None)


def test_a_scene_change_cuts():
    mosaics, _ = stitch(np.concatenate([film(TISSUE, LINE[:20]), film(OTHER, LINE[:20])]))
    assert [m.frames for m in mosaics] == [list(range(20)), list(range(20, 40))]
    assert mosaics[1].fresh is None


@pytest.mark.parametrize("count", [1, 2, 3, 12])
def test_unrelated_frames_are_mosaics_of_their_own(count):
    places = [100 + 100j + 170 * (i % 4 + i // 4 * 1j) for i in range(count)]
    mosaics, _ = stitch(film(TISSUE, places))
    assert [m.frames for m in mosaics] == [[i] for i in range(count)]
    assert all(m.fresh is None for m in mosaics)
    assert all(torch.equal(m.mosaic.image, m.key_frame.image) for m in mosaics)


def test_tissue_counts_once_across_canvas_cuts_and_back():
    path = np.r_[LINE, LINE[::-1]]
    frames = film(TISSUE, path, np.linspace(0, 10, 80))
    whole, pieces = stitch(frames)[0], stitch(frames, canvas=256)[0]
    assert len(whole) == 1 < 3 < len(pieces)
    assert max(max(m.mosaic.mask.shape) for m in pieces) <= 256
    assert new_area(pieces) == pytest.approx(new_area(whole), rel=0.06)


def test_tissue_seen_again_after_a_loss_of_contact_counts_once():
    first, again = film(TISSUE, LINE), film(TISSUE, LINE[:25] + 4j, [8] * 25)
    mosaics, _ = stitch(np.concatenate([first, np.zeros_like(first[:5]), again]))
    assert len(mosaics) == 2
    assert mosaics[1].fresh.sum() < 0.08 * mosaics[1].mosaic.mask.sum()


def test_key_frame_is_from_the_middle():
    frames = film(TISSUE, LINE)
    (found,), stitcher = stitch(frames)
    image, mask = (plane.numpy() for plane in found.key_frame)
    field = stitcher.field.numpy()
    assert any(np.array_equal(image[mask], frame[field]) for frame in frames[17:23])


def test_live_use_grows_one_mosaic(device):
    path = np.delete(LINE, [5, 6, 17, 18, 19])
    stitcher, areas = Stitcher(MosaicSettings(), device), []
    for frame in torch.from_numpy(film(TISSUE, path)):
        assert stitcher.push(frame) + stitcher.flush() == []
        canvas = stitcher.stretch.canvas
        areas.append(int(canvas.part(canvas.box).mask.sum()))
    (found,) = stitcher.finish()
    assert areas == sorted(areas)
    assert areas[-1] > 3 * areas[0]
    assert errors(found, path)[1] < 0.01


def test_nothing_outside_a_given_mask_matters():
    mask = np.zeros((160, 160), bool)
    mask[30:130, 25:135] = True
    frames = film(TISSUE, LINE[:12], border=False)
    (plain,), (marked,) = (
        stitch(video, mask=torch.from_numpy(mask))[0]
        for video in (frames, np.where(mask, frames, 255))
    )
    assert torch.equal(plain.mosaic.image, marked.mosaic.image)
    assert plain.key_frame.mask.shape == (100, 110)


def test_fibres_are_removed_on_request():
    frames = film(TISSUE, LINE[:12])
    (raw,), (smooth,) = (stitch(frames, remove_fibres=choice)[0] for choice in (False, True))
    assert core_spacing(*raw.key_frame) == pytest.approx(5, rel=0.05)
    assert core_spacing(*smooth.key_frame) is core_spacing(*smooth.mosaic) is None


@pytest.mark.parametrize(
    ("shape", "dtype", "words"),
    [
        ((96, 96, 3), torch.uint8, "grey"),
        ((96, 96), torch.float32, "uint8 or uint16"),
        ((8, 96), torch.uint8, "at least 32"),
        ((96, 97), torch.uint8, "one size"),
    ],
)
def test_unfit_frames_are_refused(shape, dtype, words):
    stitcher = Stitcher(MosaicSettings(), torch.device("cpu"))
    stitcher.push(torch.zeros(96, 96, dtype=torch.uint8))
    with pytest.raises(InputError, match=f"Frame 2.*{words}"):
        stitcher.push(torch.zeros(shape, dtype=dtype))


def test_a_dim_stretch_survives_a_bright_one():
    frames = np.concatenate([film(TISSUE, LINE, top=30), film(OTHER, LINE[:10])])
    assert [len(m.frames) for m in stitch(frames)[0]] == [40, 10]


def test_hurried_stitching_follows_a_known_path_frame_by_frame():
    path, angles = wander(450 + 350j, 150 + 70j, count=72)
    stitcher, found = Stitcher(MosaicSettings(), torch.device("cpu"), hurried=True), []
    for frame in film(TISSUE, path, angles):
        found += stitcher.push(torch.from_numpy(frame)) + stitcher.flush()
    (found,) = found + stitcher.finish()
    step, drift = errors(found, path)
    assert found.frames == list(range(72))
    assert step < 1
    assert drift < 0.02


@pytest.mark.parametrize("way", ["many rounds at once", "little memory", "plain torch"])
def test_batches_and_kernels_change_no_result(way, monkeypatch):
    there, other = film(TISSUE, LINE, size=96), film(OTHER, LINE[:20], size=96)
    frames = np.concatenate([there // 4, other[:1], there[::-1], other, 0 * other[:3], there[:30]])
    frames[50], frames[60] = 0, other[9]
    expected, stitcher = stitch(frames, canvas=256)
    assert any(m.fresh is not None for m in expected)
    assert stitcher.left_out["smeared"]

    def limit(module, name, batch, most):
        real = getattr(module, name)

        def limited(*args):
            if len(args[batch]) > most:
                raise torch.OutOfMemoryError
            return real(*args)

        monkeypatch.setattr(module, name, limited)

    if way == "plain torch":
        monkeypatch.setenv("PCLE_KERNELS", "off")
    else:
        for module in (arrivals, registration, stitching):
            monkeypatch.setattr(module, "batch_size", lambda *_, on_cpu, most: most)
    if way == "little memory":
        limit(arrivals, "reduce_frames", 0, 5)
        limit(registration, "refine", 0, 3)
        limit(stitching, "follow", 1, 7)
    found, again = stitch(frames, canvas=256)
    assert again.left_out == stitcher.left_out
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.frames == theirs.frames
        assert np.allclose(ours.centres, theirs.centres, atol=0.01)
        assert new_area([ours]) == pytest.approx(new_area([theirs]), abs=10)
        assert (ours.mosaic.image.float() - theirs.mosaic.image).abs().mean() < 0.05
