"""`pcle watch`."""

import json
import logging
import math
import os
import signal
import sys
import threading
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.results import Finding
from pcle_torch.cli.arguments import LOOPBACK
from pcle_torch.cli.commands import query
from pcle_torch.cli.commands.serve import prepare
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.opening import open_atlas
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import LiveFeed, open_feed
from pcle_torch.live.timeline import sentence
from pcle_torch.live.watcher import Update, Watcher
from pcle_torch.threads import sharing_threads

if TYPE_CHECKING:
    from pcle_torch.web.live import Screen

log = logging.getLogger(__name__)

UNATTENDED = 60.0  # seconds to wait for a lost source with no page: a script must not hang

Show = Callable[[Update, float | None], None]


def run(arguments: Namespace) -> None:
    if arguments.port is None and (arguments.host != LOOPBACK or arguments.token):
        raise InputError("--host and --token are for the live page. Add --port to serve it.")
    if (patience := arguments.wait) is None:
        patience = UNATTENDED if arguments.port is None else math.inf
    if not patience >= 0:
        raise InputError(f"--wait is {patience:g}. Give 0 or more seconds, or inf.")
    connect = partial(open_feed, arguments.source, patience)
    # oneDNN keeps the code for 1,024 shapes, about 100 MB, and a growing mosaic repeats none.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "16")
    # Stitching and answering run side by side, and would each take every core.
    with suppress(KeyboardInterrupt), sharing_threads(2):
        if arguments.port is None:
            atlas = open_atlas(arguments)
            announce(arguments.device)
            _watch(_watcher(arguments, atlas), connect(), lambda *_: None)
            return
        with _page(arguments) as screen:
            _attend(_watcher(arguments, screen.edition.atlas), connect, screen)


def _watcher(arguments: Namespace, atlas: Atlas) -> Watcher:
    return Watcher(
        atlas, arguments.top, arguments.pixel_size_um, arguments.mask, arguments.field_um
    )


def _attend(watcher: Watcher, connect: Callable[[], LiveFeed], screen: "Screen") -> None:
    """Watch with a page, which keeps the summary and can have a recording played again.

    An error that comes after something was seen is shown at once, and raised at Ctrl+C.
    """
    feed = connect()
    screen.is_recording, is_replay = feed.is_recording, False
    if feed.is_recording:
        log.info("The recording plays when the page is open.")
        _wait_for(screen.opened)
    while True:
        failure = None
        try:
            if not _watch(watcher, connect() if is_replay else feed, screen.show):
                return
        except InputError as error:
            if not (is_replay or screen.has_summary):
                raise
            failure = error
            log.warning("%s", error)
        is_replay = True
        screen.rest(failure)
        log.info("The page stays open until Ctrl+C.")
        try:
            _wait_for(screen.replay)
        except KeyboardInterrupt:
            if failure:
                raise failure from None
            raise


def _wait_for(event: threading.Event) -> None:
    while not event.wait(0.5):  # on Windows, Ctrl+C does not end a wait
        pass


def _watch(watcher: Watcher, feed: LiveFeed, show: Show) -> bool:
    """Print the updates. Returns whether the source ended by itself, with someone to read it."""
    printer = _Printer(feed.link.patience)
    interrupt = _FirstInterrupt(watcher.stop)
    try:
        with closing(interrupt), closing(watcher.follow(feed)) as updates:
            for update in updates:
                if update.state == "closing":
                    interrupt.close()
                try:
                    show(update, printer.print(update))
                except BrokenPipeError:
                    # Python flushes once more as it exits, and would complain.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                    if not interrupt.came:  # which ends a pipe's reader too
                        return False
    finally:
        if printer.last and printer.latencies:
            log.info(_summary(printer.last, printer.latencies))
    return not interrupt.came


class _Printer:
    """Writes each update as a JSON line, and findings, losses and the summary in words."""

    def __init__(self, patience: float) -> None:
        self._waiting = "Waiting" if math.isinf(patience) else f"Waiting up to {patience:g} s"
        self.latencies = Counter[int]()
        self.last: Update | None = None
        self._timeline: dict[str, object] = {}

    def print(self, update: Update) -> float | None:
        """Returns the update's latency."""
        result, before, self.last = update.result, self.last, update
        if update.state == "closing":
            log.info("Summing up the whole recording. Ctrl+C gives that up.")
            return None
        if update.lost and not (before and before.lost):
            log.warning(
                "The video was lost (%s). %s for it to come back. Ctrl+C sums up what was seen.",
                update.lost,
                self._waiting,
            )
        elif before and before.lost and not update.lost:
            log.warning("The video is back.")
        if update.state == "ended":
            with redirect_stdout(sys.stderr):
                query.show(result)
        if before is None or result.segments is not before.result.segments:
            self._timeline = {
                "segments": [asdict(segment) for segment in result.segments],
                "findings": [asdict(finding) for finding in result.findings],
            }
            if update.state != "ended":
                _announce(result.findings, before.result.findings if before else [])
        line = asdict(replace(result, segments=[], findings=[])) | self._timeline
        line |= {
            "state": update.state,
            "time": round(update.time, 3),
            "frames": update.frames,
            "dropped": update.dropped,
            "lost": update.lost,
        }
        if (latency := update.latency_ms()) is not None:
            latency = round(latency, 1)
            if update.state != "ended":
                self.latencies[round(latency)] += 1
        sys.stdout.write(json.dumps(line | {"latency_ms": latency}, allow_nan=False) + "\n")
        sys.stdout.flush()
        return latency


def _announce(findings: list[Finding], known: list[Finding]) -> None:
    """Say each finding once, and not again as it grows."""
    for new in findings:
        if not any(x.label == new.label and new.start <= x.start <= new.end for x in known):
            log.warning("%s", sentence(new))


class _FirstInterrupt:
    """Until it is closed, the first Ctrl+C calls `stop` and interrupts nothing."""

    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop, self.came = stop, False
        is_main = threading.current_thread() is threading.main_thread()
        self._is_set = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._is_set:
            signal.signal(signal.SIGINT, self._handle)

    def close(self) -> None:
        if self._is_set:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _handle(self, *_: object) -> None:
        self.close()
        self.came = True
        self._stop()


def _summary(last: Update, latencies: Counter[int]) -> str:
    """`latencies` counts the updates by whole milliseconds."""
    times, total = sorted(latencies), latencies.total()
    ranks = list(zip(times, accumulate(latencies[ms] for ms in times), strict=True))
    median, most = (next(ms for ms, n in ranks if n >= share * total) for share in (0.5, 0.95))
    return (
        f"{last.frames:,} frames handled and {last.dropped:,} dropped in {last.time:.1f} s. "
        f"{total:,} updates; latency: median {median} ms, 95% within {most} ms, "
        f"longest {times[-1]} ms."
    )


@contextmanager
def _page(arguments: Namespace) -> Iterator["Screen"]:
    """Serve the app with its live page, on a thread."""
    app, listener = prepare(arguments)
    from pcle_torch.web.live import add_live_page
    from pcle_torch.web.server import server_for

    screen, server = add_live_page(app), server_for(app)
    thread = threading.Thread(target=server.run, args=([listener.socket],), daemon=True)
    with listener.socket:
        log.info("Open %s", listener.address("/live"))
        thread.start()
        try:
            yield screen
        finally:
            server.should_exit = True
            thread.join()
