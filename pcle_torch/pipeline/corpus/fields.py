"""Fields of view that are in doubt, by themselves or beside the rest of a cohort."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from pcle_torch.advice import Advice
from pcle_torch.mosaic.field import Field
from pcle_torch.mosaic.image import bounding_box

UNLIKE_OTHERS = "it is unlike that of most recordings with the same frame size"


def field_warning(doubt: str) -> str:
    return f"The field of view is in doubt: {doubt}. {Advice.CHECK_OUTLINE}"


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
