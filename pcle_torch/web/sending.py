"""The routes of an upload: sending it, following it, changing its scale and cancelling it."""

import re
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool

from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.pixel_sizes import check_scale
from pcle_torch.web.site import GONE, CurrentSite, from_app
from pcle_torch.web.uploads import GivenScale, Upload, Uploads

router = APIRouter(prefix="/uploads")
AllUploads = Annotated[Uploads, from_app("uploads")]


def _upload(key: str, uploads: AllUploads) -> Upload:
    if (upload := uploads.get(key)) is None:
        raise HTTPException(404, GONE)
    return upload


def _scale(pixel_size_um: str = "", field_um: str = "") -> GivenScale:
    scale = GivenScale(_micrometres(pixel_size_um), _micrometres(field_um))
    check_scale(*scale)
    return scale


def _micrometres(typed: str) -> float | None:
    """As it is typed: with a point or a comma, and with or without its unit."""
    if re.match(r"\s*[1-9]\d{0,2},\d{3}(?!\d)", typed):
        raise InputError(f"The comma in “{typed}” is unclear. Leave it out, or use a point.")
    try:
        return float(re.sub("[µμu]m", "", typed).replace(",", ".")) if typed.strip() else None
    except ValueError:
        raise InputError(f"The scale “{typed}” is not a number. Type one such as 240.") from None


Known = Annotated[Upload, Depends(_upload)]
Scaled = Annotated[GivenScale, Depends(_scale)]


@router.post("", status_code=202)
async def send(
    request: Request,
    site: CurrentSite,
    uploads: AllUploads,
    scale: Scaled,
    name: Annotated[str, Query(max_length=255)] = "The upload",
) -> dict[str, str]:
    """The body is the file itself."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, not a form.")
    edition = await run_in_threadpool(site.current)
    length = request.headers.get("content-length")
    received = await uploads.receive(name, int(length) if length else None, request.stream())
    uploads.examine(received, edition, scale)
    return {"status": f"/uploads/{received.key}"}


@router.get("/{key}")
def status(upload: Known) -> dict[str, object]:
    if upload.ended is None:
        return {"doing": upload.doing, "share": upload.share}
    if upload.subject is None:
        return {"error": upload.error}
    result = asdict(upload.subject.result) | {"path": upload.name}
    return {"view": f"/view/{upload.key}", "result": result}


@router.post("/{key}/scale")
def rescale(upload: Known, uploads: AllUploads, scale: Scaled) -> dict[str, object]:
    uploads.rescale(upload, scale)
    return status(upload)


@router.delete("/{key}", status_code=204)
def cancel(upload: Known, uploads: AllUploads) -> None:
    uploads.forget(upload)
