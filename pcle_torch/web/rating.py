"""A rater's page. Cases are addressed by round and slot, and nothing here names one."""

import logging
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from pcle_torch.cohort.ratings import SCORES
from pcle_torch.errors import InputError
from pcle_torch.rating.actions import Action
from pcle_torch.rating.drawing import CANDIDATES
from pcle_torch.rating.store import Rater, RatingStore
from pcle_torch.report.pictures import jpeg_bytes, picture
from pcle_torch.web.pages import jpeg, render
from pcle_torch.web.rating_sets import page_state, pictures, rounds_of
from pcle_torch.web.site import CurrentSite, Edition, from_app, video_response

log = logging.getLogger(__name__)

SIDE = 1100  # pixels across
MAX_BODY = 65536  # bytes
STALE = "This set is no longer there. Reload the page."
# A file's own validators would tell a case again in a later round.
ANONYMOUS = {"etag": '"0"', "last-modified": "Thu, 01 Jan 1970 00:00:00 GMT"}


async def _logging() -> AsyncIterator[None]:
    """The rater is not told the cause of a fault, so the owner must be."""
    try:
        yield
    except InputError as error:
        log.warning("A rater's request failed: %s", error)
        raise


router = APIRouter(prefix="/rate/{secret}", dependencies=[Depends(_logging)])


Store = Annotated[RatingStore, from_app("ratings")]
Slot = Annotated[int, Path(ge=0, le=CANDIDATES)]


def _rater(secret: str, store: Store) -> Rater:
    if (rater := store.rater_of(secret)) is None:
        raise HTTPException(404, "This link is not valid. Ask the person who sent it for another.")
    return rater


Who = Annotated[Rater, Depends(_rater)]


def _shown(
    key: str, slot: Slot, rater: Who, store: Store, site: CurrentSite
) -> tuple[Edition, int]:
    edition, round_ = site.current(), store.round(rater, key)
    rows = rounds_of(edition).rows
    if round_ is None or round_.cases.get(slot) not in rows:
        raise HTTPException(404, STALE)
    return edition, rows[round_.cases[slot]]


Shown = Annotated[tuple[Edition, int], Depends(_shown)]


class SentAction(BaseModel):
    id: str = Field(min_length=1, max_length=64)
    after: str | None
    kind: Literal["rate", "skip", "undo"]
    round: str = ""
    slot: int = 0
    score: Literal[-2, -1, 1, 2] | None = None
    undoes: str = ""

    @model_validator(mode="after")
    def _complete(self) -> "SentAction":
        if self.kind == "rate" and self.score is None:
            raise ValueError("a rating needs a score")
        return self


_SENT = TypeAdapter(list[SentAction])


async def short_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(413, "What was sent is too long.")
    return body


async def _actions(request: Request) -> list[Action]:
    try:
        return [Action(**dict(each)) for each in _SENT.validate_json(await short_body(request))]
    except ValidationError:
        raise HTTPException(400, "What was sent is not a list of actions.") from None


@router.get("")
def page(rater: Who, site: CurrentSite) -> Response:
    simulated = site.current().atlas.simulated
    return HTMLResponse(render("rate.html", name=rater.name, simulated=simulated))


@router.post("/actions")
def act(
    rater: Who, sent: Annotated[list[Action], Depends(_actions)], store: Store, site: CurrentSite
) -> dict[str, object]:
    """All that the page sends. It answers once the actions are on the disk."""
    refused = store.take(rater, sent) if sent else 0
    return page_state(site.current(), store, rater) | {"refused": refused}


@router.post("/next")
def next_round(rater: Who, store: Store, site: CurrentSite) -> dict[str, object]:
    """The round to work on, which stays the same until it is finished or skipped."""
    edition = site.current()
    rounds = rounds_of(edition)
    done, last, round_ = rounds.advance(store, rater)
    state: dict[str, object] = {"done": done, "last": last, "round": None, "slots": []}
    if round_:
        holdings = edition.atlas.index.holdings
        state["round"] = round_.key
        state["slots"] = [
            {
                "slot": slot,
                "score": round_.scores.get(slot),
                "mosaics": len(holdings[rounds.rows[case]].mosaics),
                "videos": len(holdings[rounds.rows[case]].videos),
            }
            for slot, case in round_.cases.items()
            if slot not in round_.skipped
        ]
    return state


@router.put("/rounds/{key}/{slot}")
def rate(key: str, slot: Slot, score: int, rater: Who, store: Store) -> dict[str, object]:
    """Answers once the rating is on the disk."""
    if score not in SCORES:
        raise HTTPException(400, "The score must be -2, -1, 1 or 2.")
    return _set(store, rater, key, slot, score)


@router.delete("/rounds/{key}/{slot}")
def undo(key: str, slot: Slot, rater: Who, store: Store) -> dict[str, object]:
    return _set(store, rater, key, slot, None)


def _set(
    store: RatingStore, rater: Rater, key: str, slot: int, score: int | None
) -> dict[str, object]:
    if not store.rate(rater, key, slot, score):
        raise HTTPException(404, STALE)
    done, last, _ = store.progress(rater)
    return {"done": done, "last": last}


@router.delete("/rounds/{key}", status_code=204)
def skip(key: str, rater: Who, store: Store) -> None:
    store.skip(rater, key)


@router.get("/rounds/{key}/{slot}/mosaics/{number}.jpg")
def mosaic(shown: Shown, number: int) -> Response:
    edition, row = shown
    if not 0 <= number < len(found := pictures(edition, row)):
        raise HTTPException(404, STALE)
    return jpeg(jpeg_bytes(picture(edition.atlas.index.loaders[found[number].name](), SIDE)))


@router.get("/rounds/{key}/{slot}/videos/{number}.mp4")
def video(shown: Shown, number: int) -> Response:
    edition, row = shown
    response = video_response(edition.videos(row), number)
    response.headers.update(ANONYMOUS)
    return response
