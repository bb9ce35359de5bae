"""The rater's page under quick keys, slips and a bad network. One browser and app serve all."""

import shutil
import threading
from functools import partial

import pytest
from playwright.sync_api import expect

from pcle_torch import Atlas
from pcle_torch.atlas.store import read_mosaic, write_mosaic
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.rating.store import store_beside
from pcle_torch.web.app import create_app
from pcle_torch.web.server import Listener, server_for
from pcle_torch.web.site import Site

ACTIONS, VIDEOS = "**/actions", "**/videos/*"


@pytest.fixture(scope="module")
def app(video_atlas, tmp_path_factory):
    """Its origin and site. Mosaics differ in width, most cases have two, and a pixel is 2 µm."""
    folder = shutil.copytree(video_atlas, tmp_path_factory.mktemp("rated") / "atlas")
    site = Site(folder, partial(Atlas.load, folder, "cpu"))
    atlas = site.current().atlas
    atlas.settings.pixel_size_um = 2.0
    for row, holding in enumerate(atlas.index.holdings):
        for name in holding.mosaics:
            planes = (x.repeat(1, 1 + row % 4).contiguous() for x in read_mosaic(folder, name))
            write_mosaic(folder, name, Mosaic(*planes))
    for holding in atlas.index.holdings[1:]:
        holding.mosaics.append(atlas.index.holdings[0].mosaics[0])
    listener = Listener.open("127.0.0.1", 0, None)
    server = server_for(create_app(site, listener.access, 1))
    thread = threading.Thread(target=server.run, args=([listener.socket],))
    origin = listener.origin
    thread.start()
    yield origin, site
    server.should_exit = True
    thread.join()


class Desk:
    """A new rater at their page."""

    def __init__(self, page, origin, store, name):
        self.page, self.store, self.rater = page, store, store.add_rater(name)
        self.link = f"{origin}/rate/{self.rater.secret}"

    def open(self, page=None):
        (page or self.page).goto(self.link)
        return self.settle(page)

    def settle(self, page=None):
        """Wait until all is saved and shown, and return the set on the board."""
        board = (page or self.page).wait_for_selector("#board[aria-busy=false]")
        return board.get_attribute("data-round")

    def until(self, condition):
        """The page's routes are served while it waits."""
        for _ in range(2400):
            if condition():
                return
            self.page.wait_for_timeout(50)
        pytest.fail("It did not happen.")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def after(self, *keys):
        """The stored scores, in the order of their sets and slots."""
        self.press(*keys)
        self.settle()
        return self.scores()

    def scores(self):
        return [x.score for x in self.store.ratings() if x.rater == self.rater.name]

    def shown(self):
        script = """[...document.querySelectorAll(".case:not(.reference)")].map((panel) =>
            Number(panel.querySelector("[aria-pressed=true]")?.dataset.score ?? 0))"""
        return self.page.evaluate(script)


@pytest.fixture
def desk(app, page, request):
    origin, site = app
    page.context.route(VIDEOS, lambda route: route.abort())  # playing them is slow
    return Desk(page, origin, store_beside(site.folder), request.node.name)


def test_quick_keys_and_undos_apply_at_once_and_in_order(desk, page):
    first, held = desk.open(), []
    page.route(ACTIONS, lambda route: held.append(route), times=1)
    desk.press(*"124u1")
    assert (desk.shown(), desk.scores()) == ([-2, -1, -2], [])
    expect(page.locator("#saving")).to_have_text("Saving…")
    desk.until(lambda: held)
    held[0].continue_()
    assert desk.after() == [-2, -1, -2]
    assert desk.settle() != first
    assert desk.after(*"u3") == [-2, -1, 1]  # while the first set's pictures load again
    assert desk.after(*"4uuu") == [-2]
    assert (desk.settle(), page.inner_text("#done")) == (first, "1")


def test_the_keys_rate_the_outlined_candidate(desk, page):
    page.context.unroute(VIDEOS)
    desk.open()
    desk.after("ArrowLeft", "4", "u", "1")
    assert desk.shown() == [0, 0, -2]
    video = page.locator("video").nth(2)
    box = video.bounding_box()
    for y in (box["height"] / 4, box["height"] - 48):  # on the picture, and on its pause button
        video.click(position={"x": 24, "y": y})
        desk.after("ArrowRight", "4")
        assert desk.shown() == [0, 2, -2]
        desk.after("u", "ArrowLeft")


def test_a_clicked_button_is_not_pressed_again_by_space_or_enter(desk, page):
    first = desk.open()
    desk.after(*"12")
    page.click("#undo")
    assert desk.after("Space", "Enter") == [-2]
    page.dblclick("#skip")
    second = desk.settle()
    desk.after("Space", "Enter")
    assert desk.settle() == second
    desk.after("u")
    assert desk.settle() == first


def test_undo_reverses_the_last_action_also_after_a_reload(desk, page):
    first = desk.open()
    assert desk.after("1", "ArrowLeft", "4") == [2]
    page.click("#skip")
    assert first != desk.settle() == desk.open()
    assert (desk.after("u"), desk.settle(), desk.shown()) == ([2], first, [2, 0, 0])
    assert desk.after("u") == [-2]
    assert desk.after("u", "u") == []
    expect(page.locator("#undo")).to_be_disabled()


def test_a_finished_set_stays_once_undo_has_restored_a_score(desk, page):
    first = desk.open()
    page.route(ACTIONS, lambda route: route.abort())  # so the finished set stays
    desk.press(*"111", "ArrowLeft", "4")
    page.unroute(ACTIONS)
    assert desk.after() == [-2, -2, 2]
    assert (desk.after("u"), desk.settle()) == ([-2, -2, -2], first)
    page.get_by_role("button", name="Next set").click()
    assert desk.settle() != first


def test_lost_replies_are_harmless(desk, page):
    lose_reply = """() => {
        const send = fetch;
        fetch = (...given) => (fetch = send)(...given).then(() => Promise.reject());
    }"""
    desk.open()
    for key, scores in (("1", [-2]), ("2", [-2, -1]), ("u", [-2])):
        page.evaluate(lose_reply)
        assert desk.after(key) == scores
        expect(page.locator("#problem")).to_be_hidden()


def test_a_hanging_save_is_shown_and_leaving_sends_it(desk, page):
    desk.open()
    page.evaluate("""() => {
        const send = fetch, hang = new Promise(() => {});
        fetch = (address, options) => (options.keepalive ? send(address, options) : hang);
        Storage.prototype.setItem = null;
    }""")
    desk.press(*"12")
    expect(page.locator("#problem")).to_contain_text("does not answer")
    assert (page.inner_text("#done"), desk.scores()) == ("0", [])
    page.goto("about:blank")
    desk.until(desk.scores)
    assert desk.scores() == [-2, -1]


def test_what_could_not_be_sent_is_sent_at_the_next_visit(desk, page):
    desk.open()
    page.evaluate("() => { fetch = () => Promise.reject() }")
    desk.press(*"12u4")
    page.goto("about:blank")
    assert desk.scores() == []
    desk.open()
    assert (desk.scores(), desk.shown()) == ([-2, 2], [-2, 2, 0])
    assert page.evaluate("localStorage.length") == 0


def test_a_stale_tab_changes_nothing(desk, page):
    desk.open()
    desk.after("3")
    desk.open(other := page.context.new_page())
    other.keyboard.press("4")
    desk.settle(other)
    assert desk.after(*"1uu") == [1, 2]
    expect(page.locator("#problem")).to_contain_text("used elsewhere")
    assert desk.after("2") == [1, 2, -1]


@pytest.mark.parametrize(("slot", "scores"), [(0, []), (2, [-2])])
def test_a_pair_without_its_pictures_cannot_be_rated(desk, page, slot, scores):
    page.route(f"**/{slot}/mosaics/*", lambda route: route.abort(), times=1)
    desk.open()
    assert desk.after(*"14") == scores
    expect(page.locator("[data-slot='2'] [data-score='1']")).to_be_disabled()
    page.locator(".mosaics").get_by_role("button", name="Try again").click()
    desk.settle()
    assert desk.after("3") == [*scores, 1]


def test_one_magnification_and_nothing_clipped(desk, page):
    desk.open()
    page.get_by_role("button", name="Mosaic 1 of 2").first.click()
    page.wait_for_selector(".mosaics[data-state=shown]:has-text('2 of 2')")
    measure = """[...document.querySelectorAll(".board .mosaics")].map((pane) => {
        const image = pane.querySelector("img"), ruler = pane.querySelector(".ruler");
        const {width, height} = image.getBoundingClientRect();
        return [image.naturalWidth, width / image.naturalWidth, height / image.naturalHeight,
            parseFloat(getComputedStyle(ruler, "::before").width), ruler.textContent]})"""
    clipped = """[...document.querySelectorAll(".case, .pane, .scale button, .task button, html")]
        .filter((x) => x.scrollWidth > x.clientWidth || x.scrollHeight > x.clientHeight).length"""
    for width, height in ((1024, 768), (1366, 768), (768, 1024)):
        page.set_viewport_size({"width": width, "height": height})
        panes = page.evaluate(measure)
        assert len({pane[0] for pane in panes}) > 1
        for _, across, down, bar, label in panes:
            assert [across, down] == pytest.approx([panes[0][1]] * 2, rel=0.01)
            assert label == f"{round(bar / across * 2, -1):g} µm"
        assert page.evaluate(clipped) == 0


def test_the_raters_page(app, desk, page):
    page.goto(f"{app[0]}/raters")
    expect(page.locator("#unguarded")).to_contain_text("can reach the diagnoses")
    desk.open()
    assert page.goto(f"{app[0]}/raters").ok  # the owner came without the token
    nan = desk.store.add_rater("Nan", "nearest")
    page.fill("#name", "nan")
    page.get_by_role("button", name="Add rater").click()
    expect(page.get_by_role("alert")).to_contain_text("already a rater 'Nan'")
    assert desk.store.named("Nan") == nan
