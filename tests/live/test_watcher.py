from dataclasses import asdict, replace
from itertools import pairwise

import pytest
import torch
from PIL import Image

from pcle_torch import Atlas, Cohort, make_mosaics
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.live import recent, spools
from tests.cohorts import quick_settings
from tests.live.probes import (
    BAND,
    BLANK,
    DISC,
    RATE,
    SIDE,
    STEP,
    check_same,
    follow,
    seconds_at,
    sweep,
    write,
)
from tests.web.serving import video_cohort

LESION = seconds_at(2 * BAND), seconds_at(3 * BAND)
CROSSING = SIDE / STEP / RATE  # the seconds that a border is in view


def decoded(file):
    return [frame.pixels for frame in open_clip(file).frames()]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """One long mosaic, a fifth of which is a lesion. The probe is lifted before the end."""
    frames = [*sweep("fine", "fine", "coarse", "fine", "fine"), *[BLANK] * 20]
    return write(tmp_path_factory.mktemp("sweep") / "sweep.mp4", frames)


@pytest.fixture(scope="module")
def updates(atlas, file):
    return follow(atlas, decoded(file))


def test_a_border_inside_one_mosaic_shows_while_it_is_in_view(updates):
    live = [update for update in updates if update.state == "tissue"]
    assert live[-1].overview.mosaic.mask.shape[1] > 4 * live[-1].overview.mosaic.mask.shape[0]
    clear = [x for x in live if min(abs(x.time - edge) for edge in LESION) > CROSSING / 2]
    assert len(clear) > 100
    for update in clear:
        assert update.result.label == ("coarse" if LESION[0] < update.time < LESION[1] else "fine")


def test_the_answer_is_of_the_window_that_is_drawn(atlas):
    there = sweep("fine", "coarse")
    updates = follow(atlas, [*there, *there[::-1], *sweep("coarse", seed=7)[:4]])[:-1]
    for update in updates[::7] + updates[-4:]:
        (image, mask), window = update.overview.mosaic, update.overview.window
        left, top, right, bottom = (
            round(share * side) for share, side in zip(window, mask.shape[::-1] * 2, strict=True)
        )
        drawn = recent.cut_out(image[top:bottom, left:right], mask[top:bottom, left:right])
        (alone,) = atlas.answer(atlas.examine_mosaics([drawn]), segments=False)
        assert update.result.probabilities == pytest.approx(alone.probabilities, abs=1e-4)
    # The window follows the probe back over painted tissue, and on to the next mosaic at once.
    ends = len(there) - 1, 2 * len(there) - 1, -1
    assert [updates[i].result.label for i in ends] == ["coarse", "fine", "coarse"]


def test_the_timeline_grows_within_a_mosaic_and_keeps_its_mark(updates):
    live = [update.result for update in updates[:-1]]
    counts = [len(result.segments) for result in live]
    assert {after - before for before, after in pairwise(counts)} == {0, 1}
    assert counts[-1] == pytest.approx(len(updates[-1].result.segments), abs=2)
    assert all(a.start < a.end <= b.start for a, b in pairwise(live[-1].segments))
    first = next(i for i, result in enumerate(live) if result.findings)
    assert LESION[0] - CROSSING / 2 < updates[first].time < LESION[1]
    assert all(len(result.findings) == 1 for result in live[first:])
    assert (updates[-2].state, live[-1].label) == ("no_tissue", None)
    (finding,) = live[-1].findings
    assert finding.label == "coarse"
    assert (finding.start, finding.end) == pytest.approx(LESION, abs=CROSSING)
    assert f"{finding.start:.1f} to {finding.end:.1f} s looks coarse" in live[-1].warnings[0]


def test_the_summary_is_the_query_although_the_probe_was_lifted(atlas, file, updates):
    summary, expected = updates[-1].result, atlas.query(file)
    check_same(asdict(replace(summary, path=str(file))), asdict(expected))
    assert (summary.label, [x.label for x in summary.findings]) == ("fine", ["coarse"])
    height, width = updates[-1].overview.mosaic.mask.shape
    assert (width > 8 * height, updates[-1].overview.window) == (True, (0, 0, 1, 1))


def test_the_summary_follows_the_atlas_the_scale_and_the_mask(tmp_path):
    settings = quick_settings(pixel_size_um=1.0)
    settings.mosaic.roi, settings.data.positive = True, "coarse"
    atlas, mask = Atlas.fit(Cohort.read(video_cohort(tmp_path)), settings), DISC.copy()
    mask[:20] = False
    Image.fromarray(mask).save(tmp_path / "mask.png")
    file = write(tmp_path / "two.mp4", [*sweep("fine"), *sweep("coarse", seed=3)])
    summary = follow(atlas, decoded(file), pixel_size_um=0.8, mask=tmp_path / "mask.png")[-1].result
    expected = atlas.query(file, pixel_size_um=0.8, mask=tmp_path / "mask.png")
    check_same(asdict(replace(summary, path=str(file))), asdict(expected))
    *live, ended = follow(atlas, sweep("fine")[:6], field_um=96, mask=tmp_path / "mask.png")
    for result in live[-1].result, ended.result:  # the disc is 120 px across
        assert (result.scale.source, result.scale.pixel_size_um) == ("field", pytest.approx(0.8))


def test_the_summary_shows_every_mosaic_at_one_scale(atlas):
    frames = [*sweep("fine", "fine", "fine"), *sweep("coarse", seed=3)]
    frames = [frame.astype("uint16") * 200 for frame in frames]
    image, mask = follow(atlas, frames)[-1].overview.mosaic
    areas = [int(mosaic.mask.sum()) for mosaic in make_mosaics(frames, atlas.settings)]
    assert (len(areas), image.dtype) == (2, torch.uint16)
    assert int(mask.sum()) == sum(areas)


def test_a_probe_that_rests_or_goes_back_adds_nothing(atlas, monkeypatch):
    there, noise = sweep("fine", "fine"), torch.Generator().manual_seed(0)
    monkeypatch.setattr(recent, "LONGEST", 2 * len(there) + 4)  # the mosaic is begun again
    still = torch.as_tensor(there[0])
    resting = [still + torch.randint(3, still.shape, generator=noise).byte() for _ in range(15)]
    updates = follow(atlas, [*there, *there[::-1], *resting, *[BLANK] * 6])
    counts = [len(update.result.segments) for update in updates[:-1]]
    assert counts[len(there)] >= 3
    assert counts[len(there) : 2 * len(there)] == [counts[len(there)]] * len(there)
    assert counts[-1] <= counts[len(there)] + 1  # what was left of the sweep
    assert updates[-2].result.segments[-1].end <= len(there) / RATE


def test_a_source_with_no_tissue_says_so_at_the_end(atlas):
    summary = follow(atlas, [BLANK] * 5)[-1]
    assert (summary.state, summary.result.label, summary.overview) == ("ended", None, None)
    assert "no frame is usable" in summary.result.warnings[0]


def test_a_full_disk_costs_the_summary_and_not_the_live_answers(atlas, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(spools, "IN_MEMORY", 0)
    monkeypatch.setattr(spools.FrameSpool, "_write", refuse)
    *live, summary = follow(atlas, sweep("coarse"))
    assert live[-1].result.label == "coarse"
    assert summary.result.label is None
    assert summary.result.segments == live[-1].result.segments != []
    assert "No space left" in summary.result.warnings[-1]
