"""The fields of view of a cohort: a quick look at each, and which of them are in doubt."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.cohort.cohort import Case, Cohort, Recording
from pcle_torch.errors import InputError
from pcle_torch.io.images import read_image, read_mask
from pcle_torch.io.recordings.clips import Clip
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.io.recordings.repeats import distinct
from pcle_torch.mosaic.field import Field, still_field
from pcle_torch.mosaic.image import Mosaic, bounding_box, scaled_shape
from pcle_torch.mosaic.probe import field_of
from pcle_torch.progress import track
from pcle_torch.threads import in_threads

FRAMES = 32  # distinct ones that a look takes in
PICTURE = 320  # pixels across
UNLIKE_OTHERS = "it is unlike that of most recordings with the same frame size"
NO_TISSUE = "no tissue was found at its start"


def field_warning(doubt: str) -> str:
    return (
        f"The field of view is in doubt: {doubt}. See its outline with `pcle check --html`, "
        "and give a mask if it is wrong."
    )


def place_of(field: Field) -> list[int] | None:
    """A disc's frame (height, width), and its box (top, bottom, left, right)."""
    if field.shape != "disc":
        return None
    rows, columns = bounding_box(torch.from_numpy(field.mask))
    return [*field.mask.shape, rows.start, rows.stop or 0, columns.start, columns.stop or 0]


def odd_places(places: Sequence[list[int] | None]) -> Iterator[int]:
    """Those discs that stray from one that four fifths of the frames of their size share."""
    by_frame = defaultdict(list)
    for index, place in enumerate(places):
        if place:
            by_frame[place[0], place[1]].append((index, place[2:]))
    for frame, members in by_frame.items():
        boxes = np.array([box for _, box in members])
        strays = np.abs(boxes - np.median(boxes, 0)).max(1) > 0.08 * min(frame)
        if strays.mean() <= 0.2:
            yield from (members[row][0] for row in np.flatnonzero(strays))


@dataclass(frozen=True)
class Look:
    """What counts as tissue in a still, or at the start of a video."""

    case: str
    name: str
    shape: str
    doubt: str | None
    place: list[int] | None
    picture: Mosaic | None
    """A whole frame, reduced and with nothing blacked out, and the field in it."""


def look_at_fields(cohort: Cohort, pictures: bool) -> list[Look]:
    """One for each recording that opens, the doubtful ones first."""

    def of_case(case: Case) -> list[Look]:
        found = (_look(case.id, recording, pictures) for recording in case.recordings)
        return [look for look in found if look]

    each = track(in_threads(of_case, cohort.cases), "Finding fields of view", len(cohort))
    looks = [look for own in each for look in own]
    for index in odd_places([look.place for look in looks]):
        looks[index] = replace(looks[index], doubt=looks[index].doubt or UNLIKE_OTHERS)
    return sorted(looks, key=lambda look: look.doubt is None)


def _look(case: str, recording: Recording, pictures: bool) -> Look | None:
    if recording.path is None or (recording.mask and not pictures):
        return None
    try:
        clip = open_clip(recording.path, recording.start, recording.end)
        if clip is None:
            pixels = read_image(recording.path).pixels
            field = still_field(pixels.numpy())
        else:
            pixels, field = _start_of(clip)
        given = read_mask(recording.mask, (*pixels.shape,)) if recording.mask else None
    except InputError:  # `cohort_faults` reports it
        return None
    name = recording.path.name
    if given is not None:
        return Look(case, name, "your mask", None, None, _reduced(pixels, given))
    picture = _reduced(pixels, torch.from_numpy(field.mask)) if pictures else None
    doubt = field.doubt if field.mask.any() else NO_TISSUE
    return Look(case, name, field.shape, doubt, place_of(field), picture)


def _start_of(clip: Clip) -> tuple[Tensor, Field]:
    """The last of the first few frames, and their field."""
    frames = [frame.pixels for frame in islice(distinct(clip.frames()), FRAMES)]
    return frames[-1], field_of(frames)


def _reduced(pixels: Tensor, mask: Tensor) -> Mosaic:
    size = scaled_shape(pixels.shape, PICTURE / max(pixels.shape))
    image, share = (
        F.interpolate(plane[None, None].float(), size, mode="bilinear", antialias=True)[0, 0]
        for plane in (pixels, mask)
    )
    # The square root shows dark tissue.
    return Mosaic((255 * (image / image.max().clamp_min(1)).sqrt()).to(torch.uint8), share > 0.5)
