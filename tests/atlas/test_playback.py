from fractions import Fraction

import av
import numpy as np
import pytest

from pcle_torch import Atlas
from pcle_torch.atlas.playback import stated_end, write_playback
from tests.cohorts import texture

TIMES = [*np.arange(8) / 20, *(0.5 + np.arange(6) / 4), *(4 + np.arange(6) / 10)]


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """A video with frames at `TIMES`."""
    path, tissue = tmp_path_factory.mktemp("uneven") / "uneven.mkv", texture(2.0, 0, 200)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate=20, width=96, height=96, pix_fmt="gray")
        for number, time in enumerate(TIMES):
            pixels = np.ascontiguousarray(tissue[:96, 4 * number : 4 * number + 96])
            frame = av.VideoFrame.from_ndarray(pixels, format="gray")
            frame.pts, frame.time_base = round(20 * time), Fraction(1, 20)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("start", [None, 0.6])
def test_each_frame_plays_at_its_time_after_the_start(stored_atlas, uneven, tmp_path, start):
    (source,) = Atlas.load(stored_atlas).examine([uneven], start=start).corpus.sources[0]
    end = write_playback(source, tmp_path / "played.mp4")
    with av.open(tmp_path / "played.mp4") as container:
        played = [frame.time for frame in container.decode(video=0)]
    expected = [time - (start or 0) for time in TIMES if time >= (start or 0)]
    assert played == pytest.approx([0, *expected[1:]], abs=1e-3)
    assert TIMES[-1] < end <= TIMES[-1] + 0.11
    assert stated_end(source) == pytest.approx(end, abs=0.11)


def test_a_video_that_outgrows_its_room_is_not_called_whole(stored_atlas, uneven, tmp_path):
    (source,) = Atlas.load(stored_atlas).examine([uneven]).corpus.sources[0]
    assert write_playback(source, tmp_path / "played.mp4", 1000) is None
