import os
import struct
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from pcle_torch.errors import InputError
from pcle_torch.io.recordings import clips
from pcle_torch.io.recordings.opening import open_clip
from tests.io.recording_files import in_green, moving, read, write_video

FRAMES = moving(30)
KINDS = [
    ("mpg", "mpeg1video", "yuv420p"),
    ("ts", "mpeg2video", "yuv420p"),
    ("m2ts", "libx264", "yuv420p"),
    ("mp4", "libx264", "yuv420p"),
    ("avi", "mpeg4", "yuv420p"),
    ("avi", "libx264", "yuv420p"),
    ("avi", "mjpeg", "yuvj420p"),
    ("avi", "rawvideo", "bgr24"),
    ("mov", "png", "rgb24"),
    ("mkv", "ffv1", "gray"),
    ("wmv", "wmv2", "yuv420p"),
    ("gif", "gif", "gray"),
    ("apng", "apng", "gray"),
]


def error(found, expected):
    assert found.shape == expected.shape
    return np.abs(found.astype(float) - expected).mean()


@pytest.mark.parametrize(("suffix", "codec", "pix_fmt"), KINDS)
def test_videos_are_read_by_content_under_any_name(tmp_path, suffix, codec, pix_fmt):
    path = write_video(tmp_path / f"a.{suffix}", FRAMES, codec, pix_fmt)
    path = path.rename(tmp_path / "côlon: 1,[a]=%d.png")
    clip = open_clip(path)
    assert (clip.shape, clip.rate, clip.warnings) == ((48, 70), 25, [])
    assert [frame.time for frame in clip.frames()] == pytest.approx(np.arange(30) / 25, abs=1e-3)
    assert [frame.number for frame in clip.frames()] == list(range(30))
    assert error(read(path), FRAMES) < 2.5
    assert [frame.number for frame in open_clip(path, 0.2, 0.4).frames()] == [5, 6, 7, 8, 9]


@pytest.mark.parametrize(("suffix", "codec", "pix_fmt"), KINDS)
def test_truncated_videos_are_refused(tmp_path, suffix, codec, pix_fmt):
    path = write_video(tmp_path / f"a.{suffix}", FRAMES, codec, pix_fmt)
    whole = path.read_bytes()
    for share in (0.1, 0.33, 0.61, 0.9):
        path.write_bytes(whole[: int(share * len(whole)) | 1])
        with pytest.raises(InputError, match=rf"a\.{suffix}: .*cut short"):
            open_clip(path)


@pytest.mark.parametrize(
    ("name", "muxer"),
    [
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", {"live": "1"}),
    ],
)
def test_videos_written_live_are_read_and_checked(tmp_path, name, muxer):
    path = write_video(tmp_path / name, FRAMES, "mpeg4", muxer=muxer)
    assert error(read(path), FRAMES) < 2.5
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        read(path)


def test_twelve_bits_survive_ffv1(tmp_path):
    deep = FRAMES.astype(np.uint16) * 16 + 5
    assert np.array_equal(read(write_video(tmp_path / "a.mkv", deep, "ffv1", "gray16le")), deep)


def test_ten_bit_video_keeps_its_depth(tmp_path):
    found = read(write_video(tmp_path / "a.mkv", FRAMES, "ffv1", "yuv420p10le"))
    assert found.dtype == np.uint16
    assert error(found, FRAMES * (1023 / 255)) < 2


@pytest.mark.parametrize("options", [{"g": "5"}, {"g": "250", "sc_threshold": "0"}])
def test_green_video_that_starts_in_the_dark_keeps_its_range(tmp_path, options):
    grey = FRAMES.copy()
    grey[:12] = 0
    path = write_video(tmp_path / "a.mp4", in_green(grey), "libx264", "yuv444p", options=options)
    assert error(read(path), grey) < 2.5


def test_colour_video_becomes_luminance(tmp_path):
    colour = np.stack([FRAMES, FRAMES[::-1], FRAMES[:, ::-1]], axis=-1)
    found = read(write_video(tmp_path / "a.mkv", colour, "ffv1", "yuv444p"))
    assert error(found, colour @ [0.299, 0.587, 0.114]) < 0.5


def test_palette_gif_in_green(tmp_path):
    first, *rest = (Image.fromarray(frame) for frame in in_green(FRAMES))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=80)
    assert np.array_equal(read(tmp_path / "a.gif"), FRAMES)
    assert open_clip(tmp_path / "a.gif").rate == 12.5


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((1, 0, 0, 1), FRAMES),
        ((0, 1, -1, 0), np.rot90(FRAMES, -1, axes=(1, 2))),
        ((-1, 0, 0, -1), FRAMES[:, ::-1, ::-1]),
        ((0, -1, 1, 0), np.rot90(FRAMES, 1, axes=(1, 2))),
        ((-1, 0, 0, 1), FRAMES[:, :, ::-1]),
        ((1, 0, 0, -1), FRAMES[:, ::-1]),
        ((0, 1, 1, 0), FRAMES.swapaxes(1, 2)),
        ((0, -1, -1, 0), FRAMES.swapaxes(1, 2)[:, ::-1, ::-1]),
    ],
)
def test_display_turns_and_mirrors_are_applied(tmp_path, matrix, shown):
    path = write_video(tmp_path / "a.mov", FRAMES, "png", "gray")
    data = bytearray(path.read_bytes())
    at = data.rindex(b"tkhd") + 44
    a, b, c, d = (value << 16 for value in matrix)
    data[at : at + 20] = struct.pack(">5i", a, b, 0, c, d)
    path.write_bytes(data)
    assert open_clip(path).shape == shown.shape[1:]
    assert np.array_equal(read(path), shown)


FLAGGED = {"flags": "+ildct+ilme"}


@pytest.mark.parametrize(
    ("codec", "options", "step"),
    [("mpeg2video", FLAGGED, 8), ("libx264", FLAGGED | {"crf": "8"}, 2), ("ffv1", {}, 8)],
)
def test_combed_frames_are_rebuilt_from_one_field(tmp_path, codec, options, step):
    fields = moving(16, (64, 96), step)
    woven = fields[::2].copy()
    woven[:, 1::2] = fields[1::2, 1::2]
    path = write_video(tmp_path / "a.mkv", woven, codec, options=options)
    assert error(read(path), fields[::2]) < 2.5 < error(woven, fields[::2])
    assert "interlaced" in open_clip(path).warnings[0]


def test_whole_pictures_that_are_flagged_as_interlaced_keep_every_row(tmp_path):
    grainy = moving(8, (64, 96), noise=10)
    path = write_video(tmp_path / "a.mkv", grainy, "libx264", options=FLAGGED | {"crf": "2"})
    assert error(read(path), grainy) < 1.5


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_lists_of_other_files_are_not_followed(tmp_path, text):
    write_video(tmp_path / "a.ts", FRAMES, "mpeg2video")
    for name in ("list.mp4", "list.m3u8"):
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match="Export it in one of these formats"):
            open_clip(tmp_path / name)


def test_sound_alone_is_refused(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        sound = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux(sound.encode(frame))
    with pytest.raises(InputError, match="holds no video"):
        open_clip(tmp_path / "a.mkv")


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        (1.2, None, r"start \(1.2 s\) is past the end.* lasts 1.20 s"),
        (0, 60, r"end \(60 s\) is past the end"),
        (0.5, 0.5, "before end"),
        (-1, None, "at least 0"),
        (0.01, 0.02, "no frame lies between"),
    ],
)
def test_impossible_windows_are_refused(tmp_path, start, end, cause):
    path = write_video(tmp_path / "a.mpg", FRAMES, "mpeg1video")
    assert len(read(path, 1, 2)) == 5
    with pytest.raises(InputError, match=cause):
        read(path, start, end)


@pytest.mark.parametrize(("limit", "value"), [("MAX_FRAMES", 20), ("MAX_FRAME_PIXELS", 3000)])
def test_limits_are_checked_on_opening(tmp_path, monkeypatch, limit, value):
    path = write_video(tmp_path / "a.mkv", FRAMES, "ffv1", "gray")
    monkeypatch.setattr(clips, limit, value)
    with pytest.raises(InputError, match=f"limit of {value:,}"):
        open_clip(path)


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs a list of open files")
def test_a_dropped_pass_closes_its_file(tmp_path):
    clip = open_clip(write_video(tmp_path / "a.avi", FRAMES, "mpeg4"))
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    frames = clip.frames()
    next(frames)
    del frames
    assert len(os.listdir("/dev/fd")) == before  # noqa: PTH208
