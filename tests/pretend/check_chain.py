"""Sheared, streaked and hazy frames meet the CPU's fate on the pretend GPU. See plugin.py."""

import numpy as np

from tests.mosaic.test_chain import LINE, TISSUE, haze, streaks, video, view
from tests.mosaic.videos import stitch


def test_the_same_frames_are_joined_and_left_out(gpu):
    frames = video([view(TISSUE, place, 0.3j * (i == 4)) for i, place in enumerate(LINE[:12])])
    frames[8:10] = streaks(2), haze(3)
    (expected,), (found,) = (stitch(frames, device)[0] for device in ("cpu", gpu))
    assert found.frames == expected.frames == [*range(8), 10, 11]
    assert np.allclose(found.centres, expected.centres, atol=0.05)
