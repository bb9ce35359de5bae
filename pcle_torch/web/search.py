"""Searching with an upload, a case of the atlas, or a region of either."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Response

from pcle_torch.atlas.results import Neighbour, QueryResult
from pcle_torch.errors import InputError
from pcle_torch.report.answer.view import Answer, Drawn, Match, outline
from pcle_torch.report.pages import Card
from pcle_torch.report.pictures import jpeg_bytes, picture
from pcle_torch.report.why import tinted
from pcle_torch.web.pages import jpeg
from pcle_torch.web.regions import read_box, within
from pcle_torch.web.sending import AllUploads
from pcle_torch.web.site import FULL, GONE, CurrentSite, Edition, case_key, video_response
from pcle_torch.web.subjects import Subject

LARGE, SMALL = 1100, 120  # pixels across

router = APIRouter()
_of_case = lru_cache(8)(Subject.of_case)


def _subject(key: str, site: CurrentSite, uploads: AllUploads) -> Subject:
    if (upload := uploads.get(key)) and upload.subject:
        return upload.subject
    edition = site.current()
    return _of_case(edition, edition.row(key))


Viewed = Annotated[Subject, Depends(_subject)]


@router.get("/")
def home(site: CurrentSite, uploads: AllUploads) -> Response:
    edition = site.current()
    examples = edition.cases[:: max(1, len(edition.cases) // 6)][:6]
    cards = [edition.card(case.id) for case in examples]
    return site.page("home.html", "/", edition=edition, limit_mb=uploads.limit_mb, cards=cards)


@router.get("/view/{key}")
def view(
    key: str,
    subject: Viewed,
    site: CurrentSite,
    mosaic: int | None = None,
    box: str | None = None,
    labelled: bool = False,
) -> Response:
    subject = subject.among_labelled if labelled else subject
    if mosaic:
        subject.check(mosaic)
    region, result, problem = read_box(box) if box else None, subject.result, None
    if region:
        try:
            result = within(subject, mosaic := mosaic or 0, region)
        except InputError as error:
            region, problem = None, str(error)
    base = f"/view/{key}"
    answer = _answer(subject, base, result, mosaic, matched=region is None)
    switch = None
    if 0 < subject.edition.labelled < len(subject.edition.cases):
        kept = {"mosaic": mosaic, "box": box} if region else {}
        switch = f"{base}?{urlencode(kept | {'labelled': int(not labelled)})}#neighbours"
    return site.page(
        "view.html",
        base=base,
        key=key,
        subject=subject,
        answer=answer,
        box=region,
        problem=problem,
        switch=switch,
    )


def _answer(
    subject: Subject, base: str, result: QueryResult, mosaic: int | None, matched: bool
) -> Answer:
    """The browser asks for pictures and matches as it needs them."""
    edition, tissue = subject.edition, subject.tissue

    def drawn(address: str) -> Drawn:
        layers = {str(i): f"{address}/concepts/{i}.jpg" for i in tissue.mapped_concepts}
        if tissue.has_class_map:
            layers["classes"] = f"{address}/classes.jpg"
        return Drawn(f"{address}.jpg", f"{address}.jpg?small=1", layers)

    @cache
    def card(case_id: str) -> tuple[str, Card]:
        return edition.card(case_id, measured=False)

    def match(case: Neighbour, segment: int | None) -> Match:
        key = case_key(case.id)
        ask = f"{base}/matches/{key}"
        ask += "" if segment is None else f"?segment={segment}"
        image = card(case.id)[1].picture
        bars = edition.cover(edition.row(key)).rulers if image and segment is None else []
        can_match = matched and image and tissue.has_places
        return Match(image, ask=ask if can_match else None, rulers=bars)

    return Answer(
        result,
        tissue,
        [drawn(f"{base}/mosaics/{number}") for number in range(len(tissue))],
        subject.videos(base),
        card,
        match,
        [_slide(edition, case) for case in result.histology],
        chosen=mosaic,
    )


def _slide(edition: Edition, case: Neighbour) -> tuple[str, Card]:
    address, card = edition.card(case.id, case.distance, measured=False)
    slides = edition.slides(case.id)
    return f"{address}#slides", replace(card, picture=slides[0] if slides else None, star=())


@router.get("/view/{key}/mosaics/{number}.jpg")
def mosaic_picture(
    subject: Viewed, number: int, small: bool = False, full: bool = False
) -> Response:
    size = SMALL if small else FULL if full else LARGE
    return jpeg(jpeg_bytes(picture(subject.mosaic(number), size)))


@router.get("/view/{key}/mosaics/{number}/concepts/{concept}.jpg")
def heat_map(subject: Viewed, number: int, concept: int) -> Response:
    if not (subject.tissue.mapped_concepts and 0 <= concept < len(subject.edition.atlas.concepts)):
        raise HTTPException(404, GONE)
    layer = subject.tissue.concept_layer(subject.check(number), concept, LARGE)
    return jpeg(jpeg_bytes(tinted(subject.mosaic(number), layer)))


@router.get("/view/{key}/mosaics/{number}/classes.jpg")
def class_map(subject: Viewed, number: int) -> Response:
    if not subject.tissue.has_class_map:
        raise HTTPException(404, GONE)
    layer = subject.tissue.class_layer(subject.check(number), LARGE)
    return jpeg(jpeg_bytes(tinted(subject.mosaic(number), layer)))


@router.get("/view/{key}/matches/{case}")
def best_match(subject: Viewed, case: str, segment: int | None = None) -> dict[str, object]:
    """Empty where either has no place to match."""
    edition, pair = subject.edition, None
    row = edition.row(case)
    if segment is not None and not 0 <= segment < len(subject.result.segments):
        raise HTTPException(404, GONE)
    if subject.tissue.has_places:
        with edition.matching:
            pair = subject.tissue.match(edition.places(row), segment)
    if pair is None:
        return {}
    here, there = pair
    address = f"/cases/{case}/mosaics/{there.mosaic}.jpg"
    bars = edition.rulers(edition.mosaic(row, there.mosaic))
    return Match(address, outline(here), outline(there), rulers=bars)._asdict()


@router.get("/view/{key}/videos/{number}.mp4")
def video(subject: Viewed, number: int) -> Response:
    return video_response(subject.video_files, number)
