"""The page of one answer, in the app and from `pcle query --html`."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from playwright.sync_api import expect

from pcle_torch import Atlas, Cohort
from pcle_torch.atlas.findings import sentence
from pcle_torch.atlas.results import Finding
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.report.answer import embedded
from pcle_torch.report.answer.timeline import class_colours
from pcle_torch.report.pictures import picture
from pcle_torch.report.query import write_query_page
from pcle_torch.report.wording import clock, percent
from pcle_torch.web.site import case_key
from tests.cohorts import quick_settings, texture, write_rows
from tests.web.serving import lesion_video, serving
from tests.web.test_search import examined, png

START = 0.5


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return lesion_video(tmp_path_factory.mktemp("lesion") / "lesion.mp4")


@pytest.fixture(scope="module")
def queried(video_atlas, video):
    """An atlas, a run from `START` on, and its answer with the coarse stretch as a finding."""
    atlas = Atlas.load(video_atlas)
    run = atlas.examine([video], start=START)
    (result,) = atlas.answer(run, 3)
    number, coarse = max(enumerate(result.segments), key=lambda x: x[1].probabilities["coarse"])
    assert (result.label, coarse.label) == ("fine", "coarse")
    shared = coarse.probabilities, coarse.neighbours, coarse.places
    finding = Finding(coarse.start, coarse.end, "coarse", *shared, [number])
    warning = sentence(finding, result.label)
    return atlas, run, replace(result, findings=[finding], warnings=[warning])


def written(folder, atlas, run, *results):
    return write_query_page(folder / "page.html", atlas, [run], list(results))


def click_at(page, seconds):
    track = page.get_by_role("slider")
    start, end = (float(track.get_attribute(f"aria-value{x}")) for x in ("min", "max"))
    width = track.bounding_box()["width"]
    track.click(position={"x": width * (seconds - start) / (end - start), "y": 33})


def assert_shows(page, part):
    """The class, concepts and neighbours of a segment or a whole answer."""
    share = percent(part.probabilities[part.label])
    expect(page.locator(".verdict")).to_contain_text(f"{part.label} {share}")
    cards = page.locator("#neighbours .card")
    expect(cards).to_contain_text([case.id for case in part.neighbours])
    expect(cards.locator(".distance")).to_have_text([f"{x.distance:.3f}" for x in part.neighbours])
    value = page.get_by_role("button", name="large cells").locator("small")
    expect(value).to_have_text(f"{part.concepts['large_cells']:.2f}")


def drawn_box(path):
    """Left, top, right and bottom of an outline."""
    expect(path).to_have_attribute("d", re.compile("M"))
    return [float(x) for x in re.findall(r"[\d.]+", path.get_attribute("d"))[:4]]


def video_time(page):
    return page.locator("video").evaluate("video => video.currentTime")


def test_the_written_page_moves_as_one(queried, page, tmp_path):
    result, requests = queried[2], []
    (finding,), segments = result.findings, result.segments
    page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
    page.goto(written(tmp_path, *queried).as_uri())

    alert = page.locator(".finding")
    expect(alert).to_contain_text(f"at {clock(finding.start)}–{clock(finding.end)}")
    expect(alert.locator("li")).to_contain_text([case.id for case in finding.neighbours])
    assert alert.bounding_box()["y"] < page.locator(".verdict").bounding_box()["y"]
    expect(page.locator(".dissent")).to_contain_text("coarse")
    expect(page.locator(".strip button")).to_have_count(len(queried[1].corpus.pieces[0]))
    assert_shows(page, result)
    assert video_time(page) == pytest.approx(finding.start - START, abs=0.01)
    page.locator(".strip button").last.click()
    assert video_time(page) == pytest.approx(93 / 12 - START, abs=0.1)  # after the dark
    assert_shows(page, result)

    for segment in (segments[-1], segments[finding.segments[0]]):
        click_at(page, middle := (segment.start + segment.end) / 2)
        assert video_time(page) == pytest.approx(middle - START, abs=0.03)
        assert_shows(page, segment)
        place = segment.places[0]
        expect(page.locator("#mosaic")).to_have_attribute("alt", f"Mosaic {place.mosaic + 1}")
        assert drawn_box(page.locator("#canvas .chosen")) == pytest.approx(place.box, abs=1e-3)
    assert segments[-1].places[0].mosaic != place.mosaic

    page.keyboard.press("ArrowRight")
    assert_shows(page, following := segments[finding.segments[0] + 1])
    assert video_time(page) == pytest.approx(following.start - START, abs=0.01)

    click_at(page, 87 / 12)  # in the dark
    expect(page.get_by_role("status")).to_have_text("No new, usable tissue here")
    expect(page.locator(".verdict")).to_be_hidden()
    expect(page.get_by_text("No segment covers these frames")).to_be_visible()

    page.get_by_role("button", name="Show it").click()
    expect(page.get_by_role("status")).to_contain_text("Finding at")
    assert video_time(page) == pytest.approx(finding.start - START, abs=0.01)

    page.locator("video").evaluate("video => { video.playbackRate = 4; video.play(); }")
    expect(page.locator("video")).to_have_js_property("ended", True)
    assert_shows(page, segments[-1])
    page.get_by_role("button", name="Back to the whole").click()
    assert_shows(page, result)

    page.get_by_role("button", name="Class map").click()
    expect(page.locator("#canvas .layer")).to_be_visible()
    broken = "images => images.filter(x => !x.hidden && x.complete && !x.naturalWidth).length"
    assert page.locator("img").evaluate_all(broken) == 0
    assert set(requests) <= {"file", "data"}


def test_the_app_moves_as_one_and_outlines_matches(video_atlas, video, page):
    result = Atlas.load(video_atlas).query(video)
    coarse = max(result.segments, key=lambda segment: segment.probabilities["coarse"])
    with serving(video_atlas) as (_, address):
        page.goto(address)
        page.set_input_files("#file", video)
        page.wait_for_url("**/view/*")
        assert_shows(page, result)
        click_at(page, middle := (coarse.start + coarse.end) / 2)
        assert_shows(page, coarse)
        assert video_time(page) == pytest.approx(middle, abs=0.03)

        card = page.locator("#neighbours .card").first
        assert drawn_box(card.locator(".matched"))
        card.focus()
        left, _, right, _ = drawn_box(page.locator("#canvas .matched"))
        assert coarse.places[0].box[0] <= (left + right) / 2 <= coarse.places[0].box[2]
        page.keyboard.press("Escape")
        assert_shows(page, result)


def test_the_class_map_has_each_class_where_it_is(stored_atlas, client_of, tmp_path):
    client = client_of(stored_atlas)
    halves = [texture(sigma, seed) for seed, sigma in enumerate([1.0, 1.0, 4.0, 4.0], 50)]
    view = examined(client, png(np.hstack(halves)))["view"]
    assert 'class="timeline"' not in client.get(view).text
    (tmp_path / "map.jpg").write_bytes(client.get(f"{view}/mosaics/0/classes.jpg").content)
    pixels = np.asarray(Image.open(tmp_path / "map.jpg"), float)
    colours = class_colours(Atlas.load(stored_atlas).classes)
    for label, part in (("fine", pixels[:, :112]), ("coarse", pixels[:, -112:])):
        assert np.corrcoef(part.mean((0, 1)), ImageColor.getrgb(colours[label]))[0, 1] > 0.95
    match = f"{view}/matches/{case_key('p0-0')}"
    for gone in (f"{view}/mosaics/1/classes.jpg", f"{match}?segment=99", f"{view}/matches/x"):
        assert client.get(gone).status_code == 404


def test_a_case_has_a_timeline_as_long_as_its_video(video_atlas, client_of):
    page = client_of(video_atlas).get(f"/view/{case_key('secretcase0')}").text
    end = float(re.search(r'aria-valuemax="([\d.]+)"', page)[1])
    assert end == pytest.approx(10 / 12, abs=0.01)
    assert '<video data-player="0"' in page


def test_a_case_of_several_recordings_plays_the_one_that_is_clicked(videos, page, tmp_path):
    mark = "</script><img src=x onerror=alert(1)>"
    rows = [
        {"id": f"{mark}{i}", "path": videos / f"secretfile{i}.mp4", "patient": f"{mark}{i}"}
        | {"label": mark + "ab"[i % 2], f"concept:{mark}": i % 2}
        for i in range(4)
    ]
    (tmp_path / "still.png").write_bytes(png(texture(2.0, 0)))
    rows += [rows[0] | {"path": "still.png"}]
    rows += [rows[0] | {"path": videos / "secretfile4.mp4", "start": 0.25}]
    write_rows(tmp_path / "cases.csv", rows)
    atlas = Atlas.fit(Cohort.read(tmp_path), quick_settings()).save(tmp_path / "atlas")
    with serving(atlas) as (_, address):
        page.goto(address.replace("/?", f"/view/{case_key(mark + '0')}?"))
        expect(page.get_by_role("slider")).to_have_count(2)
        page.get_by_role("slider").last.click()
        expect(page.get_by_role("status")).to_contain_text("0:00.8 of recording 3")
        times = page.locator("video").evaluate_all("all => all.map(x => x.currentTime)")
        assert times == pytest.approx([0, 7 / 12 / 2], abs=0.02)
        expect(page.locator("#label")).to_contain_text(mark)
        expect(page.locator('img[src="x"]')).to_have_count(0)


def test_the_answers_of_one_page_move_apart(video_atlas, video, page, tmp_path):
    atlas = Atlas.load(video_atlas)
    (tmp_path / "still.png").write_bytes(png(texture(4.0, 0)))
    run = atlas.examine([tmp_path / "still.png", video])
    still, moving = atlas.answer(run, 3)
    page.goto(written(tmp_path, atlas, run, still, moving).as_uri())
    last = moving.segments[-1]
    click_at(page, (last.start + last.end) / 2)
    expect(page.locator("#neighbours-2 .card")).to_contain_text([x.id for x in last.neighbours])
    expect(page.locator("#neighbours .card")).to_contain_text([x.id for x in still.neighbours])
    expect(page.locator("#neighbours-2 img").first).to_have_attribute("src", re.compile("^data:"))


def test_a_page_of_several_answers_begins_with_those_that_have_findings(
    queried, video, page, tmp_path
):
    atlas, _, result = queried
    calm = replace(result, path="calm.mp4", findings=[], warnings=[])
    run = atlas.examine([video, video], start=START)
    page.goto(written(tmp_path, atlas, run, calm, result).as_uri())
    first, second = page.locator(".answer").all()
    expect(first.locator(".estimate")).to_contain_text("Some segments lean to coarse")
    expect(second).not_to_contain_text("Some segments lean")
    page.locator("main > :first-child").get_by_role("link", name=video.name).click()
    expect(second.locator(".finding")).to_be_in_viewport()


def test_a_long_video_is_left_out_and_the_timeline_still_works(
    queried, page, tmp_path, monkeypatch
):
    monkeypatch.setattr(embedded, "VIDEO_MB", 0.01)
    page.goto(written(tmp_path, *queried).as_uri())
    expect(page.get_by_text("holds at most 0.01 MB of video")).to_be_visible()
    expect(page.locator("video")).to_have_count(0)
    last = queried[2].segments[-1]
    click_at(page, (last.start + last.end) / 2)
    assert_shows(page, last)


def test_segments_add_no_copy_of_a_picture(queried, tmp_path):
    result = queried[2]
    text = written(tmp_path, *queried).read_text()
    pictures = re.findall(r"data:image/jpeg;base64,[^\"]+", text)
    assert len(set(pictures)) == len(pictures) > len(result.neighbours)
    assert len({x.id for own in result.segments for x in own.neighbours}) > len(result.neighbours)


def test_a_page_says_when_it_spares_matches(queried, tmp_path, monkeypatch):
    atlas, run, result = queried
    assert "To keep this page small" not in written(tmp_path, *queried).read_text()
    monkeypatch.setattr(embedded, "MOST_MATCHED", 0)
    monkeypatch.setattr(embedded, "MOST_PICTURED", 0)
    text = written(tmp_path, atlas, run, replace(result, findings=[])).read_text()
    data = json.loads(re.search(r'"application/json">(.*?)</script>', text)[1])
    assert "To keep this page small" in text
    assert all(case["there"] for case in data["whole"]["neighbours"])
    assert not all(case["picture"] for own in data["segments"] for case in own["neighbours"])


@pytest.mark.parametrize("has_images", [True, False])
def test_boxes_are_explained_only_where_there_are_any(
    stored_atlas, textures, client_of, pcle, tmp_path, has_images
):
    atlas, still = tmp_path / "shared", textures / "p0-0.png"
    assert pcle("share", stored_atlas, atlas, *["--no-images"] * (not has_images))[0] == 0
    assert pcle("query", atlas, still, "--html", tmp_path / "q.html")[0] == 0
    client = client_of(atlas)
    served = client.get(examined(client, still.read_bytes())["view"]).text
    for text in (served, (tmp_path / "q.html").read_text()):
        assert ("A box marks the place" in text) == has_images


def test_a_picture_spans_its_whole_mosaic():
    mask = torch.zeros(400, 800, dtype=torch.bool)
    mask[:, 400:], mask[0] = True, True  # a sliver, which no small picture shows
    small = np.asarray(
        picture(Mosaic(torch.from_numpy(texture(2.0, 0, 800)[:400]) * mask, mask), 80)
    )
    assert small.shape == (40, 80)
    assert small[2:, :38].max() == 0 < small[2:, 42:].mean()
