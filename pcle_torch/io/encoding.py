"""Writing grey frames as an H.264 video that browsers play."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

TICK = Fraction(1, 12000)  # of a second; the usual frame rates divide it


def write_video(
    path: Path, frames: Iterable[NDArray[np.uint8]], rate: float, quality: int = 23
) -> None:
    """Write (H, W) frames as MP4, with no metadata. A lower `quality` number keeps more."""
    _write(path, ((None, pixels) for pixels in frames), rate, quality)


def write_timed_video(
    path: Path, frames: Iterable[tuple[float, NDArray[np.uint8]]], rate: float, quality: int = 23
) -> float:
    """Like `write_video`, with each frame at its own second, except that the first is at 0.

    `rate` is the usual one. Returns the video's length in seconds.
    """
    _write(path, frames, rate, quality)
    return seconds_of(path)


def seconds_of(path: Path) -> float:
    """The length of a video that was written here; 0 if it does not open."""
    import av

    try:
        with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
            return (container.duration or 0) / av.time_base
    except (OSError, av.FFmpegError):
        return 0.0


def _write(
    path: Path, frames: Iterable[tuple[float | None, NDArray[np.uint8]]], rate: float, quality: int
) -> None:
    import av

    options = {"movflags": "faststart", "fflags": "bitexact"}
    with av.open(f"file:{path}", "w", format="mp4", options=options) as container:
        stream = container.add_stream(
            "libx264",
            rate=Fraction(rate).limit_denominator(1001),
            options={"crf": str(quality), "preset": "ultrafast", "threads": "1"},
        )
        stamp = -1
        for number, (time, pixels) in enumerate(frames):
            even = np.pad(pixels, [(0, size % 2) for size in pixels.shape])
            frame = av.VideoFrame.from_ndarray(even, format="gray")
            if number == 0:
                stream.height, stream.width = even.shape
            if time is not None:
                if number == 0:
                    stream.codec_context.time_base = TICK
                stamp = max(stamp + 1, round(time / TICK)) if number else 0
                frame.pts, frame.time_base = stamp, TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
