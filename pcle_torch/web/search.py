"""Searching with an upload, a case of the atlas, or a region of either."""

from dataclasses import asdict
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from pcle_torch.atlas.results import SIMULATED, Neighbour, QueryResult
from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.doubts import HOW_TO_GIVE_SIZE
from pcle_torch.report.pages import Card
from pcle_torch.report.pictures import jpeg_bytes, picture
from pcle_torch.report.stars import star
from pcle_torch.report.why import heat_picture
from pcle_torch.web.pages import jpeg
from pcle_torch.web.site import GONE, CurrentSite, Edition, case_key, from_app, video_response
from pcle_torch.web.subjects import Subject, read_box
from pcle_torch.web.uploads import Upload, Uploads

LARGE, SMALL = 1100, 120  # pixels across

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
) -> dict[str, str]:
    """The body is the file itself."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, not a form.")
    edition = await run_in_threadpool(site.current)
    length = request.headers.get("content-length")
    try:
        received = await uploads.receive(name, int(length) if length else None, request.stream())
    except ClientDisconnect:
        raise HTTPException(400, "The upload was broken off.") from None
    uploads.examine(received, edition, pixel_size_um)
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
    key: str, subject: Viewed, site: CurrentSite, mosaic: int = 0, box: str | None = None
) -> Response:
    if not 0 <= mosaic < max(subject.mosaic_count, 1):
        raise HTTPException(404, GONE)
    region, result, problem = read_box(box) if box else None, subject.result, None
    if region:
        try:
            result = subject.within(mosaic, region)
        except InputError as error:
            region, problem = None, str(error)
    return site.page(
        "view.html",
        base=f"/view/{key}",
        subject=subject,
        mosaic=mosaic,
        box=region,
        problem=problem,
        concepts=subject.edition.atlas.concepts,
        **shown(subject.edition, result),
    )


def shown(edition: Edition, result: QueryResult) -> dict[str, object]:
    """What the macros of parts.html need to show a result."""

    def slide(case: Neighbour) -> tuple[str, Card]:
        key = case_key(case.id)
        image = f"/cases/{key}/histology.jpg"
        return f"/view/{key}", Card(case.id, image, case.patient, case.label, case.distance)

    return {
        "result": result,
        "warnings": [w.removesuffix(HOW_TO_GIVE_SIZE) for w in result.warnings if w != SIMULATED],
        "rays": star(result.concepts, {}),
        "neighbours": [edition.card(case.id, case.distance) for case in result.neighbours],
        "histology": [slide(case) for case in result.histology],
    }


@router.get("/view/{key}/mosaics/{number}.jpg")
def mosaic_picture(subject: Viewed, number: int, small: bool = False) -> Response:
    return jpeg(jpeg_bytes(picture(subject.mosaic(number), SMALL if small else LARGE)))


@router.get("/view/{key}/mosaics/{number}/concepts/{concept}.jpg")
def heat_map(subject: Viewed, number: int, concept: int) -> Response:
    maps = subject.heat_maps(number)
    if not 0 <= concept < len(maps):
        raise HTTPException(404, GONE)
    return jpeg(jpeg_bytes(heat_picture(subject.mosaic(number), maps[concept], LARGE)))


@router.get("/view/{key}/videos/{number}.mp4")
def video(subject: Viewed, number: int) -> Response:
    return video_response(subject.video_files, number)
