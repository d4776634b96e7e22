"""`tightbox detect`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click

from ..datasets.coco.results import id_key
from ..detector import Detector
from ..drawing import draw_labelled
from .batch import Batch, batch_options, top_k_option
from .options import MODEL, OUTPUT, BackendSettings, backend_options


@click.command()
@batch_options
@click.option(
    "--model",
    type=MODEL,
    metavar="NAME|DIR",
    help="A detector's model folder (a bundle) from 'tightbox export'. Default: ts2c-voc07, which ships with tightbox.",
)
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    default=0.3,
    show_default=True,
    help="Leave out detections that score less than this.",
)
@top_k_option
@click.option("--refine", is_flag=True, help="Tighten the detections, as 'tightbox refine' would.")
@click.option("--out", type=OUTPUT, metavar="FILE.json", help="Save COCO results instead of printing.")
@backend_options
def detect(
    source: Path,
    images: Path | None,
    out: str | None,
    draw: str | None,
    overwrite: bool,
    threads: int | None,
    model: Path | None,
    backend_settings: BackendSettings,
    **options: Any,
) -> None:
    """Find and name objects, best first.

    Give one image, a folder of images, or an annotation file, whose boxes are ignored. The default detector knows
    Pascal VOC's 20 classes. On first use, it downloads its backbone (88 MB) from Hugging Face.

    For one image it prints JSON with "boxes" (x1, y1, x2, y2 in pixels), "scores" and "labels". For many, it prints
    COCO results.

    \b
    Examples:
      tightbox detect image.jpg --draw out.png
      tightbox detect images/ --model my-detector --out detections.json
    """
    batch = Batch(source, images, out, draw, overwrite, (".json",))
    detector = Detector(model, threads=batch.threads(threads), **backend_settings)
    results = batch.run(partial(detector.detect, **options), draw_labelled, detector.workers)
    batch.write_json(results, _class_ids(detector.labels, batch.classes))


def _class_ids(labels: Iterable[str], declared: Mapping[str, Any]) -> dict[str, Any]:
    """A class has the id that the annotations declare for it, or else one that they do not use."""
    taken = set(map(id_key, declared.values()))
    unused = (number for number in count(1) if id_key(number) not in taken)
    return {label: declared[label] if label in declared else next(unused) for label in labels}
