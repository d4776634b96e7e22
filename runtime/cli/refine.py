"""`tightbox refine`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import click

from ..drawing import draw_boxes, save_drawing
from ..errors import InputError
from ..inputs.box_formats import FORMATS, UNITS, BoxForm
from ..inputs.images import read_image
from ..refiner import Refiner
from .options import (
    OUTPUT,
    PATH,
    BackendSettings,
    drawing_path,
    margin_option,
    max_move_option,
    model_options,
    prior_option,
    read_prior,
)


@click.command()
@click.argument("image_file", metavar="IMAGE", type=PATH)
@click.option(
    "--box",
    "box_texts",
    metavar="X1,Y1,X2,Y2",
    multiple=True,
    required=True,
    help="A rough box around one object. Repeat the option for more boxes.",
)
@click.option(
    "--box-format",
    type=click.Choice(FORMATS),
    default="xyxy",
    show_default=True,
    help="What a box's four numbers are: two corners (xyxy, yxyx), the top left corner and the size (xywh), "
    "or the centre and the size (cxcywh).",
)
@click.option(
    "--units",
    type=click.Choice(UNITS),
    default="pixels",
    show_default=True,
    help="normalized is fractions of the image's width and height, and 0-1000 is thousandths of them.",
)
@click.option(
    "--iterations",
    type=int,
    help="Move every box exactly this many times. Default: move a box only where the model expects a better fit.",
)
@margin_option
@max_move_option
@prior_option(default="a mix of all three")
@click.option(
    "--independent", is_flag=True, help="Refine each box without regard to the others. Two may then end on one object."
)
@click.option(
    "--draw",
    type=OUTPUT,
    metavar="FILE.png",
    help="Save the image with the given boxes drawn in orange and the tight ones in green.",
)
@click.option("--overwrite", is_flag=True, help="Let --draw replace a file that is not an earlier drawing.")
@model_options
@click.option("--threads", type=int, help="CPU threads. Default: one for each CPU that this process may use.")
def refine(
    image_file: Path,
    box_texts: tuple[str, ...],
    box_format: str,
    units: str,
    prior: str | None,
    draw: str | None,
    overwrite: bool,
    model: Path | None,
    backend_settings: BackendSettings,
    threads: int | None,
    **options: Any,
) -> None:
    """Tighten rough boxes on one image, and print them as JSON.

    The JSON has four lists with an entry for each box: "boxes", in the format and units that you gave; "changed";
    "quality", the expected IoU of the returned box with its object; and "input_quality", the same for the given box.

    \b
    Examples:
      tightbox refine image.jpg --box 60,60,330,460 --draw out.png
      tightbox refine image.jpg --box 60,60,270,400 --box-format xywh
    """
    form = BoxForm(box_format, units)
    boxes = form.read([_parse_box(text) for text in box_texts])
    drawing = None if draw is None else drawing_path(draw, image_file, overwrite)
    image = read_image(image_file)
    refiner = Refiner(model, threads=threads, **backend_settings)
    result = refiner.refine(image, boxes, box_format, units, prior=read_prior(prior, refiner), **options)
    if drawing is not None:
        given, tight = form.to_pixels(boxes, image.size), form.to_pixels(result.boxes, image.size)
        save_drawing(draw_boxes(image, given, tight), drawing, overwrite)
    click.echo(json.dumps(result.to_dict()))


def _parse_box(text: str) -> list[float]:
    """Four numbers with commas or spaces between them, and perhaps brackets around them."""
    try:
        values = [float(part) for part in re.split(r"\s*,\s*|\s+", text.strip("[]() \t\r\n"))]
    except ValueError:
        values = []
    if len(values) != 4:
        raise InputError(f"--box {text!r} is not four numbers; write it like --box 10,20,110.5,220")
    return values
