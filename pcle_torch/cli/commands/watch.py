"""`pcle watch`."""

import json
import logging
import os
import signal
import sys
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import asdict, replace
from itertools import accumulate

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.results import Finding
from pcle_torch.cli.arguments import LOOPBACK
from pcle_torch.cli.commands import query
from pcle_torch.cli.commands.serve import prepare
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.opening import open_atlas
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import open_feed
from pcle_torch.live.timeline import sentence
from pcle_torch.live.watcher import Update, Watcher
from pcle_torch.threads import sharing_threads

log = logging.getLogger(__name__)

Show = Callable[[Update, float | None], None]


def run(arguments: Namespace) -> None:
    if arguments.port is None and (arguments.host != LOOPBACK or arguments.token):
        raise InputError("--host and --token are for the live page. Add --port to serve it.")
    # oneDNN keeps the code for 1,024 shapes, about 100 MB, and a growing mosaic repeats none.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "16")
    # Stitching and answering run side by side, and would each take every core.
    with suppress(KeyboardInterrupt), sharing_threads(2):
        if arguments.port is None:
            _watch(arguments, open_atlas(arguments), lambda *_: None)
            return
        with _page(arguments) as (atlas, show):
            if _watch(arguments, atlas, show):
                log.info("The page stays open until Ctrl+C.")
                _wait_for_interrupt()


def _watch(arguments: Namespace, atlas: Atlas, show: Show) -> bool:
    """Print the updates. Returns whether the source ended by itself, with someone to read it."""
    if arguments.port is None:  # serving has said so
        announce(arguments.device)
    watcher = Watcher(
        atlas, arguments.top, arguments.pixel_size_um, arguments.mask, arguments.field_um
    )
    feed, printer = open_feed(arguments.source), _Printer()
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
    """Writes each update as a JSON line, and the findings and the summary in words."""

    def __init__(self) -> None:
        self.latencies = Counter[int]()
        self.last: Update | None = None
        self._timeline: dict[str, object] = {}

    def print(self, update: Update) -> float | None:
        """Returns the update's latency."""
        result, before, self.last = update.result, self.last, update
        if update.state == "closing":
            log.info("Summing up the whole recording. Ctrl+C gives that up.")
            return None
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
def _page(arguments: Namespace) -> Iterator[tuple[Atlas, Show]]:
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
            yield screen.edition.atlas, screen.show
        finally:
            server.should_exit = True
            thread.join()


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(3600)
