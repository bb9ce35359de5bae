"""The app's pages and pictures as responses. All text is escaped."""

from jinja2 import ChoiceLoader, PackageLoader
from starlette.responses import HTMLResponse, Response

from pcle_torch.report.pages import environment

_pages = environment.overlay(
    loader=ChoiceLoader([PackageLoader("pcle_torch.web"), PackageLoader("pcle_torch.report")])
)


def render(template: str, **values: object) -> str:
    return _pages.get_template(template).render(**values)


def refusal(status: int, message: str) -> HTMLResponse:
    """A page that names nothing of the atlas, since a rater may see it."""
    return HTMLResponse(render("error.html", message=message), status)


def jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")
