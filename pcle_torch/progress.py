"""Progress with the time left, on standard error. Silent unless a command turns it on."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

LOG_EVERY_SECONDS = 10.0

log = logging.getLogger(__name__)
_display: ContextVar[Progress | None] = ContextVar("display", default=None)
Listener = Callable[[str, int, int | None], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send each tracked loop's description, items done and total there, in place of any bar."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def show_progress(console: Console) -> Iterator[None]:
    """Draw bars for the loops tracked inside; where there is no terminal, log lines instead."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    display = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


def track(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    """Yield the items, showing how far the loop over them has come."""
    if listener := _listener.get():
        for done, item in enumerate(items):
            listener(description, done, total)
            yield item
        return
    display = _display.get()
    if display is None:
        yield from items
        return
    task = display.add_task(description, total=total)
    start = logged = time.monotonic()
    try:
        for done, item in enumerate(items, 1):
            yield item
            display.advance(task)
            now = time.monotonic()
            if display.disable and total and now - logged > LOG_EVERY_SECONDS:
                left = timedelta(seconds=round((now - start) / done * (total - done)))
                log.info("%s: %d/%d, %s left", description, done, total, left)
                logged = now
    finally:
        display.remove_task(task)
