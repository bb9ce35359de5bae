"""`make_mosaics`: one recording's mosaics, for use outside a cohort."""

import logging
from typing import Any

from pcle_torch.mosaic.image import Mosaic, region_of_interest
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.corpus.reading import Reading, recording_of
from pcle_torch.settings import Settings

log = logging.getLogger(__name__)


def make_mosaics(
    source: Any,
    settings: Settings | None = None,
    *,
    mask: Any = None,
    start: float | None = None,
    end: float | None = None,
) -> list[Mosaic]:
    """The mosaics of a file or of frames in memory, as `pcle mosaic` writes them.

    Args:
        source: a path, or arrays or tensors. A still is (H, W) or (H, W, 3), and a video is
            (T, H, W), (T, 1, H, W), (T, H, W, 3) or a list of frames. (3, H, W) is refused, as it
            may be either.
        settings: its `mosaic.*` keys and its `device` are used.
        mask: the field of view, as a path or (H, W). Without it the field is found.
        start: with `end`, the seconds of a video file to use.

    Returns:
        For each stable stretch, an `image` (H, W) of uint8 or uint16 and a bool `mask`, on the CPU.
    """
    settings = settings or Settings()
    settings.check()
    recording = recording_of(source, start, end, mask)
    assert recording.path is not None
    how = settings.mosaic
    reading = Reading(recording.path, recording, how, resolve_device(settings.device))
    found = [each.key_frame if how.describe == "key_frames" else each.mosaic for each in reading]
    for warning in reading.warnings:
        log.warning("%s: %s", recording.path, warning)
    return [region_of_interest(mosaic) for mosaic in found] if how.roi else found
