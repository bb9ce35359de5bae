import http.server
import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial

import av
import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from pcle_torch import Atlas
from pcle_torch.io.feeds import KEPT, Reader
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.live.recent import RecentTissue
from pcle_torch.settings.groups import MosaicSettings
from tests.web.serving import probe_video


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return probe_video(tmp_path_factory.mktemp("live") / "probe.mp4", "coarse", 99, frames=24)


def lines_of(output):
    return [json.loads(line) for line in output.splitlines()]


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
    lines, expected = lines_of(output), Atlas.load(video_atlas).query(video, 4)
    last = lines[-1]
    assert (status, last["state"], last["frames"] + last["dropped"]) == (0, "ended", 24)
    assert any(line["state"] == "tissue" for line in lines[:-1])
    assert last["label"] == expected.label == "coarse"
    assert {case["id"] for case in last["neighbours"]} == {case.id for case in expected.neighbours}
    assert last["concepts"] == pytest.approx(expected.concepts, abs=0.15)
    assert last["latency_ms"] > 0
    assert "latency" in error


def test_frames_that_nobody_takes_are_dropped_oldest_first():
    done = threading.Event()

    def frames():
        yield from ((torch.tensor(number), None) for number in range(20))
        done.set()

    reader = Reader(frames())
    assert done.wait(30)
    assert [int(frame.pixels) for frame in reader.take()] == list(range(20 - KEPT, 20))
    assert (reader.dropped, reader.take()) == (20 - KEPT, [])


def test_recent_tissue_is_bounded_and_withdrawn_when_the_probe_lifts(tmp_path):
    clip = open_clip(probe_video(tmp_path / "long.mp4", "coarse", 1, frames=60))
    frames = [frame.pixels for frame in clip.frames()]
    recent = RecentTissue(MosaicSettings(), torch.device("cpu"), 160)
    seen = [recent.add(frames[i : i + 2], i / 12) for i in range(0, 60, 2)]
    assert seen[-1].overview.mosaic.mask.shape[1] > 300
    assert all(sum(x.mask.numel() for x in each.mosaics) <= 160**2 for each in seen if each)
    assert recent.add([torch.zeros_like(frames[0])] * 6, 5.5) is None


def test_a_stream_is_followed_until_it_drops(video_atlas, video, pcle):
    def send(listener):
        with (
            listener.accept()[0] as connection,
            connection.makefile("wb", 0) as file,
            av.open(file, "w", format="mpegts") as container,
        ):
            stream = container.add_stream("mpeg2video", 25, options={"b": "4M"})
            stream.width = stream.height = 128
            for frame in open_clip(video).frames():
                picture = av.VideoFrame.from_ndarray(np.asarray(frame.pixels), format="gray")
                container.mux(stream.encode(picture))
            container.mux(stream.encode())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send, args=(listener,), daemon=True).start()
        status, output, error = pcle(
            "watch", video_atlas, f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        )
    assert (status, "the video stopped" in error) == (2, True)
    assert lines_of(output)[-1]["label"] == "coarse"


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


def test_the_live_page_shows_the_answer(video_atlas, video, page):
    command = [sys.executable, "-m", "pcle_torch", "watch", video_atlas, video, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            page.goto(next(x for x in process.stderr if x.startswith(b"Open")).split()[1].decode())
            expect(page.locator("#state")).to_contain_text("ended", timeout=60_000)
            expect(page.locator("#label")).to_have_text("coarse")
            expect(page.locator("#neighbours .card")).to_have_count(5)
            expect(page.locator("#mosaic")).to_be_visible()
        finally:
            process.terminate()
    expect(page.locator("#label")).to_have_count(0, timeout=60_000)
