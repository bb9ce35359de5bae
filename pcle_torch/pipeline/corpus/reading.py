"""One pass over a recording, still or moving, that yields its mosaics."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from pcle_torch.advice import Advice
from pcle_torch.cohort.cohort import Recording
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import USUAL_RATE
from pcle_torch.io.image_formats import Raster
from pcle_torch.io.images import read_image, read_mask, still_of
from pcle_torch.io.recordings.arrays import as_array, as_frames, open_frames
from pcle_torch.io.recordings.clips import Clip
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.io.recordings.repeats import distinct
from pcle_torch.mosaic.field import Field, still_field, tissue_mask
from pcle_torch.mosaic.image import Mosaic, bounding_box, cut_out
from pcle_torch.mosaic.pattern import remove_fibres
from pcle_torch.mosaic.stitch import Stitched, Stitcher
from pcle_torch.mosaic.track import Track
from pcle_torch.pipeline.corpus.fields import field_warning, place_of
from pcle_torch.progress import track
from pcle_torch.settings.groups import MosaicSettings
from pcle_torch.threads import prefetch, sharing_threads

FRAMES_AHEAD = 32


@dataclass
class Reading:
    """Iterate over it once for the mosaics. The other fields are complete when that ends."""

    path: Path
    recording: Recording
    settings: MosaicSettings
    device: torch.device
    pixel_size_um: float | None = None
    """As the file states it."""
    numbers: list[int] = field(default_factory=list)
    """Each distinct frame's place among the stored ones."""
    times: list[float] = field(default_factory=list)
    """Each one's seconds in the recording."""
    timed: bool = True
    """Whether the file states them. If not, they are those of the usual frame rate."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many of the distinct frames were unusable, by cause."""
    warnings: list[str] = field(default_factory=list)
    outline: torch.Tensor | None = None
    """A video's field of view, (H,W)."""
    doubt: str | None = None
    """Why the field that was found may be wrong. `warnings` has it as a sentence."""
    place: list[int] | None = None
    """Where its disc was found: see `place_of`."""

    def __iter__(self) -> Iterator[Stitched]:
        clip = self._open()
        found = placed = 0
        for stitched in [self._still()] if clip is None else self._moving(clip):
            if not _is_blank(stitched.mosaic):
                found, placed = found + 1, placed + len(stitched.frames)
                yield stitched
        if not found:
            what = "the image is blank" if clip is None else "no frame is usable"
            raise InputError(
                f"{self.path}: {what} ({self.causes or 'no tissue was found'}). "
                f"{Advice.GIVE_OUTLINE}"
            )
        if clip is not None and clip.rate is None and found > 1 and 2 * found > placed:
            self.warnings.append(
                "Most of its frames do not overlap the one before, so they may be unrelated "
                "stills, yet they are read as one video. If so, give each image by itself."
            )

    @property
    def causes(self) -> str:
        """`left_out` in words."""
        return ", ".join(f"{count} {cause}" for cause, count in self.left_out.items() if count)

    def track(self, stitched: Stitched) -> Track:
        """The probe's path over a mosaic that this reading has yielded."""
        times = torch.tensor([self.times[i] for i in stitched.frames], dtype=torch.float64)
        area = float(stitched.key_frame.mask.count_nonzero())
        return Track(times, torch.tensor(stitched.centres), area)

    def _open(self) -> Clip | None:
        recording = self.recording
        if recording.histology or len(recording.frames) == 1:
            return None
        if recording.frames:
            return Clip(self.path, open_frames(recording.frames), recording.start, recording.end)
        return open_clip(self.path, recording.start, recording.end)

    def _given_mask(self, shape: tuple[int, int]) -> torch.Tensor | None:
        if (given := self.recording.outline) is None:
            return read_mask(self.recording.mask, shape) if self.recording.mask else None
        if given.shape != shape:
            raise InputError(f"The mask has the shape {given.shape}. Give one of {shape}.")
        return torch.from_numpy(given)

    def _still(self) -> Stitched:
        if self.recording.start or self.recording.end is not None:
            self.warnings.append("It is a still image, so its start and end were ignored.")
        frames = self.recording.frames
        still = (
            still_of(Raster(frames[0], None, orientation=1)) if frames else read_image(self.path)
        )
        self.pixel_size_um, self.numbers, self.times = still.pixel_size_um, [0], [0.0]
        self.warnings += sentences(list(still.warnings))
        height, width = still.pixels.shape
        if (mask := self._given_mask((height, width))) is None:
            found = still_field(still.pixels.numpy())
            mask = torch.from_numpy(found.mask)
            if self.recording.histology:
                mask &= _off_the_glass(still.pixels)
            else:
                self._note(found)
            if still.alpha is not None:
                mask &= still.alpha
        rows, columns = bounding_box(mask)
        mosaic = cut_out(still.pixels, mask)
        if self.settings.remove_fibres and not _is_blank(mosaic):
            mosaic = remove_fibres(mosaic)
        centre = (width - 1) / 2 - columns.start, (height - 1) / 2 - rows.start
        return Stitched(mosaic, [0], [centre], [0.0], mosaic, None)

    def _note(self, found: Field) -> None:
        self.doubt, self.place = found.doubt, place_of(found)
        self.warnings += [field_warning(found.doubt)] if found.doubt else []

    def _moving(self, clip: Clip) -> Iterator[Stitched]:
        stitcher = Stitcher(self.settings, self.device, self._given_mask(clip.shape))
        stored = track(clip.frames(), self.path.name, clip.count)
        with sharing_threads(2):  # with the thread that decodes
            for frame in prefetch(distinct(stored), FRAMES_AHEAD):
                self.numbers.append(frame.number)
                self.times.append(frame.number / USUAL_RATE if frame.time is None else frame.time)
                self.timed = frame.time is not None
                try:
                    finished = stitcher.push(frame.pixels)
                except InputError as error:
                    raise InputError(f"{self.path}: {error}") from None
                yield from finished
        yield from stitcher.finish()
        self.outline = stitcher.field
        if stitcher.found:
            self._note(stitcher.found)
        self.pixel_size_um, self.left_out = clip.pixel_size_um, dict(stitcher.left_out)
        self.warnings += sentences(clip.warnings)


def recording_of(
    source: Any, start: float | None = None, end: float | None = None, mask: Any = None
) -> Recording:
    """The recording at a path, or that of frames in memory. `mask` is a path, or (H,W)."""
    if isinstance(source, str | os.PathLike):
        recording = Recording(Path(source), start=start, end=end)
    else:
        recording = Recording(Path("frames"), start=start, end=end, frames=as_frames(source))
    if isinstance(mask, str | os.PathLike):
        return replace(recording, mask=Path(mask))
    return recording if mask is None else replace(recording, outline=as_array(mask) != 0)


def sentences(clauses: list[str]) -> list[str]:
    """A reader's warnings, as they are shown."""
    return [text[:1].upper() + text[1:].rstrip(".") + "." for text in clauses]


def _off_the_glass(pixels: torch.Tensor) -> torch.Tensor:
    """In a negative, the empty glass around a section is the background."""
    values = pixels.numpy()
    return tissue_mask(torch.from_numpy(values.max() - values))


def _is_blank(mosaic: Mosaic) -> bool:
    image, mask = mosaic.image.numpy(), mosaic.mask.numpy()
    brightest = image.max()
    return bool(image.min(where=mask, initial=brightest) == brightest)
