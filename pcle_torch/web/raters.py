"""The owner's page of raters: their links, counts and agreement, and the export."""

import csv
import io
from collections import Counter
from collections.abc import Callable
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from pcle_torch.cohort.problems import quoted
from pcle_torch.cohort.rated_tissue import HEADER, exported
from pcle_torch.errors import InputError
from pcle_torch.io.files import as_cell
from pcle_torch.rating.between_raters import agreements
from pcle_torch.rating.store import RatingStore
from pcle_torch.web.guard import is_loopback
from pcle_torch.web.rating import Store, short_body
from pcle_torch.web.rating_sets import rounds_of
from pcle_torch.web.site import CurrentSite, Site

MODES = {"density": "Across all distances", "nearest": "Nearest neighbours"}

router = APIRouter(prefix="/raters")


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await short_body(request)).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]


@router.get("")
def overview(request: Request, site: CurrentSite, store: Store) -> Response:
    return _page(request, site, store)


@router.post("")
def add(request: Request, form: Form, site: CurrentSite, store: Store) -> Response:
    """Add a rater, set their mode or, given only the name, replace their revoked link."""
    return _change(request, site, store, lambda: _add(store, form))


@router.post("/revoke")
def revoke(request: Request, form: Form, site: CurrentSite, store: Store) -> Response:
    return _change(request, site, store, lambda: store.revoke(form.get("name", "")))


@router.get("/ratings.csv")
def download(store: Store) -> Response:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, row) for row in (HEADER, *exported(store.ratings())))
    headers = {"content-disposition": 'attachment; filename="ratings.csv"'}
    return Response(text.getvalue(), media_type="text/csv", headers=headers)


def _add(store: RatingStore, form: dict[str, str]) -> None:
    name, mode = form.get("name", ""), form.get("mode")
    if (known := store.named(name)) and ("new" in form or (mode and not known.secret)):
        remedy = "Their link is in the table below"
        if not known.secret:
            remedy = "Their link is revoked: to let them go on, press New link below"
        raise InputError(
            f"There is already a rater {quoted(known.name)}, and nothing was changed. {remedy}. "
            "For another person, choose another name."
        )
    store.add_rater(name, mode)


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
        token_required=request.app.state.access.required,
        patients=rounds.patients,
    )
