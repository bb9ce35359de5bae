"""The page that shows what `pcle watch` sees."""

import threading
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, FastAPI, HTTPException, Response

from pcle_torch.advice import plainly
from pcle_torch.atlas.results import SIMULATED
from pcle_torch.live.recent import Overview
from pcle_torch.live.watcher import Update
from pcle_torch.report.answer.timeline import timeline
from pcle_torch.report.pictures import data_url, picture
from pcle_torch.report.scale_bar import ScaleBar, scale_bar
from pcle_torch.report.wording import clock
from pcle_torch.web.pages import render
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
LOST = "The video was lost. Waiting for it to come back"
STOPPED = "The video has stopped"
IN_VIEW = "The class, concepts and cases are of the tissue under the probe, in the yellow box."
WHOLE = "The class, concepts and cases are of the whole recording, whose mosaics these are."
PARTS = ("ruler", "alert", "warnings", "findings", "timeline", "neighbours")

router = APIRouter()


class Screen:
    """The newest update. All drawing is left until a browser asks."""

    def __init__(self, edition: Edition) -> None:
        self.edition = edition
        self.is_recording = False
        self.opened, self.replay = threading.Event(), threading.Event()
        """Set once a browser has asked, and when it asks for a recording again."""
        self._is_resting, self._failure = False, ""
        self._newest: tuple[Update, float | None] | None = None
        self._drawn: tuple[Overview, str] | None = None

    def show(self, update: Update, latency_ms: float | None) -> None:
        self._newest = update, latency_ms

    @property
    def has_summary(self) -> bool:
        return self._newest is not None and self._newest[0].state == "ended"

    @property
    def can_replay(self) -> bool:
        return self.is_recording and self._is_resting

    def rest(self, failure: Exception | None = None) -> None:
        """The source has ended, by itself or not."""
        self.replay.clear()
        self._failure, self._is_resting = str(failure or ""), True

    def start_again(self) -> None:
        self._is_resting, self._failure, self._newest = False, "", None
        self.replay.set()

    def contents(self) -> dict[str, object]:
        update, latency = self._newest or (None, None)
        state = update.state if update else "waiting"
        lost = update.lost if update else None
        contents: dict[str, object] = {
            "state": state,
            "title": STOPPED if self._failure else LOST if lost else STATES[state],
            "problem": self._failure or (f"The cause: {lost}." if lost else ""),
            "replay": self.can_replay,
        }
        if update is None:
            return contents | {"parts": dict.fromkeys(PARTS, "")}
        figures = f"{update.time:.0f} s · {update.frames:,} frames, {update.dropped:,} dropped"
        result, colours = update.result, self.edition.colours
        values = {
            # Until the summary, the estimate is of the tissue in view, and findings lie behind it.
            "result": result if state == "ended" else replace(result, findings=[]),
            "findings": result.findings,
            "warnings": [plainly(warning) for warning in result.warnings if warning != SIMULATED],
            "neighbours": [self.edition.card(x.id, x.distance) for x in result.neighbours],
            "state": state,
            "colours": colours,
            "bar": timeline(result.segments, result.findings, colours, end=max(update.time, 1)),
            "clock": clock,
            "ruler": _ruler(update),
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


def _ruler(update: Update) -> ScaleBar | None:
    overview, scale = update.overview, update.result.scale
    if overview is None or scale is None:
        return None
    # The summary's mosaics are at the atlas's scale, and the growing one is at the source's.
    working = scale.atlas_pixel_size_um if update.state == "ended" else None
    width = overview.mosaic.mask.shape[1] * overview.reduction
    bar = scale_bar(width, working or scale.pixel_size_um)
    return bar and bar._replace(label=bar.label + " (assumed)" * (scale.source == "assumed"))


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
    screen.opened.set()
    return screen.contents()


@router.post("/live/replay")
async def replay(screen: Annotated[Screen, from_app("screen")]) -> dict[str, object]:
    """On the event loop, so that two requests cannot both start it."""
    if not screen.can_replay:
        raise HTTPException(409, "Only a recording that has ended can be played again.")
    screen.start_again()
    return screen.contents()
