"""Who may ask for what. Every request passes here before any route sees it."""

import ipaddress
import secrets
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pcle_torch.web.pages import refusal

RATING, STATIC = "/rate/", "/static/"
"""What opens without the token. A rater's link carries a secret of its own."""
YEAR = 365 * 24 * 3600

HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.casefold() == "localhost"


@dataclass(frozen=True)
class Access:
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    required: bool = False
    """Without it, only loopback names are answered, and only a rater's browser needs the token."""

    def matches(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), self.token.encode())


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request = Request(scope)
        # Cookies are shared between ports, and two apps may run at once.
        port = (scope.get("server") or ("", 0))[1]
        token, owner, rater = (f"pcle_{name}_{port}" for name in ("token", "owner", "rater"))
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        trusted = any(map(self.access.matches, (request.cookies.get(token), bearer)))
        # Where no token is required, a browser is whose page it opened first.
        trusted |= not self.access.required and owner in request.cookies
        mark = None
        if scope["path"].startswith(RATING):
            mark = None if trusted else f"{rater}=1"
        elif not (self.access.required or scope["path"].startswith(STATIC)):
            mark = None if owner in request.cookies else f"{owner}=1; Max-Age={YEAR}"

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                if mark and message["status"] == 200:
                    headers.append("set-cookie", f"{mark}; Path=/; HttpOnly; SameSite=Lax")
            await send(message)

        response = self._foreign(request)
        if response is None and not scope["path"].startswith((RATING, STATIC)):
            if self.access.matches(request.query_params.get("token")):
                response = self._sign_in(request, token) if request.method == "GET" else None
            elif not trusted and (self.access.required or rater in request.cookies):
                response = refusal(
                    403,
                    "This page is not open to you. To rate, use the link that you were given. "
                    "To search, open the address that was printed when the app was started.",
                )
        await (response or self.app)(scope, receive, send_marked)

    def _foreign(self, request: Request) -> Response | None:
        """The refusal of a request that another site may have made the browser send."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        try:
            name = urlsplit(f"//{host}").hostname or ""
            own_origin = origin is None or urlsplit(origin).netloc.casefold() == host.casefold()
        except ValueError:
            return refusal(400, "The address cannot be read.")
        if not self.access.required and ("@" in host or not is_loopback(name)):
            return refusal(400, "This app answers only to localhost. See `pcle serve --host`.")
        embedded = request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and (
            request.method != "GET" or request.headers.get("sec-fetch-dest") != "document"
        )
        if embedded or not own_origin:
            return refusal(403, "Requests from other sites are refused.")
        return None

    def _sign_in(self, request: Request, cookie: str) -> Response:
        """Move the token from the address into a cookie."""
        rest = request.url.remove_query_params("token")
        target = "/" + rest.path.lstrip("/\\") + (f"?{rest.query}" if rest.query else "")
        response = RedirectResponse(target, 303)
        response.set_cookie(cookie, self.access.token, httponly=True)
        return response
