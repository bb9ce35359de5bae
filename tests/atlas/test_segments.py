"""Answers in time and place, on videos of a probe over two textures."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError
from pcle_torch.atlas.examining import examine_case
from pcle_torch.atlas.findings import UNCALIBRATED, findings_in
from pcle_torch.atlas.places import Places
from pcle_torch.atlas.results import UNCHECKED
from pcle_torch.io.encoding import write_video
from pcle_torch.pipeline.views import descriptor_store
from tests.cohorts import SIGMAS, quick_settings, texture, texture_rows, write_rows

SIZE, STEP, RATE = 112, 8, 12
DISC = np.hypot(*(np.mgrid[:SIZE, :SIZE] - (SIZE - 1) / 2)) < SIZE / 2 - 2


def strip(*kinds, seed=50, width=200):
    tiles = [texture(SIGMAS[kind], [seed, i], width)[:SIZE] for i, kind in enumerate(kinds)]
    return np.concatenate(tiles, 1)


def sweep(tissue):
    return [tissue[:, x : x + SIZE] * DISC for x in range(0, tissue.shape[1] - SIZE + 1, STEP)]


def second(x):
    """When a sweep is centred on a column."""
    return (x - SIZE / 2) / STEP / RATE


LESION = strip("fine", "fine", "fine", "coarse", "fine")


@pytest.fixture(scope="module")
def atlas(stored_atlas):
    return Atlas.load(stored_atlas)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("lesion") / "lesion.mp4"
    write_video(path, iter(sweep(LESION)), RATE, 10)
    return path


@pytest.fixture(scope="module")
def run(atlas):
    return atlas.examine([sweep(LESION)])


def test_a_border_inside_one_mosaic_is_found_and_said_first(atlas, run):
    (result,) = atlas.answer(run)
    assert len(run.corpus.pieces[0]) == 1
    assert result.label == "fine"
    (finding,) = result.findings
    assert (finding.label, {x.label for x in finding.neighbours}) == ("coarse", {"coarse"})
    assert (finding.start, finding.end) == pytest.approx((second(600), second(800)), abs=0.6)
    assert f"from {finding.start:.1f} to {finding.end:.1f} s looks coarse" in result.warnings[0]
    assert finding.neighbours[0].id in result.warnings[0]
    assert "no frame rate" in result.warnings[1]
    assert UNCALIBRATED not in result.warnings
    assert min(x.box[0] for x in finding.places) == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize(("positive", "place"), [("coarse", 0), (None, -1)])
def test_a_part_that_gives_the_whole_its_class_is_pointed_out(atlas, run, positive, place):
    (result,) = atlas.answer(run)
    data = replace(atlas.settings.data, positive=positive)
    named = replace(atlas, settings=replace(atlas.settings, data=data))
    found = findings_in(named, result.segments, "coarse")
    assert [found.pop(place)] == result.findings
    assert {x.label for x in found} == {"fine"}


def test_segments_tile_the_time_and_share_the_tissue_equally(atlas, run):
    segments = atlas.answer(run)[0].segments
    assert [x.start for x in segments] == [0, *(x.end for x in segments[:-1])]
    assert segments[-1].end == pytest.approx(len(sweep(LESION)) / RATE, abs=1e-3)
    tissue = int(next(run.corpus.mosaics(0)).mask.sum())
    assert sum(x.area for x in segments) == pytest.approx(tissue, rel=0.05)
    field = run.corpus.pieces[0][0].track().field
    assert [x.area for x in segments] == pytest.approx([field] * len(segments), rel=0.2)


def test_a_resting_or_returning_probe_adds_nothing(atlas):
    frames, rng = sweep(strip("fine", "coarse")), np.random.default_rng(0)
    noise = rng.normal(0, 2, (60, SIZE, SIZE))
    rest = list(((frames[9] + noise).clip(1, 255) * DISC).astype(np.uint8))
    plain = atlas.query(frames).segments
    slow = atlas.query([*frames[:10], *rest, *frames[10:], *frames[::-1]]).segments
    assert [x.label for x in slow] == [x.label for x in plain]
    assert [x.area for x in slow] == pytest.approx([x.area for x in plain], rel=0.15)
    assert slow[-1].start == pytest.approx(plain[-1].start + 60 / RATE, abs=0.2)
    assert slow[-1].end < (len(frames) + 60 + 10) / RATE  # not to the end of the way back


def test_a_finding_ends_where_the_probe_goes_back_to_tissue_that_it_has_seen(atlas):
    healthy, lesion = sweep(strip(*["fine"] * 4)), sweep(strip("coarse", seed=51, width=240))
    result = atlas.query([*healthy[:-3], *lesion, *healthy[-20:]])
    (finding,) = result.findings
    assert len({x.mosaic for x in finding.places}) == 2  # the return shows a rim of new tissue
    assert finding.end == pytest.approx((len(healthy) - 3 + len(lesion)) / RATE, abs=0.1)


def test_a_uniform_video_raises_nothing(atlas):
    result = atlas.query(sweep(strip(*["fine"] * 8)))
    assert len(result.segments) > 15
    assert (result.findings, result.warnings) == ([], [UNCHECKED])


def test_segments_reuse_the_descriptors_and_leave_the_whole_alone(atlas, monkeypatch):
    calls, describe = [], descriptor_store.describe
    monkeypatch.setattr(descriptor_store, "describe", lambda *x: calls.append(1) or describe(*x))
    frames = sweep(strip("fine", "coarse"))
    result = atlas.query(frames)
    assert len(calls) == 1
    (bare,) = atlas.answer(atlas.examine([frames]), segments=False)
    assert (bare.segments, bare.probabilities) == ([], result.probabilities)
    scant = replace(atlas, settings=replace(atlas.settings, memory_mb=0))
    assert scant.query(frames).segments == result.segments


def test_a_stretch_has_the_words_of_the_descriptors_in_it(atlas, run):
    step = atlas.method.signature
    of_parts, parts = run.stretches(step)
    ((_, chunks),) = run.store.located(step.views()[0], [0])
    (chunk,), (patch,) = chunks, parts[3].patches
    cells = {tuple(cell) for cell in patch.cells.tolist()}
    inside = [(x // patch.cell, y // patch.cell) in cells for x, y in chunk.positions.tolist()]
    counts = step.lexicons(run)[0].vocabulary.assign(chunk.descriptors[inside]).double().sum(0)
    torch.testing.assert_close(of_parts.output(step)[3], (counts / counts.sum()).float())


def test_a_still_is_one_segment_unless_it_is_a_mosaic_of_many_fields(atlas, textures):
    result = atlas.query(textures / "p0-0.png")
    (only,) = result.segments
    assert (only.start, only.end, only.probabilities) == (0, 0, result.probabilities)
    (finding,) = (result := atlas.query(LESION)).findings
    assert result.warnings[0].startswith("A part of the picture looks coarse")
    assert finding.places[0].box[0] == pytest.approx(0.6, abs=0.1)


def test_query_takes_seconds_and_a_mask(pcle, stored_atlas, video, tmp_path):
    def query(*flags):
        return json.loads(pcle("query", stored_atlas, video, "--json", *flags)[1])[0]

    part = query("--start", 6.3, "--end", 7.3)
    assert part["label"] == "coarse"
    assert part["segments"][0]["start"] == pytest.approx(6.3, abs=0.1)
    assert part["segments"][-1]["end"] == pytest.approx(7.3, abs=0.1)
    Image.fromarray(DISC & (np.arange(SIZE) < 70)[:, None]).save(tmp_path / "mask.png")
    Image.fromarray(DISC).save(tmp_path / "disc.png")
    whole, masked = (query("--mask", tmp_path / name) for name in ("disc.png", "mask.png"))
    areas = [sum(x["area"] for x in each["segments"]) for each in (whole, masked)]
    assert areas[1] / areas[0] == pytest.approx(68 / 108, abs=0.06)
    assert {"start", "end", "probabilities", "concepts", "unfamiliar"} <= set(whole["segments"][0])
    status, _, error = pcle("query", stored_atlas, video, "--start", 99)
    assert status == 2
    assert "past the end" in error
    lines = pcle("query", stored_atlas, video)[1].splitlines()
    assert lines[1].startswith("Warning: The stretch from")


def test_a_mask_in_memory_must_fit(atlas):
    with pytest.raises(InputError, match="The mask has the shape"):
        atlas.query(sweep(strip("fine")), mask=DISC[1:])


def test_the_class_map_and_the_best_match_point_at_the_lesion(atlas, run):
    places = Places(atlas, run)
    coarse = places.class_map(0)[atlas.classes.index("coarse")].nanmean(0)
    columns = (coarse > 0.5).nonzero()[:, 0] / len(coarse)
    assert (float(columns[0]), float(columns[-1])) == pytest.approx((0.6, 0.8), abs=0.04)
    row = [case.label for case in atlas.index.cases].index("coarse")
    other = Places(atlas, examine_case(atlas, row))
    assert 0.6 < np.mean(places.best_match(other)[0].box[::2]) < 0.8
    assert places.best_match(other, segment=0)[0].box[2] < 0.2


@pytest.mark.parametrize(
    "changes", [{}, {"method": "haralick"}, {"roi": True}, {"stages": ["words"]}]
)
def test_an_atlas_keeps_the_times_of_its_own_cases(tmp_path, video, changes):
    rows = texture_rows(tmp_path)
    case = {"id": "v", "path": str(video), "patient": "v", "label": "fine"}
    write_rows(tmp_path / "cases.csv", [*rows, case | {"end": 3}, case | {"start": 5}])
    settings = quick_settings(**{key: x for key, x in changes.items() if key != "roi"})
    settings.mosaic.roi = "roi" in changes
    atlas = Atlas.load(Atlas.fit(Cohort.read(tmp_path), settings).save(tmp_path / "atlas"))
    (result,) = atlas.answer(examine_case(atlas, len(rows)), without=atlas.index.cases[-1])
    later = [x for x in result.segments if x.recording == 1]
    assert later[0].start == pytest.approx(5, abs=0.1)
    assert max(x.end for x in result.segments if x.recording == 0) == pytest.approx(3, abs=0.1)
    assert next(x for x in later if x.start <= second(700) < x.end).label == "coarse"
    assert all(x.patient != "v" for each in result.segments for x in each.neighbours)
