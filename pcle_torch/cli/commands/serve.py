"""`pcle serve`."""

import logging
import math
import sys
from argparse import Namespace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pcle_torch.cli.hardware import announce
from pcle_torch.cli.opening import open_atlas
from pcle_torch.cli.terminal import say
from pcle_torch.errors import InputError

if TYPE_CHECKING:
    from fastapi import FastAPI

    from pcle_torch.web.server import Listener

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    app, listener = prepare(arguments)
    from pcle_torch.web.server import server_for

    with listener.socket:
        say(f"Open {listener.address()}")
        sys.stdout.flush()
        log.info("Research software, not a medical device. Ctrl+C stops it.")
        try:
            server_for(app).run([listener.socket])
        except KeyboardInterrupt:
            return


def prepare(arguments: Namespace) -> tuple["FastAPI", "Listener"]:
    """The app for a command's arguments, and the open port."""
    if not all(map(find_spec, ("fastapi", "uvicorn"))):
        raise InputError('The web app needs an extra. In the checkout: pip install ".[web]"')
    from pcle_torch.rating.store import store_at
    from pcle_torch.web.app import create_app
    from pcle_torch.web.guard import is_loopback
    from pcle_torch.web.server import Listener
    from pcle_torch.web.site import Site

    if not 0 < arguments.upload_mb < math.inf:
        raise InputError(f"--upload-mb {arguments.upload_mb}: give a positive number.")
    ratings = store_at(arguments.ratings) if arguments.ratings else None
    if ratings:
        ratings.raters()  # refuses a file of another kind
    site = Site(arguments.atlas, partial(open_atlas, arguments))
    announce(arguments.device)
    listener = Listener.open(arguments.host, arguments.port, arguments.token)
    if not is_loopback(arguments.host):
        log.warning("Other machines can connect, unencrypted. Keep to a network that you trust.")
    return create_app(site, listener.access, arguments.upload_mb, ratings), listener
