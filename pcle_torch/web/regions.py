"""Searching with a box that was drawn on a mosaic."""

import math
from dataclasses import replace

from pcle_torch.atlas.results import UNFAMILIAR, QueryResult, contradiction
from pcle_torch.errors import InputError
from pcle_torch.mosaic.image import cut_out
from pcle_torch.pipeline.views.view import TooSmallError
from pcle_torch.report.answer.verdict import SMALL_REGION
from pcle_torch.web.subjects import Subject

TOO_LITTLE = "The box holds too little tissue to search with. Draw a larger one."

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of a mosaic's width and height."""


def read_box(text: str) -> Box:
    try:
        left, top, right, bottom = map(float, text.split(","))
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    except ValueError:
        pass
    raise InputError("A box is left,top,right,bottom, each from 0 to 1.")


def within(subject: Subject, number: int, box: Box) -> QueryResult:
    """The answer for a region's signature alone, with all that is in doubt about its recording."""
    image, mask = subject.mosaic(number)
    height, width = mask.shape
    rows = slice(math.floor(box[1] * height), math.ceil(box[3] * height))
    columns = slice(math.floor(box[0] * width), math.ceil(box[2] * width))
    region = cut_out(image[rows, columns], mask[rows, columns])
    if not region.mask.any():
        raise InputError(TOO_LITTLE)
    try:
        own = subject.answer(subject.edition.atlas.examine_mosaics([region]), whole=False)
    except TooSmallError:
        raise InputError(TOO_LITTLE) from None
    whole = subject.result
    # The limit for what is unfamiliar was measured on segments. Less tissue strays further anyway.
    judged = min((max(x.area, x.judged_area) for x in whole.segments), default=0)
    small = int(region.mask.count_nonzero()) < 0.9 * judged
    strange = own.unfamiliar and not (small or subject.case or whole.held_as)
    warnings = [x for x in whole.warnings if x not in contradiction(whole)] + contradiction(own)
    warnings += [UNFAMILIAR] * (strange and not whole.unfamiliar) + [SMALL_REGION] * small
    return replace(
        own, scale=whole.scale, unfamiliar=whole.unfamiliar or strange, warnings=warnings
    )
