"""The atlas that the app shows, opened again whenever it is trained anew or added to."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse

from pcle_torch.atlas import store
from pcle_torch.atlas.atlas import Atlas
from pcle_torch.errors import InputError
from pcle_torch.io.files import fingerprint
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.report.answer.rulers import rulers
from pcle_torch.report.answer.timeline import class_colours
from pcle_torch.report.answer.tissue import places_of_cases
from pcle_torch.report.pages import Card
from pcle_torch.report.pictures import jpeg_bytes, picture
from pcle_torch.report.scale_bar import ScaleBar
from pcle_torch.report.stars import star
from pcle_torch.web.pages import render

log = logging.getLogger(__name__)

KEPT_PLACES = 32  # cases
GONE = (
    "This page is not here any more. The answer for a file is deleted an hour after it was last "
    "looked at, after many newer ones, and when the app stops. Choose the file again."
)
FULL = 4096  # pixels across, for the zoom


def case_key(case_id: str) -> str:
    """Names a case in an address, whatever its id is made of."""
    return fingerprint(case_id)[:16]


def video_response(files: Sequence[Path], number: int) -> FileResponse:
    """One of a case's masked videos. The response names no file."""
    if not (0 <= number < len(files) and files[number].is_file()):
        raise HTTPException(404, GONE)
    return FileResponse(files[number], media_type="video/mp4")


class Cover(NamedTuple):
    """The mosaic that stands for a case."""

    number: int
    thumbnail: bytes
    rulers: list[ScaleBar]


class Edition:
    """One state of the atlas."""

    def __init__(self, atlas: Atlas, folder: Path) -> None:
        self.atlas, self.folder, self.cases = atlas, folder, atlas.index.cases
        self.rows = {case_key(case.id): row for row, case in enumerate(self.cases)}
        self.class_sizes = Counter(case.label for case in self.cases)
        self.patients = len({case.patient for case in self.cases} - {""})
        self.labelled = sum(case.label is not None for case in self.cases)
        annotated = (name for case in self.cases for name in case.concepts)
        self.concepts = list(dict.fromkeys([*atlas.concepts, *annotated]))
        self.colours = class_colours(atlas.classes, atlas.positive)
        self.cover = lru_cache(1024)(self._cover)
        self.places = places_of_cases(atlas, KEPT_PLACES)
        self.matching = threading.Lock()
        """Held while `places` are used, since they are computed as they are needed."""

    def row(self, key: str) -> int:
        if key not in self.rows:
            raise HTTPException(404, GONE)
        return self.rows[key]

    def card(
        self, case_id: str, distance: float | None = None, *, measured: bool = True
    ) -> tuple[str, Card]:
        """A case's address, and what its card shows. To be `measured`, its mosaics are read."""
        key = case_key(case_id)
        row = self.rows[key]
        case, has_picture = self.cases[row], self.atlas.index.holdings[row].mosaics
        rays = star(self.atlas.case_strengths(row), case.concepts)
        image = f"/cases/{key}/thumbnail.jpg" if has_picture else None
        bars = self.cover(row).rulers if image and measured else []
        colour = self.colours.get(case.label or "")
        card = Card(case.id, image, case.patient, case.label, distance, rays, colour, bars)
        return f"/view/{key}", card

    def slides(self, case_id: str) -> list[str]:
        """The addresses of a case's histology."""
        key = case_key(case_id)
        count = len(self.atlas.index.holdings[self.rows[key]].histology)
        return [f"/cases/{key}/histology.jpg?number={number}" for number in range(count)]

    def mosaic(self, row: int, number: int) -> Mosaic:
        index = self.atlas.index
        if not 0 <= number < len(names := index.holdings[row].mosaics):
            raise HTTPException(404, GONE)
        return index.loaders[names[number]]()

    def rulers(self, mosaic: Mosaic) -> list[ScaleBar]:
        return rulers(mosaic.mask.shape[1], self.atlas.settings.pixel_size_um)

    def videos(self, row: int) -> tuple[Path, ...]:
        names = self.atlas.index.holdings[row].videos
        return tuple(store.video_file(self.folder, name) for name in names)

    def _cover(self, row: int) -> Cover:
        if not self.atlas.index.holdings[row].mosaics:
            raise HTTPException(404, GONE)
        mosaics = enumerate(self.atlas.index.mosaics(row))
        number, mosaic = max(mosaics, key=lambda pair: int(pair[1].mask.count_nonzero()))
        return Cover(number, jpeg_bytes(picture(mosaic)), self.rulers(mosaic))


class Site:
    """`opener` loads the atlas in `folder`. `links` are the pages of the menu, by address."""

    def __init__(self, folder: Path, opener: Callable[[], Atlas]) -> None:
        self.folder, self._opener = store.locate(folder), opener
        self.links = {"/": "Search", "/cases": "Browse"}
        self._lock = threading.Lock()
        self._stamp = self._read_stamp()
        self._edition = Edition(opener(), self.folder)

    def current(self) -> Edition:
        with self._lock:
            stamp = self._read_stamp()
            if stamp and stamp != self._stamp:
                self._stamp = stamp
                try:
                    self._edition = Edition(self._opener(), self.folder)
                except InputError as error:
                    log.warning("The atlas changed, but the new one does not open: %s", error)
            return self._edition

    def page(self, template: str, here: str = "", /, **values: object) -> HTMLResponse:
        simulated = self._edition.atlas.simulated
        shared = {"links": self.links, "here": here, "simulated": simulated}
        return HTMLResponse(render(template, **shared, **values))

    def _read_stamp(self) -> tuple[int, int] | None:
        try:
            status = (self.folder / store.MANIFEST).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns


def from_app(name: str) -> object:
    """Gives a route's parameter what the app keeps under a name."""

    def kept(request: Request) -> object:
        return getattr(request.app.state, name)

    return Depends(kept)


CurrentSite = Annotated[Site, from_app("site")]
