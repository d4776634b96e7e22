"""`tightbox export`. PyTorch is imported only once it runs, so that --help is quick and works without it."""

from __future__ import annotations

from pathlib import Path

import click

from runtime.extras import require_extra


@click.command()
@click.argument("source", metavar="RECIPE_OR_CHECKPOINT")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The bundle's folder.")
@click.option("--overwrite", is_flag=True, help="Replace a bundle that is already there.")
def export(source: str, out: Path, overwrite: bool) -> None:
    """Write trained weights as a bundle for the runtime.

    Give a run's folder, a .safetensors checkpoint, or ubbr-fast or ubbr-coco60 for shipped weights. Nothing is
    written unless ONNX Runtime's boxes match PyTorch's.
    """
    with require_extra("train"):
        from training.checkpoint import load_checkpoint

        from .bundling import export_bundle

    checkpoint = load_checkpoint(source)
    click.echo("Exporting, then checking against PyTorch...", err=True)
    difference = export_bundle(checkpoint, out, overwrite)
    click.echo(f"Largest difference from PyTorch: {difference:.5f} px.", err=True)
    click.echo(out)
