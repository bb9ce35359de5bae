import threading
import time
from contextlib import closing

import pytest
import torch

from pcle_torch.errors import InputError
from pcle_torch.io import feeds, link, streams
from pcle_torch.io.feeds import LiveFeed, Reader, open_feed
from pcle_torch.live.watcher import Watcher
from tests.live.probes import BLANK, RATE, sweep
from tests.live.senders import answer_rtsp, packets, sending_udp, serving_tcp

FRAMES = 40


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(streams, "RETRY", 0.02)


def flat(level):
    return [BLANK + level] * FRAMES


def level_of(pixels):
    return round(float(pixels.float().mean()), -1)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("scheme", ["tcp", "rtsp"])
def test_a_closed_stream_is_joined_again_until_the_wait_is_over(scheme):
    """The sender refuses once in between, and comes back with stamps that are an hour ahead."""
    sessions, seen = {0: packets(flat(50)), 2: packets(flat(200), 90_000)}, []

    def answer(connection, number):
        if number in sessions and scheme == "rtsp":
            answer_rtsp(connection, sessions[number])
        elif number in sessions:
            connection.sendall(b"".join(sessions[number]))

    def record(frame, _):
        seen.append(frame)
        if level_of(frame.pixels) == 200:  # only the last wait is meant to run out
            feed.link.patience = 0.2

    with serving_tcp(answer) as address:
        feed = open_feed(f"{scheme}://{address}", 60)
        reader = Reader(feed, record)
        with pytest.raises(InputError, match=r"stopped .* not back within 0.2 s"):
            until(lambda: not reader.take())
    levels = [level_of(frame.pixels) for frame in seen]
    assert levels == sorted(levels)
    assert min(levels.count(50), levels.count(200)) >= FRAMES - 4
    back = levels.index(200)
    assert reader.gaps == [pytest.approx((seen[back - 1].time, seen[back].time))]
    assert seen[back - 1].time < seen[back].time < seen[-1].time < 60


def test_udp_is_joined_again_after_its_timeout_and_a_stop_ends_the_wait(monkeypatch):
    monkeypatch.setattr(streams, "TIMEOUT", 3.0)
    for module in feeds, link:
        monkeypatch.setattr(module, "GAP", 60)  # a busy sender's own pauses are no losses
    seen = []
    with sending_udp(flat(50)) as sender:
        feed = open_feed(sender.address)
        reader = Reader(feed, lambda frame, _: seen.append(level_of(frame.pixels)))
        for frames, level in (([], 50), (flat(200), 200), ([], 200)):
            until(lambda: seen)
            sender.play(frames)
            until(lambda: seen[-1] == level and bool(feed.link.lost) != bool(frames))  # noqa: B023
        assert "nothing came" in reader.lost
        reader.stop()
    until(lambda: not reader.take())
    until(lambda: "pcle-reader" not in {thread.name for thread in threading.enumerate()})
    assert (len(reader.gaps), seen) == (1, sorted(seen))


def test_a_silence_is_a_gap_although_the_stamps_run_on():
    pieces, seen = packets(flat(50) + flat(200)), []

    def answer(connection, number):
        if number == 0:
            connection.sendall(b"".join(pieces[:FRAMES]))
            until(lambda: len(seen) >= FRAMES - 4 and reader.lost)
            time.sleep(0.5)
            connection.sendall(b"".join(pieces[FRAMES:]))

    with serving_tcp(answer) as address:
        reader = Reader(open_feed(f"tcp://{address}", 60), lambda frame, _: seen.append(frame))
        until(lambda: len(seen) > FRAMES)
        reader.stop()
    start, end = reader.gaps[-1]
    assert end - start > link.GAP


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_served_file_gives_each_frame_once_and_ends(is_cut):
    """Its server has no ranges, so FFmpeg cannot learn its duration."""
    content = b"".join(packets(sweep("fine", "coarse")))

    def answer(connection, number):
        with connection.makefile("rb") as request:
            list(iter(lambda: request.readline().strip(), b""))
        body = content[: len(content) * 3 // 4] if is_cut and number == 0 else content
        connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(content) + body)

    with serving_tcp(answer) as address:
        feed = open_feed(f"http://{address}/probe.ts", 20)
        assert feed.is_recording
        stamps = [stamp for pixels, stamp in feed.frames if pixels is not None]
    assert stamps == sorted(set(stamps))
    assert len(stamps) >= len(sweep("fine", "coarse")) - 2 * is_cut
    assert feed.link.mended == is_cut


def test_no_class_and_no_segment_reaches_over_a_gap(atlas):
    """The probe is in the dark when the video comes back, and then where it had been."""
    frames, turn = sweep("coarse", "coarse"), threading.Semaphore()
    half = len(frames) // 2

    def given():
        for number, pixels in enumerate([*frames[:half], BLANK, *frames[half:]]):
            assert turn.acquire(timeout=120)
            yield torch.as_tensor(pixels), number / RATE + 30 * (number >= half)

    updates = {}
    with closing(Watcher(atlas, 5).follow(LiveFeed("frames", given()))) as following:
        for update in following:
            if update.frames and update.frames not in updates:
                updates[update.frames] = update
                turn.release()
    assert [updates[n].result.label for n in (half, half + 1)] == ["coarse", None]
    segments = updates[len(frames) + 1].result.segments
    assert {(x.start > 30, x.end > 30) for x in segments} == {(False, False), (True, True)}
    assert "The video was lost from 1.9 to 32.0 s" in update.result.warnings[-1]
