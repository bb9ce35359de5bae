import os
import shutil
from contextlib import contextmanager
from functools import partial

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from pcle_torch import Atlas, Cohort
from pcle_torch.web.app import create_app
from pcle_torch.web.guard import Access
from pcle_torch.web.site import Site
from tests.cohorts import quick_settings
from tests.support import missing
from tests.web.serving import video_cohort

PATIENCE = 120_000  # milliseconds for any one condition, on however busy a machine
BROWSERS = {
    "chromium": (("chromium", "chromium-browser"), {"args": ["--disable-quic"]}),
    # This channel drives a stock Firefox, over WebDriver BiDi.
    "firefox": (("firefox", "firefox-esr"), {"channel": "moz-firefox"}),
}


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """A cohort folder of 8 videos from 8 patients, with concepts. Do not change it."""
    return video_cohort(tmp_path_factory.mktemp("videos"))


@pytest.fixture(scope="session")
def video_atlas(videos, tmp_path_factory):
    """The folder of an atlas of `videos`. Copy it before you change it, or rate it."""
    atlas = Atlas.fit(Cohort.read(videos), quick_settings())
    return atlas.save(tmp_path_factory.mktemp("video_atlas") / "atlas")


@pytest.fixture
def client_of():
    """Make a client of an atlas's app, in this process."""
    clients = []

    def make(folder, access=None, upload_mb=5):
        site = Site(folder, partial(Atlas.load, folder, "cpu"))
        app = create_app(site, access or Access(), upload_mb)
        clients.append(TestClient(app, "http://localhost:8000").__enter__())
        return clients[-1]

    yield make
    for client in clients:
        client.__exit__(None, None, None)


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, or the browser that $PCLE_TEST_BROWSER names."""
    name = os.environ.get("PCLE_TEST_BROWSER", "chromium")
    if name not in BROWSERS:
        pytest.fail(f"PCLE_TEST_BROWSER is {name!r}. Choose from {', '.join(BROWSERS)}.")
    programs, options = BROWSERS[name]
    if not (program := next(filter(None, map(shutil.which, programs)), None)):
        missing(f"no browser: the browser tests need {name} on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = getattr(playwright, name).launch(executable_path=program, **options)
        yield browser
        browser.close()


@pytest.fixture
def devtools(browser):
    """For a test that needs real touches or a dropped folder."""
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium's own protocol can send this input")


@contextmanager
def opened(browser, width, height, **options):
    """A page in the browser. A script error, or a blocked request, fails the test."""
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        context.set_default_timeout(PATIENCE)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
        yield page
    assert not faults


@pytest.fixture
def page(browser):
    with opened(browser, 1366, 768) as page:
        yield page


@pytest.fixture
def tablet(browser, devtools):
    with opened(browser, 768, 600, has_touch=True, is_mobile=True) as page:
        yield page
