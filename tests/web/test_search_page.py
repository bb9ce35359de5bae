"""Searching in a browser. The tests share one app, which runs in this process."""

import re
import threading
import time
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from pcle_torch import Atlas, Cohort
from pcle_torch.report.answer.timeline import DISEASED
from pcle_torch.report.query import write_query_page
from pcle_torch.web import uploads
from pcle_torch.web.app import create_app
from pcle_torch.web.server import Listener, server_for
from pcle_torch.web.site import Site, case_key
from tests.cohorts import quick_settings, texture, texture_rows, write_rows
from tests.web.test_search import png

CASE = f"/view/{case_key('p0-0')}"
PIXEL_UM = 2.0


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    rows = texture_rows(folder := tmp_path_factory.mktemp("searched"))
    for row in rows:
        fine = row["label"] == "fine"
        row |= {"histology": row["path"], "pixel_size_um": PIXEL_UM}
        row |= {"concept:small_cells": int(fine), "concept:large_cells": int(not fine)}
    write_rows(folder / "cases.csv", rows)
    settings = quick_settings()
    settings.data.positive = "coarse"
    return Atlas.fit(Cohort.read(folder), settings).save(folder / "atlas")


@pytest.fixture(scope="module")
def app(atlas):
    listener = Listener.open("127.0.0.1", 0, None)
    app = create_app(Site(atlas, partial(Atlas.load, atlas, "cpu")), listener.access, 5)
    app.origin, server = listener.origin, server_for(app)
    (thread := threading.Thread(target=server.run, args=([listener.socket],))).start()
    yield app
    server.should_exit = True
    thread.join()


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    """Fine tissue, which looks coarse if its pixels are taken to be larger."""
    (path := tmp_path_factory.mktemp("still") / "new.png").write_bytes(png(texture(1.0, 77)))
    return path


@pytest.fixture
def held(monkeypatch):
    """Uploads are not examined until this is set."""
    gate, examine = threading.Event(), uploads._subject
    monkeypatch.setattr(uploads, "_subject", lambda *given: gate.wait() and examine(*given))
    yield gate
    gate.set()


def upload(page, path):
    page.set_input_files("#file", path)
    page.wait_for_url("**/view/*")


def on_mosaic(page, *shares):
    frame = page.locator("#canvas").bounding_box()
    return [
        {"x": frame["x"] + x * frame["width"], "y": frame["y"] + y * frame["height"]}
        for x, y in shares
    ]


def drag(page, start, end):
    start, end = on_mosaic(page, start, end)
    page.mouse.move(**start)
    page.mouse.down()
    page.mouse.move(**end)
    page.mouse.up()


def swipe(page, start, end):
    screen = page.context.new_cdp_session(page)
    for number, point in enumerate(on_mosaic(page, *np.linspace(start, end, 5).tolist())):
        kind = "touchMove" if number else "touchStart"
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_scale_is_for_one_file_and_can_be_changed_on_the_answer(app, atlas, page, still):
    page.goto(app.origin)
    page.get_by_label("Scale", exact=True).fill("2,0")
    page.get_by_label("Unit of the scale").select_option("pixel_size_um")
    upload(page, still)
    expect(page.locator(".scale")).to_contain_text("2 µm a pixel, as given")
    page.go_back()
    expect(page.get_by_label("Scale", exact=True)).to_have_value("")
    upload(page, still)
    expect(page.locator(".call")).to_contain_text("only if the assumed scale is right")
    expect(page.locator("#canvas .ruler")).to_contain_text("assumed")
    expect(page.locator("main")).not_to_contain_text("--")

    def rescale(typed):
        page.get_by_label("Scale", exact=True).fill(typed)
        page.get_by_role("button", name="Change scale").click()

    for typed, cause in (("wide", "not a number"), ("20", "new.png shows too little tissue")):
        rescale(typed)
        expect(page.locator("#scale output")).to_contain_text(cause)
    page.reload()
    expect(page.locator("#label")).to_have_text("fine")
    rescale("900 µm")
    expect(page.locator(".scale")).to_contain_text("900 µm across")
    expect(page.locator("#label")).to_have_text("coarse")
    expected = Atlas.load(atlas).query(still, field_um=900).neighbours
    expect(page.locator("#neighbours .distance")).to_have_text(
        [f"{case.distance:.3f}" for case in expected]
    )


def test_a_dropped_folder_is_called_a_folder(app, page, devtools, tmp_path):
    page.goto(app.origin)
    mouse, data = page.context.new_cdp_session(page), {"items": [], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": 600, "y": 300, "data": data | {"files": [str(tmp_path)]}}
        mouse.send("Input.dispatchDragEvent", event)
    expect(page.locator("#problem")).to_contain_text(f"{tmp_path.name} is a folder")


def test_an_upload_outlasts_lost_connections_and_reloads(app, page, still, held):
    page.goto(app.origin)
    page.route("**/uploads?*", lambda route: route.abort())
    page.set_input_files("#file", still)
    expect(status := page.get_by_role("status")).to_contain_text("Trying again")
    page.reload()  # before the app has the file
    expect(status).to_contain_text("Trying again")
    page.unroute("**/uploads?*")
    expect(status).to_contain_text("new.png: Waiting")
    page.context.set_offline(True)
    expect(status).to_contain_text("Trying again")
    page.context.set_offline(False)
    page.reload()
    expect(status).to_contain_text("new.png: Waiting")
    held.set()
    expect(page.locator("#label")).to_have_text("fine")
    page.go_back()
    expect(page.locator("#file")).to_be_enabled()
    expect(page.locator("#progress")).to_be_hidden()


def test_a_cancelled_upload_is_removed(app, page, still, held):
    page.goto(app.origin)
    with page.expect_response("**/uploads/*") as polled:
        page.set_input_files("#file", still)
    folder = app.state.uploads.get(polled.value.url.rpartition("/")[2]).folder
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#progress")).to_be_hidden()
    assert page.request.get(polled.value.url).status == 404
    held.set()
    page.reload()
    upload(page, still)  # in its turn, after the cancelled one
    assert not folder.exists()


def test_an_expired_answer_leads_back_to_the_search(app, page, still):
    page.goto(app.origin)
    upload(page, still)
    store = app.state.uploads
    store.forget(store.get(page.url.rpartition("/")[2]))
    page.get_by_role("button", name="Class map").click()
    expect(page.locator("#gone")).to_be_visible()
    assert page.reload().status == 404
    page.get_by_role("link", name="Choose a file").click()
    expect(page.locator("#drop")).to_be_visible()


def test_back_shows_the_filter_of_the_cases_that_are_shown(app, page):
    page.goto(f"{app.origin}/cases?label=fine")
    page.get_by_label("Class").select_option("coarse")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**label=coarse*")
    expect(page.locator(".card .swatch rect").first).to_have_attribute("fill", DISEASED)
    page.go_back()
    expect(page.locator(".card b").first).to_have_text("fine")
    time.sleep(0.2)  # a browser restores a form after the page has loaded
    expect(page.get_by_label("Class")).to_have_value("fine")


def test_a_case_shows_its_annotations_and_a_link_shows_its_slide(app, page):
    page.goto(app.origin + CASE)
    expect(page.locator(".annotated")).to_have_text(
        ["Annotated as present: small cells", "Annotated as absent: large cells"]
    )
    card = page.locator("#histology .card").first
    slide = card.locator("img").get_attribute("src")
    card.click()
    expect(page.locator("#slides img")).to_have_attribute("src", slide)
    expect(page.locator("#slides img")).to_be_in_viewport(ratio=0.9)


def test_a_box_keeps_the_warnings_and_the_map_and_a_flat_one_changes_nothing(app, page, still):
    page.goto(app.origin)
    upload(page, still)
    page.get_by_role("button", name="large cells").click()
    drag(page, (0.2, 0.2), (0.6, 0.6))
    page.wait_for_url("**box=*")
    expect(page.locator("#legend")).to_contain_text("large cells")
    expect(page.locator("#canvas .layer")).to_be_visible()
    expect(page.get_by_text("The pixel size is unknown")).to_be_visible()

    address, box = page.url, page.locator("#box").bounding_box()
    start, middle, end = on_mosaic(page, (0.1, 0.8), (0.9, 0.95), (0.9, 0.8))
    page.mouse.move(**start)
    page.mouse.down()
    page.mouse.move(**middle)
    page.mouse.move(**end)
    page.mouse.up()
    expect(page.locator("#hint")).to_contain_text("too flat")
    assert (page.url, page.locator("#box").bounding_box()) == (address, box)
    expect(page.locator(".draft")).to_have_attribute("width", "0%")


def test_a_small_box_is_called_small_and_not_unfamiliar(app, page):
    page.goto(f"{app.origin}{CASE}?box=0.2,0.2,0.65,0.65")
    expect(page.locator(".call")).to_contain_text(re.compile("No reliable class.*smaller", re.S))
    expect(page.locator(".answer")).not_to_contain_text("unlike the cases")
    page.goto(f"{app.origin}{CASE}?box=0,0,1,1")
    expect(page.locator(".call.plain")).to_contain_text("fine")


def test_on_a_tablet_a_finger_scrolls_and_all_can_be_seen(app, tablet):
    tablet.goto(app.origin + CASE)
    sizes = "all => all.map(x => x.getAttribute('font-size') * x.getScreenCTM().a)"
    assert min(tablet.locator(".star text").evaluate_all(sizes)) >= 10
    swipe(tablet, (0.3, 0.8), (0.5, 0.1))
    tablet.wait_for_function("() => scrollY > 0")
    tablet.get_by_role("button", name="large cells").evaluate("x => x.scrollIntoView()")
    expect(tablet.locator("#canvas")).not_to_be_in_viewport(ratio=0.5)
    tablet.get_by_role("button", name="large cells").tap()
    expect(tablet.locator("#canvas")).to_be_in_viewport(ratio=0.99)
    assert "box" not in tablet.url
    tablet.get_by_role("button", name="Mark a region").tap()
    swipe(tablet, (0.2, 0.8), (0.8, 0.2))
    expect(tablet.locator(".region")).to_be_visible()


def test_a_tap_on_a_neighbours_picture_shows_its_match_and_one_on_its_name_opens_it(app, tablet):
    tablet.goto(app.origin + CASE)
    card = tablet.locator("#neighbours .card").last
    expect(card.locator(".matched")).to_have_attribute("d", re.compile("M"))
    card.locator(".fitted").tap()
    expect(tablet.locator("#canvas .matched")).to_have_attribute("d", re.compile("M"))
    expect(tablet.locator("#canvas")).to_be_in_viewport(ratio=0.99)
    assert tablet.url == app.origin + CASE
    address = app.origin + card.get_attribute("href")
    card.locator("b").tap()
    tablet.wait_for_url(address)


@pytest.mark.parametrize("written", [False, True])
def test_scale_bars_are_true_at_every_zoom(app, atlas, page, still, tmp_path, written):
    if written:
        loaded = Atlas.load(atlas)
        run = loaded.examine([still], PIXEL_UM)
        page.goto(write_query_page(tmp_path / "q.html", loaded, [run], loaded.answer(run)).as_uri())
    else:
        page.goto(app.origin + CASE)

    def assert_true(image, bar, label):
        expect(image).to_have_js_property("naturalWidth", 112)
        length = float(label.text_content().removesuffix(" µm"))
        assert bar.evaluate(width) / image.evaluate(width) == pytest.approx(
            length / (112 * PIXEL_UM), rel=0.02
        )

    width = "x => x.getBBox?.().width ?? x.getBoundingClientRect().width"
    for holder in (page.locator(".stage"), page.locator("#neighbours .card").first):
        ruler = holder.locator(".ruler")
        assert_true(holder.locator("img").first, ruler.locator("rect"), ruler.locator("text"))
        holder.get_by_role("button", name="Enlarge").click()
        image, sizes = page.locator(".zoom img").first, []
        for _ in range(3):
            assert_true(image, page.locator(".gauge i"), page.locator(".gauge span"))
            sizes.append(image.evaluate(width))
            page.get_by_role("button", name="Zoom in").click()
        assert sizes == [sizes[0] * zoom for zoom in (1, 2, 4)]
        page.keyboard.press("Escape")
        expect(page.locator(".zoom")).to_be_hidden()
