"""The routes that Label Studio calls on a model backend, apart from /health."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI

from ..workers import Workers
from .fetching import ImageFetcher
from .predictions import Predictor
from .tasks import PredictRequest


def add_label_studio_routes(
    app: FastAPI, workers: Workers, fetcher: ImageFetcher, options: Mapping[str, Any], model_version: str
) -> None:
    predictor = Predictor(workers, fetcher, options, model_version)

    @app.post("/setup", tags=["Label Studio"])
    async def setup() -> dict[str, str]:
        """Connect a project. The address and the token in the request are not used: only the user can name those."""
        return {"model_version": model_version}

    @app.post("/predict", tags=["Label Studio"])
    async def predict(request: PredictRequest) -> dict[str, Any]:
        """Tighten the rectangle that was just drawn, or with no context, those in each task's latest annotation."""
        return {"results": await predictor.predict(request)}

    @app.post("/webhook", tags=["Label Studio"])
    async def webhook() -> dict[str, str]:
        """Label Studio reports each change here, for the backends that train. tightbox does not."""
        return {}
