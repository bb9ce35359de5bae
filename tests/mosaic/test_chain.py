"""Which frames are left out, and which are joined, when motion is not rigid."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy import ndimage

from pcle_torch.mosaic.arrivals import Arrivals
from pcle_torch.mosaic.chain import Chain
from pcle_torch.mosaic.probe import Probe, ProbeFinder
from pcle_torch.mosaic.registration import Pair, search
from pcle_torch.mosaic.sheared import match_sheared
from tests.mosaic.videos import disc, film, stitch, texture

TISSUE, OTHER = texture(0), texture(1)
LINE = 150 + 300j + (9.3 + 2.1j) * np.arange(40)
PIXELS = np.arange(160) - 79.5 + 1j * (np.arange(160)[:, None] - 79.5)


def view(image, centre, shear=0j, lines=PIXELS.imag):
    """A frame whose last line is `shear` fields of view from where its first one would put it."""
    z = centre + PIXELS + shear * lines
    return np.rint(255 * ndimage.map_coordinates(image, [z.imag, z.real], order=1) * disc(160))


def video(views):
    return np.array(views).astype(np.uint8)


def pairs_of(frames, rows, device="cpu"):
    probe = Probe(torch.from_numpy(disc(160)), None, torch.device(device))
    bands = probe.band(probe.logarithm(torch.tensor(np.array(frames), device=device).float()))
    return [Pair(bands[a], bands[b], 0 * bands[a]) for a, b in rows], probe


def runs(frames, *, rigid=False, batch=None):
    """The frames of each chain. With a `batch`, that many are linked at a time."""
    frames, left_out, found = torch.from_numpy(frames), Counter(), []
    arrivals = Arrivals(frames[0], torch.device("cpu"), ProbeFinder(None, False), left_out, False)
    chain, moves = Chain(left_out, 6, rigid=rigid), []
    for frame in frames:
        arrivals.add(frame)
    for probe, due in arrivals.release(True):
        for first in range(0, len(due), batch or len(due)):
            moves += chain.link(probe, due[first : first + (batch or len(due))])
    for move in moves + chain.cut(arrivals.pattern):
        found += [] if move.step else [[]]
        found[-1].append(move.shot.number)
    assert sum(map(len, found)) + left_out.total() == len(frames)
    return found


def streaks(seed):
    """What a jerk leaves: tissue that is seen once, squeezed along a diagonal."""
    image = ndimage.zoom(texture(seed, (900, 200)), (1 / 3, 1.5), order=1)
    return view(ndimage.rotate(image, 40, reshape=False, order=1), 150 + 150j)


def haze(seed):
    """Faint clouds over a bright ground, which are other ones in the next frame."""
    clouds = ndimage.gaussian_filter(texture(seed, (170, 170)), 1.5)
    return view(0.45 + 0.7 * (clouds - 0.45), 85 + 85j)


@pytest.mark.parametrize("lines", [PIXELS.imag, PIXELS.real], ids=["rows", "columns"])
@pytest.mark.parametrize("shear", [0.3, -0.25j, 0.2 + 0.2j])
def test_a_sheared_match_holds_where_a_rigid_one_fails(shear, lines, device):
    frames = view(TISSUE, 300 + 300j), view(TISSUE, 330 + 280j, shear, lines)
    pairs, probe = pairs_of(frames, [(0, 1)], device)
    (found,), (rigid,) = match_sheared(pairs, probe), search(pairs, probe.weight)
    assert found.score > 0.95 > 0.65 > rigid.score
    middle = -(30 - 20j) / 2  # of the overlap, in the moving frame
    true = 30 - 20j + middle + shear * (middle.imag if lines[0, 0] == lines[0, 1] else middle.real)
    assert abs(found.pose.shift + np.exp(1j * found.pose.angle) * middle - true) < 1.5


@pytest.mark.parametrize("blur", [0, 2, 4])
def test_no_shear_joins_unrelated_tissue(blur):
    image = ndimage.gaussian_filter(TISSUE, blur)
    frames = [view(image, complex(100 + 170 * (i % 5), 100 + 170 * (i // 5))) for i in range(9)]
    pairs, probe = pairs_of([*frames, 0 * frames[0]], [(a, b) for a in range(10) for b in range(a)])
    assert match_sheared(pairs, probe) == [None] * 45


def test_a_probe_that_changes_speed_stays_in_one_mosaic():
    shears = [0] * 8 + [0.3j, 0, -0.3j] + [0] * 5
    frames = video([view(TISSUE, place, s) for place, s in zip(LINE, shears, strict=False)])
    assert runs(frames, rigid=True) != runs(frames) == [list(range(16))]


@pytest.mark.parametrize("spoil", [streaks, haze])
@pytest.mark.parametrize("batch", [None, 1])
def test_spoilt_frames_are_left_out_and_bridged(spoil, batch):
    frames = video([view(TISSUE, place) for place in LINE[:26]])
    spoilt = [12, 13, 14, 15, 24, 25]
    frames[spoilt] = [spoil(seed) for seed in spoilt]
    assert runs(frames, batch=batch) == [[i for i in range(26) if i not in spoilt]]
    assert set(spoilt) & {frame for run in runs(frames, rigid=True) for frame in run}


def test_rigid_motion_keeps_such_frames():
    frames = video([*(view(TISSUE, place) for place in LINE[:10]), streaks(2), haze(3)])
    (_, *rest), stitcher = stitch(frames, motion="rigid")
    assert ([m.frames for m in rest], stitcher.left_out["smeared"]) == ([[10], [11]], 0)
    (_,), stitcher = stitch(frames)
    assert stitcher.left_out["smeared"] == 2


def test_no_bridge_leads_to_other_tissue():
    before, after = ([view(image, place) for place in LINE[:10]] for image in (TISSUE, OTHER))
    frames = video([*before, streaks(2), streaks(3), *after])
    assert runs(frames) == [list(range(10)), list(range(12, 22))]


def test_sharp_frames_that_match_nothing_are_kept():
    frames = video([view(TISSUE, place) for place in LINE[:20]])
    frames[10:13] = [view(OTHER, 100 + 100j + 200 * i) for i in range(3)]
    assert runs(frames) == [list(range(10)), [10], [11], [12], list(range(13, 20))]


def test_smooth_tissue_under_a_probe_too_fast_to_overlap_is_kept():
    fast = [view(OTHER, 100 + 100j), *map(haze, range(4))]
    frames = video([*(view(TISSUE, place) for place in LINE[:10]), *fast])
    assert [frame for run in runs(frames) for frame in run] == list(range(15))


def test_a_series_of_stills_is_not_judged():
    frames = video([view(TISSUE, 100 + 100j), view(TISSUE, 400 + 100j), streaks(2), haze(3)])
    assert runs(frames) == [[0], [1], [2], [3]]


@pytest.mark.parametrize(
    "lesion",
    [
        0.2 * OTHER,
        0.45 + 0.3 * (OTHER - 0.45),
        ndimage.gaussian_filter(OTHER, 3),
        ndimage.gaussian_filter(OTHER, (1, 8)),
        0.45 + OTHER - ndimage.gaussian_filter(OTHER, 2),
    ],
    ids=["dim", "faint", "smooth", "fibrous", "fine"],
)
def test_tissue_of_another_kind_is_kept_whole(lesion):
    frames = np.concatenate([film(TISSUE, LINE[:20]), film(lesion, LINE[:20])])
    assert runs(frames) == [list(range(20)), list(range(20, 40))]
