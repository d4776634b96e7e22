"""Compare the file of 'tightbox pack' with refine: mean IoU, the gate's decisions, and CPU time on one thread.

ANNOTATIONS are one or more datasets whose boxes are correct. The input boxes are those of accuracy.py. A last row is
for small boxes on a 12-megapixel image, which is tiled from the datasets' images at reduced size.

\b
Example:
  python benchmarks/packed.py voc07/ImageSets/Main/val.txt --skip 300 --limit 100
"""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.cases import EXTRA_JITTER_KINDS, JITTER_KINDS, REAL_KINDS, Case, dataset_names, jittered, make_cases
from harness.reporting import print_table, save_json
from tqdm import tqdm

from runtime import Refiner
from runtime.backends import CPU_BACKEND
from runtime.bundles.graphs import PRECISIONS
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import read_dataset
from runtime.geometry import Boxes, Floats, box_sizes, iou, rescale
from runtime.packing.model import packed_model
from runtime.packing.vectors import PackedFile

MOSAIC_SIZE, MOSAIC_GRID, SMALL_SIDES, MOSAIC_BOXES = (4000, 3000), 10, (12, 96), 20
MOSAIC = "12 megapixels, small boxes"
COLUMNS = {
    "boxes": "d",
    "refine IoU": ".4f",
    "packed IoU": ".4f",
    "difference": "+.4f",
    "gate agrees": ".1%",
    "within 0.1 px": ".1%",
    "refine ms": ".1f",
    "packed ms": ".1f",
}


class Comparison:
    """Runs both on each call, and collects the results under one or more names."""

    def __init__(self, refiner: Refiner, precision: str) -> None:
        self._refiner = refiner
        self._packed = PackedFile(packed_model(refiner.bundle, refiner.find_prior(None), precision).SerializeToString())
        self._by_box: dict[str, list[Floats]] = defaultdict(list)
        self._by_call: dict[str, list[Floats]] = defaultdict(list)

    def add(self, names: Sequence[str], image: np.ndarray, given: Boxes, truth: Boxes) -> None:
        start, expected = time.process_time(), self._refiner.refine(image, given)
        middle, found = time.process_time(), self._packed.run(image, given)
        milliseconds = np.diff([start, middle, time.process_time()]) * 1000
        ious = iou(expected.boxes, truth), iou(found.refined, truth)
        is_close = np.abs(found.refined - expected.boxes).max(axis=1) <= 0.1
        columns = np.column_stack([*ious, ious[1] - ious[0], found.changed == expected.changed, is_close])
        for name in names:
            self._by_box[name].append(columns)
            self._by_call[name].append(milliseconds)

    def summary(self) -> dict[str, dict[str, Any]]:
        rows = {}
        for name, parts in sorted(self._by_box.items()):
            boxes, times = np.vstack(parts), np.median(self._by_call[name], axis=0)
            rows[name] = dict(zip(COLUMNS, [len(boxes), *boxes.mean(axis=0).tolist(), *times.tolist()], strict=True))
        return rows


def mosaic(cases: Sequence[Case]) -> tuple[np.ndarray, Boxes]:
    """A large image, and the true boxes of some of its small objects."""
    width, height = (side // MOSAIC_GRID for side in MOSAIC_SIZE)
    image, boxes = np.empty((*MOSAIC_SIZE[::-1], 3), np.uint8), []
    tiles = [(case.sample.read_image().resize((width, height)), case) for case in cases[: MOSAIC_GRID**2]]
    for (row, column), (tile, case) in zip(product(range(MOSAIC_GRID), repeat=2), cycle(tiles)):
        x, y = column * width, row * height
        image[y : y + height, x : x + width] = np.asarray(tile)
        boxes.append(rescale(np.unique(case.truth, axis=0), case.size, (width, height)) + np.array([x, y, x, y]))
    truth = np.vstack(boxes)
    small = truth[(box_sizes(truth).min(axis=1) >= SMALL_SIDES[0]) & (box_sizes(truth).max(axis=1) <= SMALL_SIDES[1])]
    return image, np.random.default_rng(0).permutation(small)[:MOSAIC_BOXES]


@script.command(__doc__)
@click.argument("annotations", nargs=-1, required=True, type=PATH)
@script.images_option
@script.model_option
@script.skip_option("each dataset")
@script.limit_option("each dataset")
@script.crowd_errors_option
@click.option("--real", is_flag=True, help="Add boxes from Selective Search and DETR, which are slow unless cached.")
@click.option("--precision", type=click.Choice(PRECISIONS), default="fp32", help="That of the packed file.")
@script.out_option("packed.json")
def main(
    annotations: Sequence[Path],
    images: Path | None,
    model: Path | None,
    skip: int,
    limit: int | None,
    crowd_errors: Floats | None,
    real: bool,
    precision: str,
    out: Path,
) -> None:
    comparison, all_cases = Comparison(Refiner(model, CPU_BACKEND.name, threads=1), precision), []
    kinds = [kind for kind in JITTER_KINDS + EXTRA_JITTER_KINDS if kind != "crowd" or crowd_errors is not None]
    for name, path in zip(dataset_names(annotations), annotations, strict=True):
        cases = make_cases(read_dataset(path, images)[skip:][:limit], [*kinds, *REAL_KINDS * real], 0, crowd_errors)
        for case in tqdm(cases, name, leave=False, disable=None):
            image = np.asarray(case.sample.read_image())
            for kind in dict.fromkeys(case.kinds):
                rows = case.kinds == kind
                comparison.add([f"kind: {kind}", f"set: {name}"], image, case.given[rows], case.truth[rows])
        all_cases += cases

    image, truth = mosaic(all_cases)
    for kind in kinds if len(truth) else ():
        given = jittered(truth, kind, MOSAIC_SIZE, np.random.default_rng(0), crowd_errors)
        comparison.add([MOSAIC], image, given.astype(np.float32), truth)

    results = comparison.summary()
    table = ([name, *(format(row[key], spec) for key, spec in COLUMNS.items())] for name, row in results.items())
    print_table(f"The packed file in {precision} against refine. Times are the median call's", ["", *COLUMNS], table)
    if not len(truth):
        print(f"\nThere is no row for {MOSAIC}, as these images have no object that is small enough.")
    save_json(out / "packed.json", {"precision": precision, "rows": results})


if __name__ == "__main__":
    sys.exit(run(main))
