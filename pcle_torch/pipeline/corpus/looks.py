"""A frame of each recording with its field of view, for the contact sheet."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.cohort.cohort import Case, Cohort, Recording
from pcle_torch.errors import InputError
from pcle_torch.io.images import read_image, read_mask
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.io.recordings.repeats import distinct
from pcle_torch.mosaic.field import still_field
from pcle_torch.mosaic.image import Mosaic, scaled_shape
from pcle_torch.mosaic.probe import field_of
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.fields import UNLIKE_OTHERS, odd_places, place_of
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.progress import track
from pcle_torch.threads import in_threads

FRAMES = 32  # distinct ones that a look takes in
PICTURE = 320  # pixels across
NO_TISSUE = "no tissue was found"


@dataclass(frozen=True)
class Look:
    """What counts as tissue in a recording."""

    case: str
    name: str
    given: bool
    """Whether the field is the user's mask."""
    doubt: str | None
    place: list[int] | None
    picture: Mosaic
    """A whole frame, reduced and with nothing blacked out, and the field in it."""


def look_at_fields(cohort: Cohort, corpus: Corpus | None) -> list[Look]:
    """One for each recording that opens, the doubtful ones first.

    A video that the corpus has not read is judged by its first frames.
    """
    read = {(s.path, s.recording.row): s for own in (corpus.sources if corpus else ()) for s in own}

    def of_case(case: Case) -> list[Look]:
        found = []
        for each in case.recordings:
            if each.path is not None:
                with suppress(InputError):  # it is among the cohort's problems
                    found.append(_look(case.id, each.path, each, read.get((each.path, each.row))))
        return found

    cases = track(in_threads(of_case, cohort.cases), "Drawing fields of view", len(cohort))
    looks = [look for own in cases for look in own]
    for index in odd_places([look.place for look in looks]):
        looks[index] = replace(looks[index], doubt=looks[index].doubt or UNLIKE_OTHERS)
    return sorted(looks, key=lambda look: look.doubt is None)


def _look(case: str, path: Path, recording: Recording, source: Source | None) -> Look:
    if clip := open_clip(path, recording.start, recording.end):
        frames = [frame.pixels for frame in islice(distinct(clip.frames()), FRAMES)]
    else:
        frames = [read_image(path).pixels]
    pixels = frames[-1]
    if recording.mask:
        mask = read_mask(recording.mask, (pixels.shape[0], pixels.shape[1]))
        doubt = place = None
    elif clip and source:
        mask, doubt, place = source.field(), source.summary.doubt, source.summary.place
    else:
        field = field_of(frames) if clip else still_field(pixels.numpy())
        mask, place = torch.from_numpy(field.mask), place_of(field)
        doubt = field.doubt if field.mask.any() else NO_TISSUE
    return Look(case, path.name, bool(recording.mask), doubt, place, _reduced(pixels, mask))


def _reduced(pixels: Tensor, mask: Tensor) -> Mosaic:
    size = scaled_shape(pixels.shape, PICTURE / max(pixels.shape))
    image, share = (
        F.interpolate(plane[None, None].float(), size, mode="bilinear", antialias=True)[0, 0]
        for plane in (pixels, mask)
    )
    # The square root shows dark tissue.
    return Mosaic((255 * (image / image.max().clamp_min(1)).sqrt()).to(torch.uint8), share > 0.5)
