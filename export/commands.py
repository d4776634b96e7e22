"""`tightbox export`. PyTorch is imported only once it runs, so that --help is quick and works without it."""

from __future__ import annotations

from functools import partial

import click

from runtime.cli.options import OUTPUT
from runtime.errors import require_extra


@click.command()
@click.argument("source", metavar="RECIPE_OR_CHECKPOINT")
@click.option("--out", type=OUTPUT, required=True, help="The folder to write the bundle to.")
@click.option("--overwrite", is_flag=True, help="Replace a bundle that is already there.")
@click.option(
    "--before-retraining",
    is_flag=True,
    help="For a detector: export it as it was before the last stage, which retrains it on its own best boxes.",
)
@click.option(
    "--trunk",
    "backbone",
    metavar="DIR",
    help="For a detector: a folder with a copy of its frozen backbone, to use in place of a download.",
)
@click.option(
    "--without-backbone",
    is_flag=True,
    help="For a detector: leave out its frozen backbone's weights. The bundle is then small, and downloads them once.",
)
def export(
    source: str, out: str, overwrite: bool, before_retraining: bool, backbone: str | None, without_backbone: bool
) -> None:
    """Convert trained weights to a bundle.

    A bundle is a folder of ONNX graphs that runs without PyTorch. Give a run's folder, a .safetensors checkpoint, or
    the name of shipped weights: ubbr-fast, ubbr-coco60 or ts2c-voc07. Nothing is written unless ONNX Runtime's boxes
    match PyTorch's.

    \b
    Examples:
      tightbox export runs/mine --out my-bundle
      tightbox export runs/detector --out my-detector --without-backbone
    """
    with require_extra("train"):
        from training.engine.checkpoint_paths import find_checkpoint
        from training.engine.tensor_files import holds_detector
        from training.ts2c.checkpoint import load_detector
        from training.ubbr.checkpoint import load_checkpoint

        from .bundling import export_bundle, export_detector

    if holds_detector(find_checkpoint(source)):
        detector = load_detector(source, backbone)
        write = partial(export_detector, detector, retrained=not before_retraining, with_backbone=not without_backbone)
    elif before_retraining or backbone or without_backbone:
        raise click.UsageError("--without-backbone, --before-retraining and --trunk are for a detector; leave them out")
    else:
        write = partial(export_bundle, load_checkpoint(source))
    click.echo("Exporting, then checking against PyTorch...", err=True)
    difference = write(out, overwrite)
    click.echo(f"Largest difference from PyTorch: {difference:.5f} px.", err=True)
    click.echo(out)
