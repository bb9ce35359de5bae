"""Drop the frames that an export repeats to fill its frame rate.

A lossy repeat differs a little from its original, and so does a slow step, so no threshold parts
them. Repeats, though, come in a cadence: resampling to a higher rate spaces them as evenly as can
be. Each frame's neighbourhood is matched with every such cadence, and the frame is dropped if the
best one calls it a repeat and that cadence's repeats all change much less than the steps by them.
"""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from pcle_torch.io.image_formats import Array
from pcle_torch.io.recordings.clips import Frame

REACH = 12  # frames looked at on either side
BLOCK = 4  # pixels; sums over blocks keep motion and lose most of a codec's noise
NEW_SHARES = (0.15, 0.8)  # of stored frames, from 9 in 60 to 24 in 30
DIP = 0.5  # most repeats change by less than this share of the steps on either side
DEEP_DIP = 0.15  # the same, where there are fewer than MANY repeats or steps
CAP = 6  # times a typical repeat's change
FEWEST_REPEATS, MANY = 2, 5


def distinct(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Keep the first frame of each run of repeats, looking 12 frames ahead."""
    waiting: deque[tuple[Frame, bool]] = deque()  # with whether it is an exact repeat
    changes: deque[float] = deque(maxlen=2 * REACH + 1)  # of each frame from the one before

    def release() -> Iterator[Frame]:
        place = len(changes) - len(waiting)
        frame, is_exact = waiting.popleft()
        if not is_exact and (place < 0 or not _is_repeat(np.array(changes), place)):
            yield frame

    before = None
    for frame in frames:
        pixels = frame.pixels.cpu().numpy()
        blocks, is_exact = _block_sums(pixels), False
        if before is not None:
            changes.append(float(np.abs(blocks - before[1]).mean()))
            is_exact = changes[-1] == 0 and np.array_equal(pixels, before[0])
        before = pixels, blocks
        waiting.append((frame, is_exact))
        if len(waiting) > REACH:
            yield from release()
    while waiting:
        yield from release()


def _block_sums(pixels: Array) -> Array:
    block = min(BLOCK, *pixels.shape)
    height, width = (size - size % block for size in pixels.shape)
    rows = pixels[:height].reshape(height // block, block, -1).sum(1, dtype=np.int32)
    return np.asarray(sum(rows[:, first:width:block] for first in range(block)))


def _is_repeat(changes: Array, place: int) -> bool:
    """Whether the change at `place` among (N,) successive changes is a repeat's."""
    if len(changes) <= FEWEST_REPEATS or not changes.any():
        return False
    cadences, templates = _cadences(len(changes))
    # Uncapped, a slow step can pass for a repeat; capped, a noisy repeat can pass for a step.
    levels = np.log(changes + 0.02 * changes.mean())
    capped = levels.clip(max=np.sort(levels)[len(levels) // 6] + np.log(CAP))
    return any(
        _confirms(cadences[np.argmax(templates @ profile)], changes, place)
        for profile in (levels, capped)
    )


def _confirms(is_new: Array, changes: Array, place: int) -> bool:
    """Whether an (N,) cadence fits the (N,) changes and has a repeat at `place`."""
    if is_new[place]:
        return False
    steps, repeats = np.flatnonzero(is_new), np.flatnonzero(~is_new)
    after = np.searchsorted(steps, repeats)
    sides = changes[steps[np.clip([after - 1, after], 0, len(steps) - 1)]]  # (2, repeats)
    dips = (changes[repeats] + 1e-9) / (sides.min(axis=0) + 1e-9)
    enough = DIP if min(len(repeats), len(steps)) >= MANY else DEEP_DIP
    return bool(
        len(repeats) >= FEWEST_REPEATS
        and np.sort(dips)[int(0.8 * len(dips))] < enough
        and changes[place] < sides[:, repeats == place].max()  # not where an edit breaks the beat
        and changes[place] < max(4 * _median(changes[repeats]), DIP * _median(changes[steps]))
    )


def _median(values: Array) -> float:
    """NumPy's own takes far longer over so few."""
    return float(statistics.median(values.tolist()))


@cache
def _cadences(length: int) -> tuple[Array, Array]:
    """(K, length) bool, True at new frames, and the same with rows centred and of unit norm."""
    shares, phases = np.linspace(*NEW_SHARES, 261), np.linspace(0, 1, 50, endpoint=False)
    shown = np.floor(shares[:, None, None] * np.arange(length + 1) + phases[:, None] + 1e-9)
    bits = 1 << np.arange(length)
    cadences = (np.unique((np.diff(shown) > 0) @ bits)[:, None] & bits) > 0
    cadences = cadences[cadences.any(axis=1) & ~cadences.all(axis=1)]
    centred = cadences - cadences.mean(axis=1, keepdims=True)
    return cadences, centred / np.linalg.norm(centred, axis=1, keepdims=True)
