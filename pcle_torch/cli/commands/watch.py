"""`pcle watch`."""

import json
import logging
import os
import sys
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from itertools import accumulate

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.cli.arguments import LOOPBACK
from pcle_torch.cli.commands.serve import prepare
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.opening import open_atlas
from pcle_torch.errors import InputError
from pcle_torch.io.feeds import open_feed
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
    """Print the updates. Returns whether anyone still reads them."""
    if arguments.port is None:  # serving has said so
        announce(arguments.device)
    watcher = Watcher(atlas, arguments.top, arguments.pixel_size_um, arguments.mask)
    latencies, update = Counter[int](), None
    try:
        with closing(watcher.follow(open_feed(arguments.source))) as updates:
            for update in updates:
                line = asdict(update.result) | {
                    "state": update.state,
                    "time": round(update.time, 3),
                    "frames": update.frames,
                    "dropped": update.dropped,
                }
                if (latency := update.latency_ms()) is not None:
                    latency = round(latency, 1)
                    latencies[round(latency)] += 1
                sys.stdout.write(json.dumps(line | {"latency_ms": latency}, allow_nan=False) + "\n")
                sys.stdout.flush()
                show(update, latency)
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    finally:
        if update and latencies:
            log.info(_summary(update, latencies))
    return True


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
