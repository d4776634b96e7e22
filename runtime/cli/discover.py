"""`tightbox discover`."""

from __future__ import annotations

from typing import Any

import click

from .batch import batch_options
from .propose import proposal_options, run_proposals


@click.command()
@batch_options
@proposal_options
def discover(**options: Any) -> None:
    """Find the one main object of each image.

    Give one image, a folder of images, or an annotation file, whose boxes are ignored. Every image
    gets a box, so an image with no object shows only by its low score.

    For one image it prints JSON with "boxes" (x1, y1, x2, y2 in pixels) and "scores". For many, it prints COCO results.

    \b
    Examples:
      tightbox discover image.jpg --draw out.png
      tightbox discover images/ --out found.json --draw drawings/
    """
    run_proposals(lambda refiner, image, method: refiner.discover(image, method), **options)
