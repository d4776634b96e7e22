"""`tightbox refine-dataset`."""

from __future__ import annotations

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..cleaning import job
from ..datasets.image_paths import IMAGE_SUFFIXES
from ..datasets.paths import files_below
from ..refiner import Refiner
from .options import (
    PATH,
    BackendSettings,
    backend_arguments,
    exif_option,
    images_option,
    margin_option,
    max_move_option,
    model_options,
    prior_option,
    read_prior,
)


@click.command("refine-dataset")
@click.argument("annotations", type=PATH)
@images_option
@click.option(
    "--out",
    type=click.Path(),
    help="Where to write the new annotations: a file if they are one file, such as a COCO .json, or else a folder.",
)
@click.option("--class", "classes", metavar="NAME", multiple=True, help="Move only this class. Repeat for more.")
@click.option(
    "--exclude-class", "exclude_classes", metavar="NAME", multiple=True, help="Never move this class. Repeat for more."
)
@margin_option
@max_move_option
@click.option(
    "--min-quality",
    type=float,
    metavar="0..1",
    help="Keep a box as it is if the tight box's quality, its expected IoU with the object, would be below this.",
)
@prior_option(default="measure it on this dataset, and hold doubtful moves for your review")
@exif_option
@click.option(
    "--report",
    metavar="FILE.html",
    help="Where to write the report. A CSV of all boxes goes beside it. Default: NAME.report.html, beside --out.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would change. Nothing is written, except for a --report.")
@click.option(
    "--overwrite", is_flag=True, help="Replace the files that --out and --report name, and what an earlier run wrote."
)
@click.option("--workers", type=int, help="How many images to work on at once. Default: enough to fill the CPUs.")
@click.option(
    "--ray", is_flag=True, help="Spread the work with Ray Data: on the cluster in $RAY_ADDRESS, or else on a local one."
)
@model_options
def refine_dataset(prior: str | None, model: Path | None, backend_settings: BackendSettings, **options: Any) -> None:
    """Write a copy of a dataset's annotations with tight boxes.

    ANNOTATIONS is a COCO .json, a VOC folder or split .txt, a YOLO data.yaml or labels folder, or an export of CVAT,
    LabelMe or Label Studio. It is never written to. The copy has the same format, and comes with an HTML report of the
    boxes that you should check. The counts and paths are printed as JSON.

    If the model cannot judge your boxes, it moves none of them, and prints the commands that adapt it to your images.

    After an interruption, run the same command again to resume.

    \b
    Examples:
      tightbox refine-dataset annotations.json --images images/ --out tight.json
      tightbox refine-dataset my-set/data.yaml --class car --dry-run
    """
    refiner = Refiner(model, threads=1, **backend_settings)
    summary = job.refine_dataset(prior=read_prior(prior, refiner), refiner=refiner, progress=True, **options)
    if summary.commands:  # The last is this command again. Only here is it known which backend was asked for.
        *first, again = summary.commands
        summary = replace(
            summary, commands=[*first, f"{again} {shlex.join(backend_arguments(backend_settings))}".rstrip()]
        )
    click.echo(summary, err=True)
    if summary.out is not None and summary.out.is_dir() and not files_below(summary.out, IMAGE_SUFFIXES):
        click.echo("The output holds no images, as they lie outside the folder that you gave.", err=True)
    if summary.out is not None:
        click.echo(f"To check the boxes in a browser: tightbox review {shlex.quote(str(summary.out))}", err=True)
    click.echo(json.dumps(summary.to_dict()))
