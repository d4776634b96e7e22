"""The server's routes, and the app that puts them together with its limits and metrics."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

# FastAPI would notice that this is missing only once a route is added, and with a traceback.
import python_multipart  # noqa: F401
from fastapi import Depends, FastAPI, File, HTTPException
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from .admission import Admission
from .label_studio.fetching import ImageFetcher
from .label_studio.routes import add_label_studio_routes
from .limits import Limits
from .metrics import RequestMetrics, new_registry
from .openapi_page import add_openapi_page
from .refusals import add_error_handlers, check_form
from .schemas import DetectAnswer, DetectForm, ProposeAnswer, ProposeForm, RefineAnswer, RefineForm, Refusal
from .workers import Workers


def create_app(workers: Workers, limits: Limits, fetcher: ImageFetcher, defaults: Mapping[str, Any]) -> FastAPI:
    """The app lets anyone in, so run it behind `Guard`. It closes `workers` when it stops.

    Args:
        fetcher: Gets the images of Label Studio's tasks.
        defaults: Options of `Refiner.refine`, for the requests that do not set them.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        workers.close()

    app = FastAPI(
        title="tightbox",
        summary="Turn rough bounding boxes into tight ones.",
        version=version("tightbox"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        responses={
            "4XX": {"model": Refusal, "description": "The request cannot be used."},
            503: {"model": Refusal, "description": "The server is full. Try again in a second."},
        },
    )
    registry, refiner = new_registry(workers), workers.models.refiner
    model_version = f"tightbox-{app.version}-{refiner.bundle.digest[:8]}"
    _add_model_routes(app, workers, defaults)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Says that the server is up, and what it runs."""
        return {"status": "UP", "model_version": model_version, "backend": refiner.backend}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Metrics for Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    add_label_studio_routes(app, workers, fetcher, defaults, model_version)
    add_openapi_page(app)
    add_error_handlers(app)
    app.add_middleware(Admission, limits=limits)
    app.add_middleware(RequestMetrics, registry=registry, paths=set(app.openapi()["paths"]))
    return app


def _add_model_routes(app: FastAPI, workers: Workers, defaults: Mapping[str, Any]) -> None:
    checks = [Depends(check_form)]

    @app.post("/refine", response_model=RefineAnswer, dependencies=checks)
    async def refine(form: Annotated[RefineForm, File()]) -> Response:
        """Tighten rough boxes on one image. The answer is the JSON of `tightbox refine`."""
        boxes, options = form.read_boxes(), {**defaults, **form.options()}
        result = await workers.with_refiner(
            form.image.file.read, lambda refiner, scene: refiner.refine(scene, boxes, **options)
        )
        return JSONResponse(result.to_dict())

    @app.post("/propose", response_model=ProposeAnswer, dependencies=checks)
    async def propose(form: Annotated[ProposeForm, File()]) -> Response:
        """Find likely objects of any kind, best first."""
        result = await workers.with_refiner(
            form.image.file.read, lambda refiner, scene: refiner.propose(scene, **form.options())
        )
        return JSONResponse(result.to_dict())

    @app.post("/detect", response_model=DetectAnswer, dependencies=checks)
    async def detect(form: Annotated[DetectForm, File()]) -> Response:
        """Find and name objects, best first. The server must have been started with `--detector`."""
        if workers.models.detector is None:
            raise HTTPException(404, "this server has no detector; start it with --detector")
        result = await workers.with_detector(
            form.image.file.read, lambda detector, scene: detector.detect(scene, **form.options())
        )
        return JSONResponse(result.to_dict())
