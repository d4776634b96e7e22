"""The review's web app. A request names boxes and images only by number, never by path."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import FiniteFloat
from starlette.types import ASGIApp, Receive, Scope, Send

from ..cleaning.decisions import ConflictError
from ..errors import InputError, TightboxError
from .crops import MAX_CROP_SIDE, Crops
from .filters import Filter
from .session import Review

MAX_BODY_BYTES = 16_384
MAX_SAMPLE = 1000
# Python takes media types from the system, and some Windows machines give scripts one that browsers refuse.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

Wanted = Annotated[Filter, Body(alias="filter", embed=True)]
Number = Annotated[int, Body(embed=True, ge=0, lt=2**53)]


def create_app(review: Review) -> ASGIApp:
    """It checks no caller: run it behind `runtime.web.guard.Guard`."""
    app = FastAPI(openapi_url=None)
    for file in Path(__file__).with_name("static").iterdir():
        if file.suffix in _MEDIA_TYPES:
            app.get("/" if file.name == "index.html" else f"/static/{file.name}")(_sender_of(file))

    @app.get("/api")
    def overview() -> Response:
        return _json(review.overview())

    @app.exception_handler(TightboxError)
    def explain(_: Request, error: TightboxError) -> Response:
        status = 409 if isinstance(error, ConflictError) else 400 if isinstance(error, InputError) else 503
        return _json({"detail": str(error)}, status)

    @app.exception_handler(RequestValidationError)
    def explain_request(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _json({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 422)

    app.include_router(_routes(review), prefix="/api/{review_id}")
    return _limiting_bodies(app)


def _routes(review: Review) -> APIRouter:
    def check_id(review_id: str) -> None:
        if review_id != review.id:
            raise ConflictError("the server now shows another review, or a newer run; reload the page")

    router, crops = APIRouter(dependencies=[Depends(check_id)]), Crops(review.moves)

    def changed(**facts: object) -> Response:
        return _json({**facts, "progress": review.progress()})

    @router.get("/progress")
    def progress() -> Response:
        return _json(review.progress())

    @router.post("/select")
    def select(wanted: Wanted) -> Response:
        return _json(review.select(wanted))

    @router.get("/boxes/{index}")
    def box(index: int) -> Response:
        return _json(review.box(index))

    @router.get("/images/{number}")
    def crop(
        number: int, x1: int, y1: int, x2: int, y2: int, max_side: Annotated[int, Query(ge=1, le=MAX_CROP_SIDE)]
    ) -> Response:
        if not 0 <= number < len(review.moves.source.images):
            raise InputError(f"there is no image {number}; they run from 0 to {len(review.moves.source.images) - 1}")
        data, media_type = crops.encode(number, (x1, y1, x2, y2), max_side)
        return Response(data, media_type=media_type)

    @router.post("/boxes/{index}")
    def decide(
        index: int,
        verdict: Annotated[Literal["accepted", "rejected", "edited", "undecided"], Body()],
        seen: Number,
        box: Annotated[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None, Body()] = None,
    ) -> Response:
        return changed(action=review.decide(index, verdict, seen, box), box=review.box(index))

    @router.post("/bulk")
    def decide_all(
        wanted: Wanted, verdict: Annotated[Literal["accepted", "rejected", "undecided"], Body()], seen: Number
    ) -> Response:
        return changed(action=review.decide_all(wanted, verdict, seen))

    @router.post("/undo")
    def undo(action: Number) -> Response:
        review.undo(action)
        return changed()

    @router.post("/sample")
    def draw_sample(wanted: Wanted, size: Annotated[int, Body(ge=1, le=MAX_SAMPLE)]) -> Response:
        review.draw_sample(wanted, size)
        return changed()

    @router.post("/apply")
    def apply() -> Response:
        return changed(**review.apply())

    return router


def _sender_of(file: Path) -> Callable[[], Response]:
    data = file.read_bytes()
    return lambda: Response(data, media_type=_MEDIA_TYPES[file.suffix])


def _json(content: object, status: int = 200) -> Response:
    """In ASCII, as a file's or a class's name need not be valid Unicode."""
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


def _limiting_bodies(app: ASGIApp) -> ASGIApp:
    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        if b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            refusal = _json({"detail": f"a body must state its length, of at most {MAX_BODY_BYTES:,} bytes"}, 413)
            await refusal(scope, receive, send)
        else:
            await app(scope, receive, send)

    return limited
