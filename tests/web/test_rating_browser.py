from playwright.sync_api import expect

from pcle_torch import Atlas
from pcle_torch.cli.main import main
from pcle_torch.rating.store import RatingStore
from tests.cohorts import QUICK
from tests.web.serving import serving

KEYS = {"1": -2, "2": -1, "3": 1, "4": 2}


def test_rate_restart_export_and_train(video_atlas, videos, page, tmp_path):
    store, table, pressed = tmp_path / "kept.sqlite", tmp_path / "ratings.csv", "142341431243"

    def await_count(count):
        expect(page.locator("#done")).to_have_text(str(count))
        page.wait_for_selector("#board[aria-busy=false]")

    with serving(video_atlas, "--ratings", store) as (app, address):
        page.goto(address)
        page.get_by_role("link", name="Raters").click()
        page.fill("#name", "Ann")
        page.get_by_role("button", name="Add rater").click()
        link = page.input_value(".link input")
        page.goto(link)
        await_count(0)
        expect(page.locator("video").first).to_have_js_property("paused", False)
        assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
        assert "secret" not in page.content()
        page.keyboard.type(pressed[:2] + "4")
        await_count(3)
        page.keyboard.press("u")
        await_count(2)
        page.locator(".active").get_by_role("button", name="Rather dissimilar").click()
        for start in (3, 6, 9):
            await_count(start)
            page.keyboard.type(pressed[start : start + 3])
        await_count(12)
        app.kill()
        app.wait()
        page.keyboard.press("1")
        expect(page.locator("#problem")).to_contain_text("not saved")

    with serving(video_atlas, "--ratings", store) as (_, address):
        origin = address.split("/?")[0]
        page.goto(origin + link[link.index("/rate/") :])
        await_count(12)
        page.goto(address)
        page.goto(f"{origin}/raters")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download ratings.csv").click()
        download.value.save_as(table)
    assert [rating.score for rating in RatingStore(store).ratings()] == [KEYS[k] for k in pressed]

    signatures = []
    for source in (store, table):
        output = tmp_path / source.stem
        keys = [f"data.cohort={videos}", f"data.ratings={source}", f"output={output}"]
        assert main(["train", *keys, *QUICK, "method=dense_sift_weights"]) == 0
        atlas = Atlas.load(output)
        assert "metric" in atlas.settings.stages
        signatures.append(atlas.index.outputs[atlas.method.signature.name])
    assert signatures[0].equal(signatures[1])
