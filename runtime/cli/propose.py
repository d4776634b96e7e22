"""`tightbox propose`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from PIL import Image

from ..drawing import draw_ranked
from ..pipeline.propose import METHODS
from ..refiner import Refiner
from ..results import Proposals
from .batch import Batch, batch_options, top_k_option
from .options import OUTPUT, BackendSettings, model_options, stacked

_MAX_DRAWN = 10

proposal_options = stacked(
    click.option(
        "--method",
        type=click.Choice(list(METHODS)),
        help="How boxes are found and scored. objectness uses a learnt score from 0 to 1. thorough does too, "
        "and tightens more boxes. paper counts overlapping boxes, which is slower but works with any model. "
        "Default: objectness, if the model has that score.",
    ),
    click.option(
        "--out",
        type=OUTPUT,
        metavar="FILE",
        help="Save the boxes instead of printing them: as COCO results (.json), "
        "or as an archive (.npz) for 'tightbox train --proposals'.",
    ),
    model_options,
)


@click.command()
@batch_options
@top_k_option
@proposal_options
def propose(top_k: int, **options: Any) -> None:
    """Find likely objects of any kind, best first.

    Give one image, a folder of images, or an annotation file, whose boxes are ignored.

    For one image it prints JSON with "boxes" (x1, y1, x2, y2 in pixels) and "scores". For many, it prints COCO results.

    \b
    Examples:
      tightbox propose image.jpg --top-k 20 --draw out.png
      tightbox propose images/ --out proposals.json
    """
    run_proposals(lambda refiner, image, method: refiner.propose(image, top_k, method), **options)


def run_proposals(
    find: Callable[[Refiner, Image.Image, str], Proposals],
    source: Path,
    images: Path | None,
    method: str | None,
    out: str | None,
    draw: str | None,
    overwrite: bool,
    threads: int | None,
    model: Path | None,
    backend_settings: BackendSettings,
) -> None:
    """Call `find` with the refiner, each image and the method, and write its results. The rest are the options."""
    batch = Batch(source, images, out, draw, overwrite, (".json", ".npz"))
    refiner = Refiner(model, threads=batch.threads(threads), **backend_settings)
    chosen = refiner.find_method(method)
    results = batch.run(lambda image: find(refiner, image, chosen), _draw_best, refiner.workers)
    if batch.out is not None and batch.out.suffix.lower() == ".npz":
        recipe = refiner.bundle.provenance.get("recipe", {}).get("name")
        batch.write_npz(results, f"tightbox, {recipe}, method {chosen}")
    else:
        batch.write_json(results, class_ids={})


def _draw_best(image: Image.Image, found: Proposals) -> Image.Image:
    return draw_ranked(image, found.boxes[:_MAX_DRAWN], found.scores[:_MAX_DRAWN])
