"""Measure what matters outside everyday photos, beyond IoU: the gain from neighbours, and the recall of proposals.

ANNOTATIONS are one or more datasets whose boxes are correct. The gain is that of a default call on sloppy boxes over
independent=True, on the objects that overlap another of their class. Every object of an image is given a box.

\b
Example:
  python benchmarks/domains.py shelves/annotations.json cells/annotations.json
"""

from __future__ import annotations

import sys
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import numpy as np
from harness import script
from harness.cases import MIN_SIDE, dataset_names
from harness.recall import recall_and_corloc
from harness.reporting import format_cell, print_table, save_json

from runtime import InputError, Refiner
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import Sample, read_dataset
from runtime.geometry import Boxes, Floats, box_sizes, clip, iou, pairwise_iou
from training.data.jitter import jitter
from training.data.parallel import map_with_progress

OVERLAP = (0.05, 0.5)
PROPOSALS = 100


def measure(refiner: Refiner, seed: int, sample: Sample) -> tuple[Floats, Boxes]:
    """(overlapping objects, 2) IoUs with neighbours and without, and the image's proposals."""
    scene = refiner.encode(sample.read_image())
    truth, labels = clip(sample.boxes, scene.size), np.array(sample.labels)
    overlaps = pairwise_iou(truth, truth) * (labels[:, None] == labels)
    scored = ((overlaps >= OVERLAP[0]) & (overlaps <= OVERLAP[1])).any(axis=1)
    scored &= ~sample.difficult & (box_sizes(truth).min(axis=1) >= MIN_SIDE)
    ious = np.zeros((0, 2))
    if scored.any():
        rng = np.random.default_rng([seed, zlib.crc32(ascii(sample.path.name).encode())])
        given = jitter(truth, "sloppy", scene.size, rng)
        together = refiner.refine(scene, given).boxes[scored]
        alone = refiner.refine(scene, given[scored], independent=True).boxes
        ious = np.column_stack([iou(together, truth[scored]), iou(alone, truth[scored])])
    return ious, refiner.propose(scene, PROPOSALS).boxes


def summary(ious: Floats, recall: float) -> dict[str, Any]:
    together, alone = ious.mean(axis=0).tolist() if len(ious) else (None, None)
    return {"overlapping": len(ious), "with_neighbours": together, "independent": alone, "recall": recall}


@script.command(__doc__)
@click.argument("annotations", nargs=-1, required=True, type=PATH)
@script.images_option
@script.model_option
@script.limit_option("each dataset")
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the input boxes' random errors.")
@script.out_option("domains.json")
def main(
    annotations: Sequence[Path], images: Path | None, model: Path | None, limit: int | None, seed: int, out: Path
) -> None:
    refiner, results, all_ious = Refiner(model, threads=1), {}, []
    for name, path in zip(dataset_names(annotations), annotations, strict=True):
        samples = [each for each in read_dataset(path, images) if not each.difficult.all()][:limit]
        if not samples:
            raise InputError(f"{name} has no object; check the annotations")
        by_image = map_with_progress(partial(measure, refiner, seed), samples, name, refiner.workers)
        ious, proposals = zip(*by_image, strict=True)
        all_ious.append(np.vstack(ious))
        results[name] = summary(all_ious[-1], recall_and_corloc(samples, proposals)["recall"][str(PROPOSALS)]["0.5"])
    overall = summary(np.vstack(all_ious), fmean(each["recall"] for each in results.values()))

    rows = (
        [name, each["overlapping"], *(format_cell(value, ".3f") for value in list(each.values())[1:])]
        for name, each in [*results.items(), ("all", overall)]
    )
    header = ["dataset", "overlapping objects", "with neighbours", "independent", f"recall of {PROPOSALS} proposals"]
    print_table("Mean IoU from sloppy boxes, and recall at IoU 0.5", header, rows)
    print("\nall: the IoUs are means over all boxes, and the recall is the mean of the datasets' own.")
    save_json(out / "domains.json", {"seed": seed, "overall": overall, "by_set": results})


if __name__ == "__main__":
    sys.exit(run(main))
