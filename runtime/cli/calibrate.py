"""`tightbox calibrate`."""

from __future__ import annotations

from pathlib import Path

import click

from ..cleaning.planning import plan_dataset
from ..datasets.alignment import Orientation
from ..datasets.formats import open_dataset
from ..errors import InputError
from ..refiner import Refiner
from ..system.replacing import check_apart, check_named_file, file_path
from .options import OUTPUT, PATH, BackendSettings, exif_option, images_option, model_options


@click.command()
@click.argument("annotations", type=PATH)
@images_option
@exif_option
@click.option("--out", type=OUTPUT, metavar="PRIOR.json", help="Save the result, to pass as --prior to other commands.")
@click.option("--overwrite", is_flag=True, help="Replace an existing file that --out names.")
@model_options
def calibrate(
    annotations: Path,
    images: Path | None,
    exif: Orientation | None,
    out: str | None,
    overwrite: bool,
    model: Path | None,
    backend_settings: BackendSettings,
) -> None:
    """Measure how the boxes of a dataset tend to be off.

    ANNOTATIONS is a COCO .json, a VOC folder or split .txt, or a YOLO data.yaml or labels folder. No true boxes are
    needed, and the dataset is not changed. The result is called a prior. Give it to 'tightbox refine --prior' to get
    better results on other boxes from the same source.

    \b
    Example:
      tightbox calibrate annotations.json --images images/ --out prior.json
    """
    dataset = open_dataset(annotations, images)
    file = None if out is None else file_path(out, "--out")
    if file is not None:
        check_apart(file, [*dataset.files, *(sample.path for sample in dataset.samples)], "--out")
        check_named_file(file, "--out", overwrite)
    plan = plan_dataset(dataset, Refiner(model, **backend_settings), exif, progress=True)
    if plan.prior is None or not plan.prior.boxes:
        raise InputError(
            f"no box of {str(annotations)!r} could be examined; check that its images can be read, "
            "and that it has boxes of more than a few pixels"
        )
    if file is not None:
        check_named_file(file, "--out", overwrite)  # Again, since a file may have appeared during the run.
        plan.prior.save(file)
    click.echo(plan.prior)
    if notes := plan.notes():
        click.echo("\n".join(["'tightbox refine-dataset' would conclude:", *notes]), err=True)
