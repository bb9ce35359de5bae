import pytest

from pcle_torch import Atlas, Cohort, Settings
from pcle_torch.io.encoding import write_video
from pcle_torch.io.recordings.opening import open_clip
from tests.cohorts import write_rows

pytestmark = pytest.mark.acceptance


def test_half_a_real_video_finds_the_whole(real_data, tmp_path):
    video = real_data / "pcle" / "colon.mpeg"
    others = [*real_data.glob("pcle/stills/*"), *sorted(real_data.glob("glas/*.jpg"))[:30]]
    rows = [{"id": file.name, "path": file, "patient": file.name} for file in (video, *others)]
    write_rows(tmp_path / "cases.csv", rows)
    atlas = Atlas.fit(Cohort.read(tmp_path), Settings())
    frames = [frame.pixels.numpy() for frame in open_clip(video).frames()]
    for half in (frames[:130], frames[130:]):
        write_video(tmp_path / "half.mp4", half, 24)
        assert atlas.query(tmp_path / "half.mp4").neighbours[0].id == video.name
