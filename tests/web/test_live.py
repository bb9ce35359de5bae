import http.server
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import cycle, islice

import pytest
from playwright.sync_api import expect

from pcle_torch import Atlas
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.web.live import add_live_page
from tests.live.probes import BLANK, RATE, check_same, follow, lesion_atlas, sweep, write
from tests.live.senders import packets, sending_udp
from tests.web.serving import probe_video

LONG = 1500  # frames
# A job in the background inherits an ignored Ctrl+C.
INTERRUPTIBLE = """
import signal, sys
from pcle_torch.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main())
"""


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return probe_video(tmp_path_factory.mktemp("live") / "probe.mp4", "coarse", 99, frames=24)


@pytest.fixture(scope="module")
def sure_atlas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sure")
    return lesion_atlas(folder).save(folder / "atlas")


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """A lesion, again and again for longer than any test waits: a busy machine may drop one."""
    frames = islice(cycle([*sweep("fine", "coarse", "fine"), *[BLANK] * 20]), LONG)
    return write(tmp_path_factory.mktemp("long") / "long.mp4", list(frames))


def lines_of(output):
    return [json.loads(line) for line in output.splitlines()]


@contextmanager
def watching(atlas, source, scratch, *arguments):
    """`pcle watch` as a process. Its lines go to the file `lines` beside its temporary folder."""
    scratch.mkdir()
    with (
        (scratch.parent / "lines").open("w") as lines,
        subprocess.Popen(
            [sys.executable, "-c", INTERRUPTIBLE, "watch", atlas, source, *arguments],
            stdout=lines,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": str(scratch)},
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def web_server(folder):
    """Yields its address, and the paths that were asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as s:
        threading.Thread(target=s.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{s.server_port}", asked
        finally:
            s.shutdown()


def test_a_played_file_ends_with_the_answer_of_a_query(video_atlas, video, pcle):
    status, output, error = pcle("watch", video_atlas, video, "--top", 4)
    *lines, last = lines_of(output)
    assert (status, last["state"], last["frames"] + last["dropped"]) == (0, "ended", 24)
    assert {line["state"] for line in lines} - {"no_signal", "no_tissue"} == {"tissue"}
    assert all(line.keys() == last.keys() for line in lines)
    (expected,) = json.loads(pcle("query", video_atlas, video, "--top", 4, "--json")[1])
    check_same(last, expected)
    assert last["label"] == "coarse"
    assert last["latency_ms"] > 0
    assert "latency" in error
    assert pcle("query", video_atlas, video, "--top", 4)[1] in error


def test_a_stream_that_is_not_waited_for_is_summed_up_when_it_drops(
    video_atlas, video, pcle, tmp_path
):
    sent = tmp_path / "sent.ts"
    sent.write_bytes(b"".join(packets(frame.pixels for frame in open_clip(video).frames())))

    def send(listener):
        with listener.accept()[0] as connection:
            connection.sendall(sent.read_bytes())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send, args=(listener,), daemon=True).start()
        status, output, error = pcle(
            "watch", video_atlas, f"tcp://127.0.0.1:{listener.getsockname()[1]}", "--wait", 0
        )
    assert (status, "the video stopped" in error) == (2, True)
    last, expected = lines_of(output)[-1], asdict(Atlas.load(video_atlas).query(sent))
    assert (last["state"], last["label"]) == ("ended", "coarse")
    assert "The video broke off after 0.9 s" in last["warnings"].pop()
    check_same(last | {"path": str(sent)}, expected)


def test_ctrl_c_sums_up_what_was_seen_and_leaves_no_file(sure_atlas, long_video, tmp_path):
    with watching(sure_atlas, long_video, tmp_path / "scratch") as process:
        announced = next(line for line in process.stderr if "looks" in line)
        assert "looks coarse" in announced
        assert not [x for x in (tmp_path / "scratch").rglob("*") if x.is_file()]
        process.send_signal(signal.SIGINT)
        assert "Estimated class" in process.stderr.read()
        assert process.wait() == 0
    last = lines_of((tmp_path / "lines").read_text())[-1]
    seen = last["frames"] + last["dropped"]
    assert (last["state"], seen < LONG) == ("ended", True)
    check_same(last, asdict(Atlas.load(sure_atlas).query(long_video, end=seen / RATE)))
    assert not [x for x in (tmp_path / "scratch").rglob("*") if x.is_file()]


def test_http_serves_video_but_no_playlist_and_no_password_is_shown(video_atlas, video, pcle):
    (video.parent / "list.m3u8").write_text(
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nprobe.mp4\n#EXT-X-ENDLIST\n"
    )
    with web_server(video.parent) as (address, asked):
        status, _, error = pcle("watch", video_atlas, f"http://me:hidden@{address}/list.m3u8")
        assert (status, "playlists are refused" in error, "hidden" in error) == (2, True, False)
        assert set(asked) == {"/list.m3u8"}
        status, output, _ = pcle("watch", video_atlas, f"http://me:hidden@{address}/probe.mp4")
    assert (status, lines_of(output)[-1]["label"], "hidden" in output) == (0, "coarse", False)


def test_bad_sources_are_named(video_atlas, textures, tmp_path, pcle):
    for source, cause in (
        (textures / "p0-0.png", "still image"),
        (tmp_path / "none.mp4", "none.mp4"),
        (f"file://{tmp_path}", "starts with"),
    ):
        status, output, error = pcle("watch", video_atlas, source)
        assert (status, output, cause in error) == (2, "", True)


def test_a_host_without_a_port_is_refused(video_atlas, video, pcle):
    status, output, error = pcle("watch", video_atlas, video, "--host", "localhost")
    assert (status, output, "Add --port" in error) == (2, "", True)


@pytest.mark.parametrize("seconds", ["-1", "nan"])
def test_a_wait_that_is_no_time_is_refused(video_atlas, video, pcle, seconds):
    status, output, error = pcle("watch", video_atlas, video, "--wait", seconds)
    assert (status, output, "0 or more seconds" in error) == (2, "", True)


def said(process, text):
    """The next line of standard error that holds the text."""
    return next(line for line in process.stderr if text in line)


def test_a_file_waits_for_the_page_and_can_be_played_again(video_atlas, video, page, tmp_path):
    options = "--port", "0", "--pixel-size-um", "2"
    with watching(video_atlas, video, tmp_path / "scratch", *options) as process:
        address = said(process, "Open").split()[1]
        said(process, "when the page is open")
        time.sleep(1.5)  # a playing source gives a line at least once a second
        assert not (tmp_path / "lines").read_text()
        page.goto(address)
        expect(page.locator("#replay")).to_be_visible()
        expect(page.locator("#state")).to_contain_text("ended")
        expect(page.locator("#label")).to_have_text("coarse")
        expect(page.locator("#neighbours .card")).to_have_count(5)
        # The disc is 120 pixels across, and drifts by 4 in each of 23 steps.
        length = float(page.locator("#ruler text").text_content().removesuffix(" µm"))
        share = float(page.locator("#ruler rect").get_attribute("width").rstrip("%")) / 100
        assert length / share == pytest.approx(2 * (120 + 4 * 23), rel=0.08)
        page.click("#replay")
        for _ in range(2):
            said(process, "stays open")
        expect(page.locator("#replay")).to_be_visible()
        first, second = (
            x for x in lines_of((tmp_path / "lines").read_text()) if x["state"] == "ended"
        )
        check_same(second, {key: first[key] for key in ("probabilities", "neighbours", "time")})
    expect(page.locator("#label")).to_have_count(0)
    expect(page.locator("#replay")).to_be_hidden()


def test_a_udp_stream_with_a_drop_is_waited_for(sure_atlas, page, tmp_path):
    with (
        sending_udp(sweep("coarse", "coarse")) as sender,
        watching(sure_atlas, sender.address, tmp_path / "scratch", "--port", "0") as process,
    ):
        page.goto(said(process, "Open").split()[1])
        expect(page.locator("#alert")).to_contain_text("looks coarse")
        sender.play([])
        expect(page.locator("#state")).to_contain_text("The video was lost")
        assert "Waiting for it" in said(process, "The video was lost")
        expect(page.locator("#label, #neighbours .card")).to_have_count(0)
        expect(page.locator("#mosaic")).to_be_hidden()
        expect(page.locator("#alert")).to_contain_text("looks coarse")
        sender.play(sweep("fine", "fine", seed=60))
        said(process, "The video is back")
        expect(page.locator("#label")).to_have_text("fine")
        expect(page.locator("#warnings")).to_contain_text("The video was lost from")
        expect(page.locator("#replay")).to_be_hidden()
        expect(page.locator("#timeline .segment", has_text="fine").first).to_be_attached()
        process.send_signal(signal.SIGINT)
        assert "Estimated class" in process.stderr.read()
        assert process.wait() == 0
    lines = lines_of((tmp_path / "lines").read_text())
    assert {(x["state"], x["label"]) for x in lines if x["lost"]} == {("no_signal", None)}
    assert {segment["label"] for segment in lines[-1]["segments"]} == {"coarse", "fine"}
    assert any("The video was lost from" in warning for warning in lines[-1]["warnings"])


def test_the_page_follows_the_probe_and_keeps_its_mark(sure_atlas, client_of, page):
    client = client_of(sure_atlas)
    screen = add_live_page(client.app)
    frames = [*sweep("fine", "coarse", "fine"), *[BLANK] * 6]
    updates = follow(screen.edition.atlas, frames)

    def relay(route):
        answer = client.get(route.request.url)
        route.fulfill(status=answer.status_code, headers=dict(answer.headers), body=answer.content)

    def show(update):
        screen.show(update, 1.0)
        expect(page.locator("#figures")).to_contain_text(f" {update.frames} frames")
        expect(page.locator("#live")).to_have_attribute("data-state", update.state)
        expect(page.locator("#timeline .segment")).to_have_count(len(update.result.segments))

    def box():
        """The yellow box's sides on the screen, as shares of the picture's width."""
        window, whole = (page.locator(name).bounding_box() for name in ("#window", "#mosaic"))
        return [(window["x"] + x - whole["x"]) / whole["width"] for x in (0, window["width"])]

    page.route("**/*", relay)
    page.goto("http://localhost:8000/live")
    for number, label, flags in ((10, "fine", 0), (46, "coarse", 1), (78, "fine", 1)):
        show(updates[number])
        expect(page.locator("#label")).to_have_text(label)
        expect(page.locator("#timeline .track .flag")).to_have_count(flags)
        expect(page.locator(".call")).not_to_contain_text(re.compile("overall|part of it"))
        expect(page.locator("#mosaic")).to_have_js_property("complete", True)
        assert box() == pytest.approx(updates[number].overview.window[::2], abs=0.03)
    show(updates[-2])
    expect(page.locator("#label")).to_have_count(0)
    expect(page.locator("#alert")).to_contain_text("looks coarse")
    show(updates[-1])
    expect(page.locator("#label")).to_have_text("fine")
    expect(page.locator(".dissent")).to_have_text("But part of it looks coarse.")
    expect(page.locator("#about")).to_contain_text("whole recording")
    expect(page.locator("#alert")).to_contain_text("unlike the whole")
    expect(page.locator("#mosaic")).to_be_visible()
