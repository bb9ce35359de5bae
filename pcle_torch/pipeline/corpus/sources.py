"""From a recording on disk to its mosaics, through the cache."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pcle_torch.cohort.cohort import Recording
from pcle_torch.errors import InputError
from pcle_torch.io.files import content_digest, fingerprint
from pcle_torch.io.recordings.arrays import frames_digest
from pcle_torch.io.recordings.folders import recording_digest
from pcle_torch.mosaic.image import Mosaic, bounding_box, cut_out
from pcle_torch.mosaic.track import Track
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.corpus.cache import Cache
from pcle_torch.pipeline.corpus.pixel_sizes import Scale, scale_of
from pcle_torch.pipeline.corpus.reading import Reading
from pcle_torch.settings import Settings

VERSION = 10
"""Part of every key. Raise it with any change to how mosaics are made."""

LEAST_FRESH = 0.1
"""A mosaic is dropped if what it adds to the earlier ones is under this share of a frame."""


@dataclass
class Summary:
    """What was found in a recording."""

    shapes: list[list[int]]
    """Each mosaic's height and width."""
    pixel_size_um: float | None
    """As the file states it."""
    frames: int
    """The distinct ones; 1 for a still."""
    side: int
    """The shorter side of the field of view, in pixels."""
    left_out: dict[str, int]
    warnings: list[str]
    timed: bool = True
    """Whether a video states its times. If not, they are those of the usual frame rate."""
    doubt: str | None = None
    """Why its field of view may be wrong."""
    place: list[int] | None = None
    """Where its disc was found: see `place_of`."""


Found = tuple[str, str, Summary]
"""A source's digest, key and summary: with them, another process need not read the recording."""


class Source:
    """One recording. Creating it makes its mosaics, unless the cache has them."""

    def __init__(
        self, recording: Recording, settings: Settings, cache: Cache, found: Found | None = None
    ) -> None:
        if recording.path is None:
            raise InputError(
                "there is no image to describe. Fill in the `path` column, or name a method that "
                "uses only features."
            )
        self.recording, self.path = recording, recording.path
        self._settings, self._cache = settings, cache
        if found:
            self.digest, self.key, self.summary = found
            return
        frames = recording.frames
        self.digest = frames_digest(frames) if frames else recording_digest(self.path)
        mask = content_digest(recording.mask) if recording.mask else None
        if recording.outline is not None:
            mask = frames_digest((recording.outline,))
        # `describe` and `roi` act on the finished mosaics.
        how = asdict(settings.mosaic) | {
            "describe": None,
            "roi": None,
            "histology": recording.histology,
        }
        self.key = fingerprint(VERSION, self.digest, mask, recording.start, recording.end, how)
        record = cache.record(self.key)
        self.summary = Summary(**record) if record else self._build()

    @property
    def pixel_size_um(self) -> float | None:
        """As far as it is known."""
        across = self.across if self.recording.field_um else None
        return scale_of(self.recording, self.summary.pixel_size_um, across, None).pixel_size_um

    @cached_property
    def across(self) -> int:
        """The longer side of the field of view, in pixels. A still is taken for one field."""
        still = self.summary.frames == 1
        return max(self.summary.shapes[0] if still else self.mosaic(0, key_frame=True).mask.shape)

    def scale(self, working: float | None) -> Scale:
        return scale_of(self.recording, self.summary.pixel_size_um, self.across, working)

    def entry(self, index: int, key_frame: bool) -> str:
        """Names one mosaic, or its key frame. A still is its own key frame."""
        return fingerprint(self.key, index, key_frame and self.summary.frames > 1)

    def mosaic(self, index: int, key_frame: bool = False) -> Mosaic:
        """One mosaic, or its key frame, at the recording's own scale."""
        stored = self._stored(self.entry(index, key_frame))
        image = stored["image"]
        mask = np.unpackbits(stored["mask"].numpy(), axis=1, count=image.shape[1])
        return Mosaic(image, torch.from_numpy(mask.view(bool)))

    def track(self, index: int) -> Track | None:
        """The probe's path over one mosaic of a video, at the recording's own scale."""
        if self.summary.frames == 1:
            return None
        return Track.of(self._stored(fingerprint(self.key, index, "track")))

    def field(self) -> Tensor:
        """A video's field of view, (H,W)."""
        return self._stored(fingerprint(self.key, "field"))["mask"]

    def _stored(self, key: str) -> dict[str, Tensor]:
        stored = self._cache.tensors(key)
        if stored is None:  # pruned or damaged
            self._build()
            stored = self._cache.tensors(key)
        if stored is None:
            raise InputError(f"{self.path}: it changed while it was in use. Run the command again.")
        return stored

    def _reading(self) -> Reading:
        device = resolve_device(self._settings.device)
        return Reading(self.path, self.recording, self._settings.mosaic, device)

    def _build(self) -> Summary:
        reading = self._reading()
        shapes: list[list[int]] = []
        for stitched in reading:
            mosaic, side = stitched.mosaic, min(stitched.key_frame.mask.shape)
            track = reading.track(stitched)
            if stitched.fresh is not None and shapes:  # each piece of tissue counts once
                fresh = mosaic.mask & stitched.fresh
                mosaic, track = cut_out(mosaic.image, fresh), track.within(bounding_box(fresh))
                if mosaic.mask.count_nonzero() < LEAST_FRESH * track.field:
                    continue
            self._put(fingerprint(self.key, len(shapes), False), mosaic)
            if len(reading.numbers) > 1:
                self._put(fingerprint(self.key, len(shapes), True), stitched.key_frame)
                self._cache.put_tensors(
                    fingerprint(self.key, len(shapes), "track"), track.tensors()
                )
            shapes.append(list(mosaic.image.shape))
        if reading.outline is not None:
            self._cache.put_tensors(fingerprint(self.key, "field"), {"mask": reading.outline})
        summary = Summary(
            shapes,
            reading.pixel_size_um,
            len(reading.numbers),
            side,
            reading.left_out,
            reading.warnings,
            reading.timed,
            doubt=reading.doubt,
            place=reading.place,
        )
        self._cache.put_record(self.key, asdict(summary))
        return summary

    def _put(self, key: str, mosaic: Mosaic) -> None:
        packed = torch.from_numpy(np.packbits(mosaic.mask.numpy(), axis=1))
        self._cache.put_tensors(key, {"image": mosaic.image, "mask": packed})


class HeldSource(Source):
    """Mosaics that are already made, at the working scale, each behind a call."""

    def __init__(
        self,
        mosaics: Sequence[Callable[[], Mosaic]],
        tracks: Sequence[Track | None],
        digest: str,
        pixel_size_um: float | None,
    ) -> None:
        self._mosaics, self._tracks, self.digest, self.key = mosaics, tracks, digest, digest
        self.path = Path("the tissue")
        self.recording = Recording(self.path, pixel_size_um=pixel_size_um)
        self.summary = Summary([[1, 1]] * len(mosaics), pixel_size_um, 1, 1, {}, [])

    def scale(self, working: float | None) -> Scale:
        return Scale(working, "atlas" if working else "unknown", None, working)

    def mosaic(self, index: int, key_frame: bool = False) -> Mosaic:
        return self._mosaics[index]()

    def track(self, index: int) -> Track | None:
        return self._tracks[index]
