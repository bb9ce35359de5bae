"""Writing grey frames as an H.264 video that browsers play."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def write_video(
    path: Path, frames: Iterable[NDArray[np.uint8]], rate: float, quality: int = 23
) -> None:
    """Write (H, W) frames as MP4, with no metadata. A lower `quality` number keeps more."""
    import av

    options = {"movflags": "faststart", "fflags": "bitexact"}
    with av.open(f"file:{path}", "w", format="mp4", options=options) as container:
        stream = container.add_stream(
            "libx264",
            rate=Fraction(rate).limit_denominator(1001),
            options={"crf": str(quality), "preset": "ultrafast", "threads": "1"},
        )
        for number, pixels in enumerate(frames):
            even = np.pad(pixels, [(0, size % 2) for size in pixels.shape])
            if number == 0:
                stream.height, stream.width = even.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="gray")))
        container.mux(stream.encode())
