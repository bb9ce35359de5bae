"""The app: its routes behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pcle_torch.advice import plainly
from pcle_torch.errors import InputError
from pcle_torch.rating.store import RatingStore, store_beside
from pcle_torch.web import browse, raters, rating, search, sending
from pcle_torch.web.guard import RATING, STATIC, Access, Guard
from pcle_torch.web.pages import refusal
from pcle_torch.web.site import Site
from pcle_torch.web.uploads import Uploads

PACKAGES = ("pcle_torch.web", "pcle_torch.report")


def create_app(
    site: Site, access: Access, upload_mb: float, ratings: RatingStore | None = None
) -> FastAPI:
    uploads = Uploads(upload_mb)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            uploads.close()

    # FastAPI's own documentation pages load scripts from the network.
    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.site, app.state.uploads = site, uploads
    app.state.access = access
    app.add_middleware(Guard, access=access)
    for kind in (HTTPException, RequestValidationError, InputError, ClientDisconnect):
        app.add_exception_handler(kind, _explain)
    app.include_router(search.router)
    app.include_router(sending.router)
    app.include_router(browse.router)
    app.state.ratings = ratings or store_beside(site.folder)
    site.links["/raters"] = "Raters"
    app.include_router(raters.router)
    app.include_router(rating.router)
    app.mount("/static", StaticFiles(packages=[(name, "static") for name in PACKAGES]))
    return app


def _explain(request: Request, error: Exception) -> Response:
    """A page for a browser's visit, and `{"error": message}` for anything else."""
    visit = "text/html" in request.headers.get("accept", "")
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, ClientDisconnect):
        status, message = 400, "The request was broken off."
    elif isinstance(error, RequestValidationError) and visit:
        status, message = 400, "This address is damaged. Perhaps only a part of it was copied."
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = 400, f"{first['loc'][-1]}: {first['msg']}."
    elif request.url.path.startswith(RATING):  # the cause may name a case or a file
        status, message = 400, "This cannot be shown. Please tell the person who sent the link."
    else:
        status, message = 400, str(error)
    if not visit:
        return JSONResponse({"error": message}, status)
    if request.url.path.startswith((RATING, STATIC)):
        return refusal(status, message)
    page: Response = request.app.state.site.page("problem.html", message=plainly(message))
    page.status_code = status
    return page
