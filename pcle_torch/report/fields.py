"""The contact sheet of `pcle check --html`: each recording with the outline of its tissue."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.corpus.looks import Look
from pcle_torch.report.pages import write_page
from pcle_torch.report.pictures import data_url

YELLOW = (255, 214, 0)
MOST = 2000  # pictures on a sheet


def write_contact_sheet(path: Path, looks: Sequence[Look], simulated: bool) -> Path:
    cards = [(look, _outlined(look.picture)) for look in looks[:MOST]]
    doubtful = sum(look.doubt is not None for look in looks)
    return write_page(
        path, "fields.html", simulated=simulated, cards=cards, total=len(looks), doubtful=doubtful
    )


def _outlined(picture: Mosaic) -> str:
    mask, image = picture.mask.numpy(), np.repeat(picture.image.numpy()[..., None], 3, axis=2)
    image[mask & ~ndimage.binary_erosion(mask, iterations=2)] = YELLOW
    return data_url(Image.fromarray(image))
