"""`tightbox refine` and `tightbox calibrate`, and the options and files that other commands share with them."""

from __future__ import annotations

import io
import json
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image
from tqdm import tqdm

from .box_formats import FORMATS, UNITS, BoxForm
from .datasets import read_dataset
from .drawing import draw_boxes
from .errors import InputError, one_line
from .geometry import clip, sides
from .gpu.engines import PRECISIONS
from .images import read_image
from .priors import Prior
from .refiner import Refiner
from .writing import write_atomically

PATH = click.Path(path_type=Path)
_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    model = click.option("--model", type=PATH, help="A bundle folder. Default: the shipped model.")
    return model(backend_options(command))


def backend_options(command: Callable[..., None]) -> Callable[..., None]:
    backend = click.option("--backend", default="auto", show_default=True)
    precision = click.option("--precision", type=click.Choice(PRECISIONS), help="Default: fp16 on TensorRT, else fp32.")
    return backend(precision(command))


@click.command()
@click.argument("image", type=PATH)
@click.option("--box", "texts", metavar="X1,Y1,X2,Y2", multiple=True, required=True, help="Repeat for more boxes.")
@click.option("--box-format", type=click.Choice(FORMATS), default="xyxy", show_default=True)
@click.option("--units", type=click.Choice(UNITS), default="pixels", show_default=True)
@click.option("--iterations", type=int, help="Force this many passes. By default a box moves only to gain.")
@click.option("--margin", type=float, default=0.0, help="Pixels of padding around each tight box.")
@click.option("--prior", metavar="NAME|FILE", help="rough, loose, close, or a file from 'tightbox calibrate'.")
@click.option("--draw", type=PATH, metavar="OUT.png", help="Save a picture: given boxes orange, tight ones green.")
@model_options
@click.option("--threads", type=int, help="Default: the CPUs that this process may use.")
def refine(
    image: Path,
    texts: tuple[str, ...],
    box_format: str,
    units: str,
    iterations: int | None,
    margin: float,
    prior: str | None,
    draw: Path | None,
    model: Path | None,
    backend: str,
    precision: str | None,
    threads: int | None,
) -> None:
    """Tighten boxes on one image, and print them as JSON."""
    form = BoxForm(box_format, units)
    boxes = form.read([_parse_box(text) for text in texts])
    if draw is not None:
        check_picture_path(draw, image)
    picture = read_image(image)
    refiner = Refiner(model, backend, threads, precision=precision)
    habits = named_or_loaded(prior, refiner)
    result = refiner.refine(picture, boxes, box_format, units, iterations=iterations, margin=margin, prior=habits)
    given = form.to_pixels(boxes, picture.size)
    for row in (sides(clip(given, picture.size)).min(axis=1) <= 1).nonzero()[0]:
        note = f"Note: box {row} covers a pixel or less of this {picture.width} x {picture.height} image."
        click.echo(f"{note} Check --units and --box-format.", err=True)
    if draw is not None:
        save_picture(draw_boxes(picture, given, form.to_pixels(result.boxes, picture.size)), draw)
    qualities = {
        name: [None if np.isnan(value) else round(float(value), 4) for value in getattr(result, name)]
        for name in ("quality", "input_quality")
    }
    click.echo(json.dumps({"boxes": as_typed(result.boxes), "changed": result.changed.tolist(), **qualities}))


@click.command()
@click.argument("annotations", type=PATH)
@click.option("--images", type=PATH, help="The image folder, if it is not in a usual place.")
@click.option("--out", type=PATH, metavar="PRIOR.json", help="Save the prior, for 'tightbox refine --prior'.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is already there.")
@click.option("--model", type=PATH, help="A bundle folder. Default: the shipped model.")
@click.option("--backend", default="auto", show_default=True)
def calibrate(
    annotations: Path, images: Path | None, out: Path | None, overwrite: bool, model: Path | None, backend: str
) -> None:
    """Say how the boxes of a COCO, VOC or YOLO set tend to be off. It needs no true boxes."""
    samples = read_dataset(annotations, images)
    if out is not None and out.exists() and (not overwrite or out.samefile(annotations)):
        raise InputError(f"--out {str(out)!r} exists; choose another name, or --overwrite if it is an earlier prior")
    random.Random(0).shuffle(samples)  # Only the first boxes of a large set are read.
    pairs = ((each.read_image(), each.boxes[~each.difficult]) for each in tqdm(samples, leave=False, disable=None))
    prior = Refiner(model, backend).calibrate(pairs)
    if out is not None:
        prior.save(out)
    click.echo(prior)


def as_typed(values: np.ndarray) -> Any:
    """Lists of each float32's shortest digits, so that a box that did not move prints as it was typed."""
    return values.astype(str).astype(float).tolist()


def named_or_loaded(prior: str | None, refiner: Refiner) -> str | Prior | None:
    names = refiner.bundle.closeup.priors if refiner.bundle.closeup else {}
    if prior is None or prior in names or (prior.isalpha() and not Path(prior).exists()):
        return prior
    return Prior.load(prior)


def _parse_box(text: str) -> list[float]:
    try:
        values = [float(part) for part in re.split(r"\s*,\s*|\s+", text.strip("[]() \t\r\n"))]
    except ValueError:
        values = []
    if len(values) != 4:
        raise InputError(f"--box {text!r} is not four numbers; write it like --box 10,20,110.5,220")
    return values


def check_picture_path(path: Path, image: Path) -> None:
    if path.suffix.lower() not in _PICTURE_FORMATS:
        raise InputError(f"--draw {str(path)!r} must end in one of {', '.join(_PICTURE_FORMATS)}")
    if path.exists() and image.exists() and path.samefile(image):
        raise InputError(f"--draw {str(path)!r} is the input image; choose another name, so that it is not lost")


def save_picture(picture: Image.Image, path: Path) -> None:
    encoded = io.BytesIO()
    try:
        picture.save(encoded, _PICTURE_FORMATS[path.suffix.lower()], quality=92)
        write_atomically(path, encoded.getvalue())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {str(path)!r}: {one_line(error)}; choose another --draw") from error
