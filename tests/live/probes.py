"""A probe that sweeps over two textures, and a watcher that misses none of its frames."""

import json
import threading

import numpy as np
import pytest
import torch

from pcle_torch import Atlas, Cohort
from pcle_torch.io.encoding import write_video
from pcle_torch.io.feeds import LiveFeed
from pcle_torch.live.watcher import Watcher
from tests.cohorts import quick_settings, texture
from tests.web.serving import SIGMAS, video_cohort

SIDE, STEP, RATE = 128, 8, 12  # pixels, pixels a frame, and frames a second
BAND = 256  # pixels of each texture
BLANK = np.zeros((SIDE, SIDE), np.uint8)
_y, _x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
DISC = _x**2 + _y**2 <= (SIDE / 2 - 4) ** 2


def lesion_atlas(folder):
    """Of `fine` and the diseased `coarse`, with enough patients to be sure of either."""
    settings = quick_settings()
    settings.data.positive = "coarse"
    return Atlas.fit(Cohort.read(video_cohort(folder, 24)), settings)


def sweep(*labels, seed=50):
    """The frames of one pass over a band of each texture."""
    bands = [texture(SIGMAS[label], seed + i, BAND)[:SIDE] for i, label in enumerate(labels)]
    tissue = np.hstack(bands)
    return [tissue[:, x : x + SIDE] * DISC for x in range(0, tissue.shape[1] - SIDE + 1, STEP)]


def seconds_at(x):
    """When the probe's centre is so many pixels into a sweep."""
    return (x - SIDE / 2) / STEP / RATE


def write(path, frames):
    write_video(path, frames, RATE, 12)
    return path


def follow(atlas, frames, **options):
    """All updates about frames that come once, each when the one before has been answered."""
    turn, sent = threading.Semaphore(), 0

    def given():
        for number, pixels in enumerate(frames):
            assert turn.acquire(timeout=120)
            yield torch.as_tensor(pixels), number / RATE

    updates = []
    for update in Watcher(atlas, 5, **options).follow(LiveFeed("frames", given())):
        if update.frames > sent or update.state == "ended":
            updates.append(update)
            sent = update.frames
            turn.release()
    return updates


def check_same(found, expected):
    """Every field of a query's JSON is in `found`, with its numbers equal up to rounding."""

    def leaves(value, path=""):
        if not isinstance(value, dict | list):
            return {path: value}
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, x in items for k, v in leaves(x, f"{path}/{key}").items()}

    found, expected = json.loads(json.dumps([{key: found[key] for key in expected}, expected]))
    assert leaves(found) == pytest.approx(leaves(expected), abs=1e-4)
