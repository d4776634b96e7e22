"""Options that several commands share, and the checks of their values."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypedDict

import click

from ..backends import BACKENDS
from ..bundles.graphs import ALL_PRECISIONS
from ..bundles.registry import bundle_folder, is_shipped_name
from ..datasets.alignment import ORIENTATIONS
from ..drawing import drawing_format
from ..priors import Prior
from ..refiner import Refiner
from ..system.records import has_mark
from ..system.replacing import check_apart, check_named_file, file_path, refuse_link_loop

Callback = Callable[..., None]
"""The function behind a command, which click's decorators take and return."""


class _Path(click.Path):
    """A path that does not lead into a loop of symbolic links."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        refuse_link_loop(value)
        return super().convert(value, param, ctx)


class _Model(_Path):
    """A bundle's folder, or the name of a shipped bundle."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return bundle_folder(value) if is_shipped_name(value) else super().convert(value, param, ctx)


PATH = _Path(path_type=Path)
MODEL = _Model(path_type=Path)
OUTPUT = _Path()
"""An output's path stays a string: a slash at its end says that the user expects a folder, and `Path` drops it."""


def stacked(*decorators: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    """One decorator that applies several, as if they were written one above the other."""

    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


model_option = click.option(
    "--model",
    type=MODEL,
    metavar="NAME|DIR",
    help="A shipped model's name, or a model folder (a bundle) from 'tightbox export'. Default: ubbr-fast.",
)
device_option = click.option(
    "--device",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="The number of the GPU to run on. Default: the first, or the CPU if no GPU backend works.",
)
engines_option = click.option(
    "--engines",
    type=PATH,
    metavar="DIR",
    help="The folder of TensorRT engines from 'tightbox build --out'. It requires TensorRT. Default: tightbox's cache.",
)


class BackendSettings(TypedDict):
    """The values of `backend_options`, as keyword arguments for `Refiner` and `Detector`."""

    backend: str
    precision: str | None
    device: int
    engines: Path | None


def backend_options(callback: Callback) -> Callback:
    """Add --backend, --precision, --device and --engines. The command gets them as one argument, `backend_settings`."""

    @wraps(callback)
    def with_settings(backend: str, precision: str | None, device: int, engines: Path | None, **others: Any) -> None:
        settings = BackendSettings(backend=backend, precision=precision, device=device, engines=engines)
        callback(backend_settings=settings, **others)

    return stacked(
        click.option(
            "--backend",
            default="auto",
            show_default=True,
            metavar="NAME",
            help=f"What runs the model: {', '.join(BACKENDS)}, or auto for the best that works here.",
        ),
        click.option(
            "--precision",
            type=click.Choice(ALL_PRECISIONS),
            help="The model's number format. fp16 requires TensorRT, and bf16 OpenVINO. int8 is for a detector on "
            "ONNX Runtime. Default: the fastest.",
        ),
        device_option,
        engines_option,
    )(with_settings)


def backend_arguments(settings: BackendSettings) -> list[str]:
    """The words of a command line that give these settings. Defaults are left out."""
    return [
        word for name, value in settings.items() if value not in ("auto", None, 0) for word in (f"--{name}", str(value))
    ]


model_options = stacked(model_option, backend_options)
images_option = click.option(
    "--images",
    type=PATH,
    metavar="DIR",
    help="The folder of the images that the annotations name. Default: look near the annotations.",
)
exif_option = click.option(
    "--exif",
    type=click.Choice(ORIENTATIONS),
    help="For images with an EXIF rotation: whether the boxes were drawn on the upright image, as a viewer shows it, "
    "or on the pixels as they are stored. Default: find out from the images.",
)
margin_option = click.option(
    "--margin", type=float, default=0.0, metavar="PIXELS", help="Padding to add around each tight box. Default: none."
)
max_move_option = click.option(
    "--max-move",
    type=float,
    metavar="FRACTION",
    help="Keep a box as it is if a side would move by more than this fraction of the box's size, such as 0.3.",
)


def prior_option(default: str) -> Callable[[Callback], Callback]:
    return click.option(
        "--prior",
        metavar="NAME|FILE",
        help="How your boxes tend to be off: rough (far off), loose (too large), close (nearly right), "
        f"or a file from 'tightbox calibrate'. Default: {default}.",
    )


def read_prior(prior: str | None, refiner: Refiner) -> str | Prior | None:
    """Load --prior if it names a file. A plain word that is no file stays a name, so that a typo is told the names."""
    names = refiner.bundle.closeup.priors if refiner.bundle.closeup else {}
    if prior is None or prior in names or (prior.isalpha() and not Path(prior).exists()):
        return prior
    return Prior.load(prior)


def drawing_path(draw: str, image: Path, overwrite: bool) -> Path:
    """Check --draw for one image, before the work begins."""
    path = file_path(draw, "--draw")
    drawing_format(path)  # Refuses an extension that we cannot write.
    check_apart(path, [image], "--draw")
    check_named_file(path, "--draw", overwrite or has_mark(path))
    return path
