"""`refine_dataset` on a set with true boxes: what it gains, spoils and finds, and its speed beside a plain loop."""

from __future__ import annotations

import csv
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from reporting import print_table, save_json

from runtime import Refiner, Summary, refine_dataset
from runtime.cli import run
from runtime.commands import PATH
from runtime.datasets import Sample, read_dataset
from runtime.geometry import Boxes, clip, iou, sides
from training.jitter import jitter


def write_coco(samples: Sequence[Sample], path: Path) -> Path:
    """An annotation's id is its place in the set."""
    names = sorted({label for sample in samples for label in sample.labels})
    rows = [
        {"image_id": number, "category_id": names.index(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, sample in enumerate(samples)
        for (x1, y1, x2, y2), label in zip(sample.boxes.tolist(), sample.labels, strict=True)
    ]
    document = {
        "images": [{"id": number, "file_name": str(each.path.absolute())} for number, each in enumerate(samples)],
        "annotations": [{"id": number, **row} for number, row in enumerate(rows)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
    }
    path.write_text(json.dumps(document))
    return path


def all_boxes(samples: Sequence[Sample]) -> Boxes:
    return np.vstack([sample.boxes for sample in samples])


def spoil(samples: Sequence[Sample], kind: str, share: float) -> list[Sample]:
    rng, spoilt = np.random.default_rng(0), []
    for sample in samples:
        bad = jitter(sample.boxes, kind, sample.size or sample.read_image().size, rng)
        spoilt.append(replace(sample, boxes=np.where(rng.random((len(bad), 1)) < share, bad, sample.boxes)))
    return spoilt


def worst_tenth(summary: Summary) -> list[int]:
    assert summary.table is not None
    with summary.table.open(encoding="utf-8-sig", newline="") as file:
        return [int(row["id"]) for row in csv.DictReader(file)][: summary.boxes // 10]


def rates(annotations: Path, samples: Sequence[Sample], summary: Summary, model: Path | None) -> dict[str, float]:
    """Images a second, from their files and with the prior already learnt."""
    refiner, single, prior = Refiner(model), Refiner(model, threads=1), summary.prior
    pairs, out = [(sample.path, sample.boxes) for sample in samples], annotations.with_name("timed.json")
    jobs = {
        "a plain loop over refine": lambda: [refiner.refine(*pair, prior=prior) for pair in pairs],
        "refine_many": lambda: list(single.refine_many(pairs, prior=prior)),
        "refine_dataset": lambda: refine_dataset(annotations, None, out, prior=prior, refiner=single),
    }
    found = {}
    for name, job in jobs.items():
        start = time.perf_counter()
        job()
        found[name] = len(samples) / (time.perf_counter() - start)
    return found


@click.command(help=__doc__)
@click.argument("annotations", type=PATH)
@click.option("--images", type=PATH, help="The image folder, if it is not in a usual place.")
@click.option("--model", type=PATH, help="A bundle. Default: the shipped one.")
@click.option("--limit", type=click.IntRange(1), help="Use this many images at most.")
@click.option("--out", type=PATH, default="out", help="Folder for cleaning.json.")
def main(annotations: Path, images: Path | None, model: Path | None, limit: int | None, out: Path) -> None:
    samples = []
    for each in read_dataset(annotations, images)[:limit]:
        boxes = clip(each.boxes, each.size or each.read_image().size)
        samples.append(
            replace(each, boxes=boxes).select(np.flatnonzero(~each.difficult & (sides(boxes).min(axis=1) > 0)))
        )
    truth, results = all_boxes(samples), {}
    sets = {
        "as it is": samples,
        "one in twenty rough": spoil(samples, "rough", 0.05),
        "sloppy": spoil(samples, "sloppy", 1),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, given) in enumerate(sets.items()):
            path, refiner = write_coco(given, Path(scratch, f"{number}.json")), Refiner(model, threads=1)
            summary = refine_dataset(path, None, path.with_suffix(".out.json"), refiner=refiner, progress=True)
            bad = np.flatnonzero((all_boxes(given) != truth).any(axis=1))
            figures: dict[str, Any] = {
                "IoU going in": float(iou(all_boxes(given), truth).mean()),
                "IoU coming out": float(iou(all_boxes(read_dataset(path.with_suffix(".out.json"))), truth).mean()),
                "moved": summary.moved / summary.boxes,
                "bad boxes in the worst tenth": float(np.isin(bad, worst_tenth(summary)).mean())
                if number == 1
                else None,
            }
            results[name] = figures
        speeds = rates(path, given, summary, model)

    rows = ([name, *("" if v is None else f"{v:.3f}" for v in each.values())] for name, each in results.items())
    print_table(f"{len(truth)} boxes in {len(samples)} images", ["set", *figures], rows)
    rows = ([name, f"{rate:.1f}", f"{rate / next(iter(speeds.values())):.2f}"] for name, rate in speeds.items())
    print_table("The sloppy set, calibration apart", ["way", "images a second", "ratio"], rows)
    save_json(out / "cleaning.json", {"boxes": len(truth), "sets": results, "images_a_second": speeds})


if __name__ == "__main__":
    sys.exit(run(main))
