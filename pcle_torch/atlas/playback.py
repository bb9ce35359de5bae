"""A recording as a video that browsers play: masked, cropped, and free of metadata."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pcle_torch.errors import InputError
from pcle_torch.io.encoding import write_timed_video
from pcle_torch.io.feeds import USUAL_RATE
from pcle_torch.io.recordings.clips import Clip
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.mosaic.image import bounding_box
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.progress import track

QUALITY = 26


def write_playback(source: Source, path: Path, most_bytes: float = math.inf) -> float | None:
    """Only the field of view is kept, so text burned in beside it goes no further.

    A frame at t seconds of the recording plays at t - `start`, also where the frame rate varies.
    Returns the second of the recording at which the video ends, or None if it outgrew
    `most_bytes`, and so is not whole.
    """
    clip, field, start = _clip(source), source.field(), source.recording.start or 0.0
    box = bounding_box(field)
    inside = field[box].numpy()
    keys = (source.mosaic(i, key_frame=True) for i in range(len(source.summary.shapes)))
    white = max(np.percentile(image.numpy()[mask.numpy()], 99.8) for image, mask in keys)
    levels = (np.arange(2**16) * (255 / max(white, 1))).clip(0, 255).round().astype(np.uint8)

    def too_large() -> bool:
        return path.is_file() and path.stat().st_size > most_bytes

    def frames() -> Iterator[tuple[float, NDArray[np.uint8]]]:
        for frame in track(clip.frames(), source.path.name, clip.count):
            time = frame.number / USUAL_RATE if frame.time is None else frame.time
            yield time - start, levels.take(frame.pixels.numpy()[box]) * inside
            if too_large():
                return

    rate = min(max(clip.rate or USUAL_RATE, 0.1), 240)
    seconds = write_timed_video(path, frames(), rate, QUALITY)
    return None if too_large() else start + seconds


def stated_end(source: Source) -> float:
    """The second at which the used part of a recording ends, as far as its header tells."""
    clip = _clip(source)
    return (source.recording.start or 0.0) + (clip.count or 0) / (clip.rate or USUAL_RATE)


def _clip(source: Source) -> Clip:
    clip = open_clip(source.path, source.recording.start, source.recording.end)
    if clip is None:
        raise InputError(f"{source.path}: it changed while it was in use. Run the command again.")
    return clip
