"""Mean IoU with the true box before and after refining, on a COCO .json, a VOC folder or a VOC split .txt."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from reporting import print_table, save_json
from tqdm import tqdm

from runtime import InputError, Refiner
from runtime.cli import run
from runtime.datasets import Sample, read_dataset
from runtime.geometry import Boxes, area, clip, iou, sides
from training.jitter import KINDS, jitter

OBJECTS_A_PHOTO = 8  # So that a few crowded photos do not decide the mean.
MIN_SIDE = 12
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's bounds, by box area.
BLIND_SCALES = np.linspace(0.6, 1.6, 51)


def score(refiner: Refiner, samples: Sequence[Sample], passes: int, seed: int) -> dict[str, dict[str, Boxes]]:
    """For each kind of input box, a column for each method with an IoU for each object, and one of areas."""
    parts: dict[str, dict[str, list[Boxes]]] = {kind: defaultdict(list) for kind in KINDS}
    rng = np.random.default_rng(seed)
    for sample in tqdm(samples, disable=None):
        image = sample.read_image()
        truth = clip(sample.boxes, image.size)
        truth = truth[~sample.difficult & (sides(truth).min(axis=1) >= MIN_SIDE)][:OBJECTS_A_PHOTO]
        if not len(truth):
            continue
        scene = refiner.encode(image)
        for kind in KINDS:
            given = jitter(truth, kind, image.size, rng)
            growth = np.hstack([-sides(given), sides(given)]) / 2
            answers = {
                "input": given,
                "blind": clip(given + (BLIND_SCALES[:, None, None] - 1) * growth, image.size),
                "default": refiner.refine(scene, given).boxes,
                **{pass_name(n): refiner.refine(scene, given, iterations=n).boxes for n in range(1, passes + 1)},
            }
            for method, boxes in answers.items():
                parts[kind][method].append(iou(boxes, truth))
            parts[kind]["area"].append(area(truth))
    if not parts[KINDS[0]]:
        raise InputError(f"no object with sides of {MIN_SIDE} px or more is left; check --skip and the class filter")
    columns = {kind: {name: np.hstack(each) for name, each in part.items()} for kind, part in parts.items()}
    for column in columns.values():
        column["blind"] = column["blind"][column["blind"].mean(axis=1).argmax()]
    return columns


def pass_name(count: int) -> str:
    return f"{count} pass" if count == 1 else f"{count} passes"


def summarise(columns: dict[str, Boxes], rows: Any = slice(None)) -> dict[str, float]:
    chosen = {name: column[rows] for name, column in columns.items() if name != "area"}
    spoilt = chosen["default"] < chosen["input"] - 0.1
    return {
        "boxes": len(spoilt),
        **{name: float(each.mean()) for name, each in chosen.items()},
        "spoilt": spoilt.mean(),
    }


def show(title: str, rows: dict[str, dict[str, float]]) -> None:
    names = list(next(iter(rows.values())))
    formats = {"boxes": "d", "spoilt": ".0%"}
    cells = ([label, *(format(row[name], formats.get(name, ".3f")) for name in names)] for label, row in rows.items())
    print_table(title, ["kind", *names], cells)


@click.command(help=__doc__)
@click.argument("annotations", type=click.Path(path_type=Path))
@click.option("--images", type=click.Path(path_type=Path), help="The image folder, if it is not in a usual place.")
@click.option("--model", type=click.Path(path_type=Path), help="A bundle. Default: the shipped one.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Leave out the first images, kept for tuning.")
@click.option("--limit", type=click.IntRange(1), help="Score this many images at most.")
@click.option("--class", "classes", multiple=True, help="Score only this class. Repeat for more.")
@click.option("--exclude-class", "exclude_classes", multiple=True)
@click.option("--passes", type=click.IntRange(1), default=3, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="out", help="Folder for accuracy.json.")
def main(
    annotations: Path,
    images: Path | None,
    model: Path | None,
    skip: int,
    limit: int | None,
    classes: tuple[str, ...],
    exclude_classes: tuple[str, ...],
    passes: int,
    seed: int,
    out: Path,
) -> None:
    samples = read_dataset(annotations, images, classes, exclude_classes)[skip:][:limit]
    columns = score(Refiner(model), samples, passes, seed)
    overall = {kind: summarise(column) for kind, column in columns.items()}
    by_size = {
        f"{kind}, {name}": summarise(column, rows)
        for kind, column in columns.items()
        for name, (low, high) in SIZES.items()
        if (rows := (column["area"] >= low) & (column["area"] < high)).any()
    }
    show(f"Mean IoU on {len(samples)} images", overall)
    show("By object size", by_size)
    print("\nblind: the best fixed shrink or growth. spoilt: boxes that the default makes worse by over 0.1.")
    save_json(out / "accuracy.json", {"images": len(samples), "seed": seed, "overall": overall, "by_size": by_size})


if __name__ == "__main__":
    sys.exit(run(main))
