"""`Admission`: the ASGI middleware that limits how many requests are let in, and how large and slow they may be."""

from __future__ import annotations

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .limits import MEGA, Limits


class Admission:
    """Refuses a POST before it reads the body, where it can. A GET, such as /health, is answered at any load."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._admitted = 0  # Only the event loop touches it.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(Headers(scope=scope)):
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, send)
        else:
            self._admitted += 1
            try:
                await self._app(scope, self._limited(receive), send)
            finally:
                self._admitted -= 1

    def _refusal(self, headers: Headers) -> HTTPException | None:
        if int(headers.get("content-length", 0)) > self._limits.max_body_bytes:
            return self._too_large()
        if self._admitted >= self._limits.max_queue:
            detail = f"the server already has its limit of {self._limits.max_queue} requests; try again in a second"
            return HTTPException(503, detail, {"Retry-After": "1"})
        return None

    def _too_large(self) -> HTTPException:
        return HTTPException(
            413,
            f"the request is over the limit of {self._limits.max_body_bytes / MEGA:g} MB; "
            "send less, or start the server with a larger --max-body",
        )

    def _limited(self, receive: Receive) -> Receive:
        """A client need not state a length, and one that stalls must not keep its place in the queue for ever."""
        seconds, received = self._limits.max_transfer_seconds, 0
        deadline = asyncio.get_running_loop().time() + seconds

        async def limited() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the request did not arrive within {seconds:g} s; send it again") from None
            received += len(message.get("body", b""))
            if received > self._limits.max_body_bytes:
                raise self._too_large()
            return message

        return limited
