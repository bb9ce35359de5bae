"""Browsing the atlas's cases, a page at a time."""

import math
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Response

from pcle_torch.atlas import store
from pcle_torch.cohort.cells import folded
from pcle_torch.report.pictures import THUMBNAIL, jpeg_bytes, picture
from pcle_torch.web.pages import jpeg
from pcle_torch.web.site import FULL, GONE, CurrentSite, Edition

PAGE = 36

router = APIRouter()


def matching(edition: Edition, label: str, concept: str, patient: str) -> list[int]:
    """The rows of the cases that pass the filters, of which an empty one passes all.

    A case has a concept if it is annotated so or, where that is unknown, estimated above a half.
    `patient` is a whole id if one matches, and else a part of one.
    """
    cases, atlas = edition.cases, edition.atlas
    rows = [row for row, case in enumerate(cases) if not label or case.label == label]
    if wanted := folded(patient):
        ids = {name: folded(name) for name in {case.patient for case in cases}}
        chosen = {name for name, plain in ids.items() if plain == wanted}
        chosen = chosen or {name for name, plain in ids.items() if wanted in plain}
        rows = [row for row in rows if cases[row].patient in chosen]
    if concept:
        estimated = [False] * len(cases)
        if concept in atlas.case_strengths(0):
            scores = atlas.index.outputs[atlas.method.concepts.name]
            estimated = (scores[:, atlas.concepts.index(concept)] > 0.5).tolist()
        rows = [row for row in rows if cases[row].concepts.get(concept, estimated[row])]
    return rows


@router.get("/cases")
def cases(
    site: CurrentSite,
    label: str = "",
    concept: str = "",
    patient: str = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    edition, filters = site.current(), {"label": label, "concept": concept, "patient": patient}
    rows = matching(edition, **filters)
    pages = max(1, math.ceil(len(rows) / PAGE))
    page = min(page, pages)
    return site.page(
        "cases.html",
        "/cases",
        edition=edition,
        filters=filters,
        count=len(rows),
        cards=[edition.card(edition.cases[r].id) for r in rows[(page - 1) * PAGE : page * PAGE]],
        page=page,
        pages=pages,
        query=urlencode(filters),
    )


@router.get("/cases/{key}/thumbnail.jpg")
def thumbnail(site: CurrentSite, key: str, full: bool = False) -> Response:
    edition = site.current()
    cover = edition.cover(edition.row(key))
    return mosaic_picture(site, key, cover.number, full) if full else jpeg(cover.thumbnail)


@router.get("/cases/{key}/mosaics/{number}.jpg")
def mosaic_picture(site: CurrentSite, key: str, number: int, full: bool = False) -> Response:
    edition = site.current()
    mosaic = edition.mosaic(edition.row(key), number)
    return jpeg(jpeg_bytes(picture(mosaic, FULL if full else THUMBNAIL)))


@router.get("/cases/{key}/histology.jpg")
def histology(site: CurrentSite, key: str, number: int = 0) -> Response:
    edition = site.current()
    index = edition.atlas.index
    if not 0 <= number < len(names := index.holdings[edition.row(key)].histology):
        raise HTTPException(404, GONE)
    with store.reading(edition.folder):
        return jpeg(index.previews[names[number]]())
