import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch

from pcle_torch.io.feeds import KEPT, LiveFeed, Reader
from pcle_torch.io.recordings.clips import Frame
from pcle_torch.live import spools
from pcle_torch.live.spools import FrameSpool


def read_all(stamps):
    """The reader after its stream has ended with no frame taken, and what it recorded."""
    done, recorded = threading.Event(), []

    def frames():
        yield from ((torch.tensor(number), stamp) for number, stamp in enumerate(stamps))
        done.set()

    reader = Reader(LiveFeed("stream", frames()), lambda *given: recorded.append(given))
    assert done.wait(30)
    return reader, recorded


def test_frames_that_nobody_takes_are_dropped_oldest_first_but_all_are_recorded():
    reader, recorded = read_all([None] * 20)
    assert [int(frame.pixels) for frame in reader.take()] == list(range(20 - KEPT, 20))
    assert (reader.dropped, reader.take()) == (20 - KEPT, [])
    assert [(int(x.pixels), late) for x, late in recorded] == [(i, i > 0) for i in range(20)]


def test_times_follow_the_stamps_and_go_on_when_those_are_reset():
    times = [frame.time for frame, _ in read_all([100, 100.5, 160, 3, 3.25])[1]]
    assert times[:3] == [0, 0.5, 60]
    assert times[3] >= 60
    assert times[4] - times[3] == pytest.approx(0.25)


def test_a_held_spool_gives_nothing_until_the_giver_has_caught_up():
    spool = FrameSpool()
    frames = iter(spool)
    spool.put(Frame(0, 0.0, torch.zeros(2, 2)), hold=True)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(next, frames)
        assert not wait([first], 0.1).done
        spool.put(Frame(1, 0.1, torch.zeros(2, 2)))
        assert first.result(30).number == 0
    spool.put(Frame(2, 0.2, torch.zeros(2, 2)), hold=True)
    spool.end()
    assert [frame.number for frame in frames] == [1, 2]


def test_a_backlog_waits_in_files_with_no_name(tmp_path, monkeypatch):
    def pixels(number):
        return np.random.default_rng(number).integers(2**16, size=(100, 120), dtype=np.uint16)

    monkeypatch.setattr(spools.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(spools, "PER_FILE", 50)
    spool = FrameSpool()
    tracemalloc.start()
    for number in range(400):
        spool.put(Frame(number, number / 2, torch.from_numpy(pixels(number))))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3 * spools.IN_MEMORY * pixels(0).nbytes
    assert not list(tmp_path.iterdir())
    spool.end()
    for number, frame in zip(range(400), spool, strict=True):
        assert (frame.number, frame.time) == (number, number / 2)
        assert np.array_equal(frame.pixels.numpy(), pixels(number))
    spool.discard()
