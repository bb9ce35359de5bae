"""A recording as a video that browsers play: masked, cropped, and free of metadata."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pcle_torch.errors import InputError
from pcle_torch.io.encoding import write_video
from pcle_torch.io.feeds import USUAL_RATE
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.mosaic.image import bounding_box
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.progress import track

QUALITY = 26


def write_playback(source: Source, path: Path) -> None:
    """Only the field of view is kept, so text burned in beside it goes no further."""
    clip = open_clip(source.path, source.recording.start, source.recording.end)
    if clip is None:
        raise InputError(f"{source.path}: it changed while it was in use. Run the command again.")
    field = source.field()
    box = bounding_box(field)
    inside = field[box].numpy()
    keys = (source.mosaic(i, key_frame=True) for i in range(len(source.summary.shapes)))
    white = max(np.percentile(image.numpy()[mask.numpy()], 99.8) for image, mask in keys)
    levels = (np.arange(2**16) * (255 / max(white, 1))).clip(0, 255).round().astype(np.uint8)

    def frames() -> Iterator[NDArray[np.uint8]]:
        for frame in track(clip.frames(), source.path.name, clip.count):
            yield levels.take(frame.pixels.numpy()[box]) * inside

    write_video(path, frames(), min(max(clip.rate or USUAL_RATE, 0.1), 240), QUALITY)
