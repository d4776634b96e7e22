"""`tightbox build`."""

from __future__ import annotations

from pathlib import Path

import click

from ..backends.tensorrt import TensorRtBackend, TensorRtGridSampleBackend
from ..bundles.graphs import PRECISIONS
from ..gpu.engines import build_engines
from .options import MODEL, OUTPUT


@click.command()
@click.argument("bundle", type=MODEL, required=False)
@click.option(
    "--backend",
    type=click.Choice([TensorRtBackend.name, TensorRtGridSampleBackend.name]),
    default=TensorRtBackend.name,
    show_default=True,
    help="The backend that will run the engines. The first has our RoI-Align plugin, and the second does without it.",
)
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="fp16",
    show_default=True,
    help="The engines' number format. Boxes are fp32 in either.",
)
@click.option(
    "--sm",
    type=click.IntRange(1),
    help="Build without a GPU, for this compute capability, such as 89 for 8.9. It requires TensorRT-RTX.",
)
@click.option(
    "--device",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The number of the GPU to build for, if there is no --sm.",
)
@click.option(
    "--out",
    type=OUTPUT,
    metavar="DIR",
    help="Write the engines here, for --engines DIR or Refiner(engines=DIR). "
    "Default: tightbox's cache, where Refiner finds them.",
)
def build(bundle: Path | None, backend: str, precision: str, sm: int | None, device: int, out: str | None) -> None:
    """Build a model's TensorRT engines, and print their paths.

    The TensorRT backend builds its engines on first use. Run this beforehand, such as while you build a container
    image, so that your app does not wait for that.

    BUNDLE is a shipped model's name, or a model folder from 'tightbox export'. The default is ubbr-fast.

    \b
    Examples:
      tightbox build
      tightbox build my-bundle --sm 89 --out engines/
    """
    for path in build_engines(
        bundle, precision, sm, out, device, progress=True, plugin=backend == TensorRtBackend.name
    ):
        click.echo(path)
