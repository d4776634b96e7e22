"""Turning a request's faults into a status and one line of text."""

from __future__ import annotations

import json
import logging
from collections import Counter
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.responses import Response

from ..errors import InputError, TightboxError
from .scenes import TooManyPixelsError

logger = logging.getLogger("tightbox")


def add_error_handlers(app: FastAPI) -> None:
    for kind in (RequestValidationError, TightboxError, MemoryError):
        app.add_exception_handler(kind, _answer)


async def check_form(request: Request) -> None:
    """Refuse what FastAPI would pass over, since an option that is ignored gives wrong boxes."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InputError("the body must be multipart/form-data, with the file as 'image'; with curl, use -F")
    if in_address := set(request.query_params) - {"token"}:
        raise InputError(f"{min(in_address)!r:.80} is in the address; send options as fields of the form")
    for name, count in Counter(name for name, _ in (await request.form()).multi_items()).items():
        if count > 1:
            raise InputError(f"the form has {name!r:.80} {count} times; send it once")


async def _answer(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        status, detail = 422, "; ".join(map(_describe, error.errors()[:5]))
    elif isinstance(error, InputError):
        status, detail = 413 if isinstance(error, TooManyPixelsError) else 400, str(error)
    else:
        out_of_memory = isinstance(error, MemoryError)
        status, detail = (503, "the server is out of memory; try again later") if out_of_memory else (500, str(error))
        logger.error("%s", detail)
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _describe(fault: dict[str, Any]) -> str:
    name = ".".join(map(str, fault["loc"][1:]))[:80] or "the body"
    if fault["type"] == "json_invalid":
        return "the body is not JSON"
    if fault["type"] == "missing":
        return f"{name} is missing"
    if fault["type"] == "extra_forbidden":
        return f"{name} is not a field of this request, see /docs"
    if name == "image":
        return "image must be a file, not text (with curl: -F image=@photo.jpg)"
    if name == "boxes":
        return "boxes must be text, not a file (with curl: -F 'boxes=<boxes.json')"
    return f"{name}: {fault['msg']}"
