"""Listening on an address, and serving an app there."""

import os
import re
import socket
from dataclasses import dataclass

import uvicorn
from fastapi import FastAPI

from pcle_torch.errors import InputError
from pcle_torch.web.guard import Access, is_loopback

SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    access: Access

    @classmethod
    def open(cls, host: str, port: int, token: str | None) -> "Listener":
        """Take the port. Any address but loopback requires a token, which is made up if need be."""
        token = token or os.environ.get("PCLE_TOKEN")
        if token and not re.fullmatch(rf"[\w.~-]{{{SHORTEST_TOKEN},}}", token, re.ASCII):
            raise InputError(
                f"The token needs at least {SHORTEST_TOKEN} characters, all letters, digits or "
                "- _ . ~. Leave it out to have one made."
            )
        access = Access(token, True) if token else Access(required=not is_loopback(host))
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            return cls(socket.create_server((host, port), family=family), access)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot listen on {host}, port {port} ({error}). Choose another with --port N."
            ) from None

    @property
    def origin(self) -> str:
        host, port = self.socket.getsockname()[:2]
        if host in ("0.0.0.0", "::"):
            host = socket.gethostname()
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def address(self, path: str = "/") -> str:
        return f"{self.origin}{path}?token={self.access.token}"


def server_for(app: FastAPI) -> uvicorn.Server:
    """Run it with `.run([listener.socket])`. It logs no addresses, since they hold secrets."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)
