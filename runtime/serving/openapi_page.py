"""The page at /docs: Swagger UI, from files that are installed, so that it needs no network."""

from __future__ import annotations

import fastapi_offline
from fastapi import FastAPI
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>tightbox</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="swagger/swagger-ui.css">
<div id="page"></div>
<script src="swagger/swagger-ui-bundle.js"></script>
<script src="docs.js"></script>
</html>
"""
# The guard allows no inline script, which FastAPI's own page has.
_SCRIPT = 'SwaggerUIBundle({url: "openapi.json", dom_id: "#page", tryItOutEnabled: true, validatorUrl: null});'


def add_openapi_page(app: FastAPI) -> None:
    app.mount("/swagger", StaticFiles(packages=[(fastapi_offline.__name__, "static")]))
    app.add_route("/", lambda _: RedirectResponse("docs"))
    app.add_route("/docs", lambda _: HTMLResponse(_PAGE))
    app.add_route("/docs.js", lambda _: Response(_SCRIPT, media_type="text/javascript"))
