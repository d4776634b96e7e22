"""`tightbox serve`."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import click

from ..detector import Detector
from ..errors import require_extra
from ..inputs.checks import MAX_THREADS, check_margin
from ..refiner import Refiner
from ..serving.label_studio.fetching import KEY_VARIABLE, ImageFetcher
from ..serving.limits import MEGA, Limits
from ..web.addresses import check_address
from .options import MODEL, BackendSettings, Callback, margin_option, model_options, prior_option, read_prior
from .web_options import address_options


def _limit_option(
    name: str, default: int, metavar: str, help_text: str, low: int = 1
) -> Callable[[Callback], Callback]:
    return click.option(
        name, type=click.IntRange(low), default=default, show_default=True, metavar=metavar, help=help_text
    )


@click.command()
@address_options
@click.option(
    "--label-studio",
    envvar="LABEL_STUDIO_URL",
    metavar="URL",
    help=f"The address of your Label Studio, to fetch its images from. Put its access token in {KEY_VARIABLE}.",
)
@click.option(
    "--image-origin",
    "image_origins",
    multiple=True,
    metavar="URL",
    help="Another site that Label Studio's images may be fetched from, such as https://images.example.com. "
    "Repeat the option for more. Default: none.",
)
@prior_option(default="a mix of all three")
@margin_option
@click.option("--detector", type=MODEL, metavar="NAME|DIR", help="For /detect: ts2c-voc07, or a detector's folder.")
@_limit_option("--max-body", Limits.max_body_bytes // MEGA, "MB", "The largest request, or fetched image.")
@_limit_option("--max-megapixels", Limits.max_pixels // MEGA, "N", "The largest image.")
@_limit_option("--max-queue", Limits.max_queue, "N", "The most requests at once. One more gets status 503.")
@_limit_option("--cache", Limits.cache_bytes // MEGA, "MB", "Memory for recent images. 0 keeps none.", low=0)
@model_options
@click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    metavar="N",
    help="CPU threads for each request. Default: one each when requests overlap, and all for a request on its own.",
)
def serve(
    host: str,
    port: int,
    token: str | None,
    label_studio: str | None,
    image_origins: tuple[str, ...],
    prior: str | None,
    margin: float,
    detector: Path | None,
    max_body: int,
    max_megapixels: int,
    max_queue: int,
    cache: int,
    model: Path | None,
    backend_settings: BackendSettings,
    threads: int | None,
) -> None:
    """Tighten boxes over HTTP, and for Label Studio.

    POST /refine takes a multipart form, with a file "image" and a field "boxes" of JSON, and answers with the JSON of
    'tightbox refine'. Open /docs for the other routes. --prior and --margin hold for Label Studio, and for the requests
    that do not set their own.

    \b
    Examples:
      tightbox serve --port 8000
      tightbox serve --label-studio http://localhost:8080
    """
    check_address(host, token)
    check_margin(margin)
    limits = Limits(max_body * MEGA, max_megapixels * MEGA, max_queue, cache * MEGA)
    fetcher = ImageFetcher(limits, label_studio, os.environ.get(KEY_VARIABLE), image_origins)
    with require_extra("serve"):
        from ..serving.app import create_app
        from ..serving.workers import Models, Workers
        from ..web.running import run

    def open_models(threads: int) -> Models:
        return Models(
            Refiner(model, threads=threads, **backend_settings),
            None if detector is None else Detector(detector, threads=threads, **backend_settings),
        )

    workers = Workers(open_models, limits, threads)
    refiner = workers.models.refiner
    chosen_prior = read_prior(prior, refiner)
    refiner.find_prior(chosen_prior)  # Refuses an unknown name now, and not on every request.

    def announce(url: str) -> None:
        needs = " Every request needs the token." if token else ""
        click.echo(f"Serving on {url} with {refiner.backend}.{needs} Press Ctrl+C to stop.", err=True)

    run(create_app(workers, limits, fetcher, {"prior": chosen_prior, "margin": margin}), host, port, token, announce)
