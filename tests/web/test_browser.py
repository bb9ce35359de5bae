from urllib.parse import urlsplit

from playwright.sync_api import expect

from pcle_torch import Atlas
from tests.web.serving import probe_video, serving


def test_upload_a_video_and_see_its_neighbours(video_atlas, page, tmp_path):
    video, hosts = probe_video(tmp_path / "new polyp.mp4", "coarse", 99), set()
    (tmp_path / "notes.txt").write_text("no video")
    expected = Atlas.load(video_atlas).query(video)
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    with serving(video_atlas) as (_, address):
        page.goto(address)
        page.set_input_files("#file", tmp_path / "notes.txt")
        expect(page.locator("#problem")).to_contain_text("notes.txt: this is not")
        page.set_input_files("#file", video)
        page.wait_for_url("**/view/*")
        expect(page.locator("#label")).to_have_text("coarse")
        expect(page.locator("#neighbours .card")).to_contain_text(
            [n.id for n in expected.neighbours]
        )
        expect(page.locator("#neighbours .star")).to_have_count(5)
        expect(page.locator("video")).to_have_js_property("paused", False)
        assert page.locator("video").evaluate("video => video.videoWidth") > 100

        with page.expect_response("**/concepts/*.jpg") as heat:
            page.get_by_role("button", name="large cells").click()
        assert heat.value.ok
        expect(page.locator("#legend")).to_contain_text("large cells")

        frame = page.locator("#canvas").bounding_box()
        page.mouse.move(frame["x"] + 0.2 * frame["width"], frame["y"] + 0.2 * frame["height"])
        page.mouse.down()
        page.mouse.move(frame["x"] + 0.8 * frame["width"], frame["y"] + 0.8 * frame["height"])
        page.mouse.up()
        page.wait_for_url("**box=*")
        expect(page.locator(".region")).to_contain_text("marked region")
    assert hosts - {None} == {"127.0.0.1"}
