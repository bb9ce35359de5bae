"""The page that shows what `pcle watch` sees."""

from typing import Annotated

from fastapi import APIRouter, FastAPI, Response

from pcle_torch.live.recent import Overview
from pcle_torch.live.watcher import Update
from pcle_torch.report.answer.timeline import class_colours, timeline
from pcle_torch.report.pictures import data_url, picture
from pcle_torch.report.wording import clock
from pcle_torch.web.pages import render
from pcle_torch.web.search import shown
from pcle_torch.web.site import CurrentSite, Edition, from_app

PICTURE = 800  # pixels across
STATES = {
    "waiting": "Waiting for the first frame",
    "tissue": "Live",
    "no_tissue": "No tissue in view",
    "no_signal": "No video is arriving",
    "closing": "Summing up the recording",
    "ended": "The recording has ended",
}
IN_VIEW = "The class, concepts and cases are of the tissue under the probe, in the yellow box."
WHOLE = "The class, concepts and cases are of the whole recording, whose mosaics these are."
PARTS = ("alert", "warnings", "findings", "timeline", "neighbours")

router = APIRouter()


class Screen:
    """The newest update. All drawing is left until a browser asks."""

    def __init__(self, edition: Edition) -> None:
        self.edition = edition
        self._newest: tuple[Update, float | None] | None = None
        self._drawn: tuple[Overview, str] | None = None

    def show(self, update: Update, latency_ms: float | None) -> None:
        self._newest = update, latency_ms

    def contents(self) -> dict[str, object]:
        update, latency = self._newest or (None, None)
        state = update.state if update else "waiting"
        contents: dict[str, object] = {"state": state, "title": STATES[state]}
        if update is None:
            return contents
        figures = f"{update.time:.0f} s · {update.frames:,} frames, {update.dropped:,} dropped"
        result, atlas = update.result, self.edition.atlas
        colours = class_colours(atlas.classes, atlas.positive)
        values = shown(self.edition, result) | {
            "state": state,
            "colours": colours,
            "bar": timeline(result.segments, result.findings, colours, end=max(update.time, 1)),
            "clock": clock,
        }
        return contents | {
            "figures": figures + ("" if latency is None else f" · delay {latency:.0f} ms"),
            "picture": update.overview and self._picture(update.overview),
            "window": update.overview and update.overview.window,
            "about": update.overview and (WHOLE if state == "ended" else IN_VIEW),
            "parts": {part: render("live_parts.html", part=part, **values) for part in PARTS},
        }

    def _picture(self, overview: Overview) -> str:
        drawn = self._drawn
        if drawn is None or drawn[0] is not overview:
            drawn = self._drawn = overview, data_url(picture(overview.mosaic, PICTURE))
        return drawn[1]


def add_live_page(app: FastAPI) -> Screen:
    screen = app.state.screen = Screen(app.state.site.current())
    app.state.site.links["/live"] = "Live"
    app.include_router(router)
    return screen


@router.get("/live")
def page(site: CurrentSite) -> Response:
    return site.page("live.html", "/live")


@router.get("/live/now")
def now(screen: Annotated[Screen, from_app("screen")]) -> dict[str, object]:
    return screen.contents()
