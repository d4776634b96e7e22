"""`Guard`: the ASGI middleware that decides who may call a web app."""

from __future__ import annotations

import base64
import hashlib
import hmac
from urllib.parse import quote, urlencode

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .addresses import TOKEN_VARIABLE, check_address, is_loopback

SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
"""Added to every response that does not set its own. A page's scripts must be files of the app, not inline."""


class Guard:
    """Lets through the user's own pages and programs, and nobody else. The app must change nothing on a GET.

    - A request that a browser sends for a page of another origin gets 403. Following a link to the app is allowed.
    - Without a token, the Host header must be a loopback name, or the request gets 403. This stops a site that points
      its own name at 127.0.0.1 (DNS rebinding).
    - With a token, any Host will do, as it must behind a proxy, and a request without the token gets 401. The token
      can be a Bearer token, the password of Basic authentication, or `?token=`, which a browser trades for a cookie.

    Args:
        host: The address that the server listens on. One that is not loopback needs a token.
    """

    def __init__(self, app: ASGIApp, host: str = "127.0.0.1", token: str | None = None) -> None:
        check_address(host, token)
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(raw=list(message.get("headers", [])))
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                message = {**message, "headers": headers.raw}
            await send(message)

        answer = self._own_answer(HTTPConnection(scope))
        await (answer or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, request: HTTPConnection) -> Response | None:
        """The response to send in place of the app's, if there is one."""
        if _from_another_origin(request):
            return _refusal(403, "a page from another site may not call this server; open the server's own address")
        if self._token is None:
            if is_loopback(_host_name(request.headers)):
                return None
            return _refusal(
                403,
                "without a token, this server answers only to localhost and 127.0.0.1; "
                f"use one of those, or start it with {TOKEN_VARIABLE} set",
            )
        cookie_name, cookie = _cookie(request, self._token)
        if _same(request.query_params.get("token", ""), self._token):
            return _trade_for_cookie(request, cookie_name, cookie) if _wants_page(request) else None
        if _same(_authorization(request.headers), self._token) or _same(request.cookies.get(cookie_name, ""), cookie):
            return None
        return _refusal(
            401,
            "the token is missing or wrong; send the header 'Authorization: Bearer TOKEN', "
            "or in a browser add ?token=TOKEN to the address",
            {"WWW-Authenticate": "Bearer"},
        )


def _refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)


def _from_another_origin(request: HTTPConnection) -> bool:
    """Another port of the same machine is another origin too. Programs send neither of these headers."""
    headers = request.headers
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site in ("same-origin", "none"):  # The browser's word holds even if a proxy has rewritten Host.
        return False
    if site is not None:
        return not (request.scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document")
    # Browsers send no Sec-Fetch-Site to a plain http address that is not loopback.
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()


def _host_name(headers: Headers) -> str:
    host = headers.get("host", "")
    name, colon, port = host.rpartition(":")
    return (name if colon and port.isdecimal() else host).removeprefix("[").removesuffix("]")


def _authorization(headers: Headers) -> str:
    """The token in the Authorization header. Label Studio can only send it as a password, with any user name."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            return ""
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _cookie(request: HTTPConnection, token: str) -> tuple[str, str]:
    """The cookie's name and value. Browsers share cookies between ports, so each port has a name of its own."""
    _, port = request.scope.get("server") or (None, None)
    return f"tightbox-{port}", hmac.new(token.encode(), b"cookie", hashlib.sha256).hexdigest()


def _wants_page(request: HTTPConnection) -> bool:
    return request.scope.get("method") == "GET" and "text/html" in request.headers.get("accept", "")


def _trade_for_cookie(request: HTTPConnection, name: str, value: str) -> Response:
    """Send the browser to the same page, with the token out of its address bar."""
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    path = "/" + quote(request.scope["path"].lstrip("/"))  # Two slashes at the start would name another host.
    response = RedirectResponse(f"{path}?{query}" if query else path, 303)
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=request.scope["scheme"] == "https")
    return response
