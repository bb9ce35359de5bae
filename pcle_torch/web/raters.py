"""The owner's page of raters: their links, counts and agreement, and the export."""

import csv
import io
from collections import Counter
from collections.abc import Callable
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from pcle_torch.cohort.rated_tissue import HEADER, exported
from pcle_torch.errors import InputError
from pcle_torch.io.files import as_cell
from pcle_torch.rating.between_raters import agreements
from pcle_torch.rating.store import RatingStore
from pcle_torch.web.guard import is_loopback
from pcle_torch.web.rating import Store, rounds_of
from pcle_torch.web.site import CurrentSite, Site

MAX_FORM = 8192  # bytes
MODES = {"density": "Across all distances", "nearest": "Nearest neighbours"}

router = APIRouter(prefix="/raters")


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM:
            raise HTTPException(413, "The name is too long.")
    return dict(parse_qsl(body.decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]


@router.get("")
def overview(request: Request, site: CurrentSite, store: Store) -> Response:
    return _page(request, site, store)


@router.post("")
def add(request: Request, form: Form, site: CurrentSite, store: Store) -> Response:
    name, mode = form.get("name", ""), form.get("mode")
    return _change(request, site, store, lambda: store.add_rater(name, mode))


@router.post("/revoke")
def revoke(request: Request, form: Form, site: CurrentSite, store: Store) -> Response:
    return _change(request, site, store, lambda: store.revoke(form.get("name", "")))


@router.get("/ratings.csv")
def download(store: Store) -> Response:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, row) for row in (HEADER, *exported(store.ratings())))
    headers = {"content-disposition": 'attachment; filename="ratings.csv"'}
    return Response(text.getvalue(), media_type="text/csv", headers=headers)


def _change(
    request: Request, site: Site, store: RatingStore, action: Callable[[], object]
) -> Response:
    try:
        action()
    except InputError as error:
        response = _page(request, site, store, str(error))
        response.status_code = 400
        return response
    return RedirectResponse("/raters", 303)


def _page(request: Request, site: Site, store: RatingStore, problem: str = "") -> Response:
    ratings, rounds = store.ratings(), rounds_of(site.current())
    return site.page(
        "raters.html",
        "/raters",
        problem=problem,
        raters=store.raters(),
        counts=Counter(rating.rater for rating in ratings),
        total=len(ratings),
        outdated=sum(
            (r.a, r.a_digest) not in rounds.rows or (r.b, r.b_digest) not in rounds.rows
            for r in ratings
        ),
        agreements=agreements(ratings),
        modes=MODES,
        file=store.path,
        origin=str(request.base_url).rstrip("/"),
        local=is_loopback(request.url.hostname or ""),
        patients=rounds.patients,
    )
