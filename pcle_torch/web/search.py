"""Searching with an upload, a case of the atlas, or a region of either."""

from dataclasses import asdict, replace
from functools import cache, lru_cache
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from pcle_torch.atlas.results import SIMULATED, Neighbour, QueryResult
from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.doubts import HOW_TO_GIVE_SIZE
from pcle_torch.pipeline.corpus.pixel_sizes import check_scale
from pcle_torch.report.answer.view import Answer, Drawn, Match, outline
from pcle_torch.report.pages import Card
from pcle_torch.report.pictures import jpeg_bytes, picture
from pcle_torch.report.why import tinted
from pcle_torch.web.pages import jpeg
from pcle_torch.web.site import GONE, CurrentSite, Edition, case_key, from_app, video_response
from pcle_torch.web.subjects import Subject, read_box
from pcle_torch.web.uploads import Upload, Uploads

LARGE, SMALL = 1100, 120  # pixels across

IN_THE_FORM = "Enter the probe's field of view on the first page, and choose the file again."

router = APIRouter()
_of_case = lru_cache(8)(Subject.of_case)
AllUploads = Annotated[Uploads, from_app("uploads")]


def _upload(key: str, uploads: AllUploads) -> Upload:
    if (upload := uploads.get(key)) is None:
        raise HTTPException(404, GONE)
    return upload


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


@router.post("/uploads", status_code=202)
async def upload(
    request: Request,
    site: CurrentSite,
    uploads: AllUploads,
    name: Annotated[str, Query(max_length=255)] = "The upload",
    pixel_size_um: Annotated[float | None, Query(gt=0, lt=1e3)] = None,
    field_um: float | None = None,
) -> dict[str, str]:
    """The body is the file itself."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, not a form.")
    check_scale(pixel_size_um, field_um)
    edition = await run_in_threadpool(site.current)
    length = request.headers.get("content-length")
    try:
        received = await uploads.receive(name, int(length) if length else None, request.stream())
    except ClientDisconnect:
        raise HTTPException(400, "The upload was broken off.") from None
    uploads.examine(received, edition, pixel_size_um, field_um)
    return {"status": f"/uploads/{received.key}"}


@router.get("/uploads/{key}")
def status(upload: Annotated[Upload, Depends(_upload)]) -> dict[str, object]:
    if upload.ended is None:
        return {"doing": upload.doing, "share": upload.share}
    if upload.subject is None:
        return {"error": upload.error}
    result = asdict(upload.subject.result) | {"path": upload.name}
    return {"view": f"/view/{upload.key}", "result": result}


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
            result = subject.within(mosaic := mosaic or 0, region)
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
        return edition.card(case_id)

    def match(case: Neighbour, segment: int | None) -> Match:
        ask = f"{base}/matches/{case_key(case.id)}"
        ask += "" if segment is None else f"?segment={segment}"
        return Match(card(case.id)[1].picture, ask=ask if matched and tissue.has_places else None)

    warnings = [warning.replace(HOW_TO_GIVE_SIZE, IN_THE_FORM) for warning in result.warnings]
    return Answer(
        replace(result, warnings=warnings),
        tissue,
        [drawn(f"{base}/mosaics/{number}") for number in range(len(tissue))],
        subject.videos(base),
        card,
        match,
        [_slide(edition, case) for case in result.histology],
        chosen=mosaic,
    )


def shown(edition: Edition, result: QueryResult) -> dict[str, object]:
    """What the macros of parts.html need to show a result."""
    return {
        "result": result,
        "warnings": [w.removesuffix(HOW_TO_GIVE_SIZE) for w in result.warnings if w != SIMULATED],
        "neighbours": [edition.card(case.id, case.distance) for case in result.neighbours],
    }


def _slide(edition: Edition, case: Neighbour) -> tuple[str, Card]:
    key = case_key(case.id)
    has_picture = edition.atlas.index.holdings[edition.rows[key]].histology
    image = f"/cases/{key}/histology.jpg" if has_picture else None
    return f"/view/{key}", Card(case.id, image, case.patient, case.label, case.distance)


@router.get("/view/{key}/mosaics/{number}.jpg")
def mosaic_picture(subject: Viewed, number: int, small: bool = False) -> Response:
    return jpeg(jpeg_bytes(picture(subject.mosaic(number), SMALL if small else LARGE)))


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
    return Match(address, outline(here), outline(there))._asdict()


@router.get("/view/{key}/videos/{number}.mp4")
def video(subject: Viewed, number: int) -> Response:
    return video_response(subject.video_files, number)
