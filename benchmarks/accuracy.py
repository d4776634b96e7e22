"""Measure how close refined boxes come to the true ones, by mean IoU, for tightbox, SAM and GrabCut.

ANNOTATIONS are one or more COCO, VOC or YOLO datasets whose boxes are correct. The input boxes are made from those by
adding several kinds of error, or come from Selective Search and DETR. Each dataset gets its own rows. SAM and DETR are
downloaded on first use.

\b
Example:
  python benchmarks/accuracy.py coco/val.json --limit 60 --quick
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from harness import script
from harness.accuracy_tables import (
    MIXED,
    Predictions,
    Results,
    Table,
    mean_of_datasets,
    print_summaries,
)
from harness.cases import EXTRA_JITTER_KINDS, JITTER_KINDS, REAL_KINDS, Case, dataset_names, make_cases
from harness.contact_sheet import draw_worst
from harness.peers import PEERS, peer_boxes
from harness.reporting import format_cell, print_table, save_json
from tqdm import tqdm

from runtime import InputError, Prior, Refiner
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import read_dataset
from runtime.geometry import Floats
from runtime.pipeline.gate import SPOILT_IOU_LOSS

LEGEND = """
blind: every box scaled by the one factor that does best, with no look at the image.
calibrated: with the prior that calibrate learns from these input boxes.
independent: with independent=True, so that each box ignores its neighbours.
mixed: a set of boxes with four exact ones to each rough one."""


def source_rows(case: Case, source: str) -> np.ndarray:
    """A source is a set of input boxes that one prior is learnt from: those of one kind, or the mixed ones."""
    return case.mixed if source == MIXED else case.kinds == source


def calibrate_sources(refiner: Refiner, cases: Sequence[Case], kinds: Sequence[str]) -> dict[str, Prior]:
    """Learn each prior from the boxes that are then scored, as a user would. Calibration never sees the true boxes."""
    if not refiner.bundle.closeup:  # A one-stage bundle takes no prior.
        return {}
    sources = [kind for kind in kinds if any(kind in case.kinds for case in cases)]
    if {"exact", "rough"} <= set(sources):
        sources.append(MIXED)
    return {
        source: refiner.calibrate((case.sample.read_image(), case.given[source_rows(case, source)]) for case in cases)
        for source in tqdm(sources, "Priors", leave=False, disable=None)
    }


def predict(refiner: Refiner, case: Case, priors: dict[str, Prior], peers: Sequence[str], passes: int) -> Predictions:
    """Each method's boxes for one image, and the qualities that the default call reports."""
    scene = refiner.encode(case.sample.read_image())
    boxes = {name: peer_boxes(name, case.sample, case.given) for name in peers}
    boxes["default"] = case.given.copy()
    quality, input_quality = np.zeros((2, len(case.given)))
    for kind in dict.fromkeys(case.kinds):  # The boxes of one kind are each other's neighbours, as in a user's call.
        rows = case.kinds == kind
        result = refiner.refine(scene, case.given[rows])
        boxes["default"][rows], quality[rows], input_quality[rows] = result.boxes, result.quality, result.input_quality
    for source, prior in priors.items():
        rows, method = source_rows(case, source), MIXED if source == MIXED else "calibrated"
        boxes.setdefault(method, case.given.copy())[rows] = refiner.refine(scene, case.given[rows], prior=prior).boxes
    boxes["independent"] = refiner.refine(scene, case.given, independent=True).boxes
    for count in range(1, passes + 1):
        boxes[f"{count} forced"] = refiner.refine(scene, case.given, iterations=count, independent=True).boxes
    return Predictions(boxes, quality, input_quality)


def show(image_count: int, overall: Table, by_set: dict[str, Table], by_size: Table, qualities: Table) -> None:
    by_kind = overall
    if len(by_set) > 1:
        tables = by_set | {"mean of the sets": overall}
        by_kind = {f"{kind}, {name}": table[kind] for kind in overall for name, table in tables.items()}
    print_summaries(f"Mean IoU on {image_count} images, with 95% intervals", by_kind, "{iou:.3f} ±{interval:.3f}")
    print_summaries(
        f"Boxes whose IoU fell by over {SPOILT_IOU_LOSS}", by_kind, "{spoilt_boxes} ({spoilt:.1%})", hide=["input"]
    )
    print_summaries("Pairs of boxes that merged", by_kind, "{merged_pairs}", hide=["input", "blind"])
    print_summaries("Mean IoU by object size", by_size, "{iou:.3f}")
    if qualities:
        rows = ([group, *(format_cell(value, ".3f") for value in row.values())] for group, row in qualities.items())
        print_table("Predicted against true IoU: rank correlation, and mean error", ["kind", *qualities["all"]], rows)


@script.command(__doc__)
@click.argument("annotations", nargs=-1, required=True, type=PATH)
@script.images_option
@script.model_option
@script.skip_option("each dataset")
@script.limit_option("each dataset")
@click.option("--class", "classes", multiple=True, help="Score only this class. Repeat for more.")
@click.option("--exclude-class", "exclude_classes", multiple=True, help="Leave out this class. Repeat for more.")
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(JITTER_KINDS + EXTRA_JITTER_KINDS + REAL_KINDS),
    multiple=True,
    help="A kind of input box to score. Repeat for more. Default: all.",
)
@script.crowd_errors_option
@click.option(
    "--peer",
    "peers",
    type=click.Choice([*PEERS, "none"]),
    multiple=True,
    help="A method to compare with. Repeat for more. Default: both.",
)
@click.option("--quick", is_flag=True, help="Leave out the peers, Selective Search and DETR, so nothing is downloaded.")
@click.option(
    "--passes", type=click.IntRange(0), default=0, help="Also score refine(iterations=N), for N from 1 to this."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the input boxes' random errors.")
@script.out_option("accuracy.json, and worst.png, which shows the boxes that lost most")
def main(
    annotations: Sequence[Path],
    images: Path | None,
    model: Path | None,
    skip: int,
    limit: int | None,
    classes: tuple[str, ...],
    exclude_classes: tuple[str, ...],
    kinds: Sequence[str],
    crowd_errors: Floats | None,
    peers: Sequence[str],
    quick: bool,
    passes: int,
    seed: int,
    out: Path,
) -> None:
    refiner = Refiner(model)
    extra_kinds = [kind for kind in EXTRA_JITTER_KINDS if kind != "crowd" or crowd_errors is not None]
    kinds = list(dict.fromkeys(kinds)) or [*JITTER_KINDS, *extra_kinds, *(() if quick else REAL_KINDS)]
    if not peers and not quick:
        peers = list(PEERS)
    peers = [name for name in PEERS if name in peers]

    all_cases: list[Case] = []
    all_predictions: list[Predictions] = []
    by_set, prior_lines, image_count = {}, [], 0
    for name, path in zip(dataset_names(annotations), annotations, strict=True):
        samples = read_dataset(path, images, classes, exclude_classes)[skip:][:limit]
        try:
            cases = make_cases(tqdm(samples, name, leave=False, disable=None), kinds, seed, crowd_errors)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        priors = calibrate_sources(refiner, cases, kinds)
        predictions = [predict(refiner, case, priors, peers, passes) for case in tqdm(cases, leave=False, disable=None)]
        by_set[name] = Results(cases, predictions).by_kind(kinds)
        prior_lines += [f"{name}, {source}: {prior}" for source, prior in priors.items()]
        all_cases += cases
        all_predictions += predictions
        image_count += len(samples)

    results, overall = Results(all_cases, all_predictions), mean_of_datasets(list(by_set.values()))
    kinds = [kind for kind in kinds if kind in overall]
    by_size = results.by_size(kinds)
    qualities = results.qualities(kinds) if refiner.bundle.closeup else {}
    show(image_count, overall, by_set, by_size, qualities)
    print("", *prior_lines, LEGEND, sep="\n")
    report = {"overall": overall, "by_set": by_set, "by_size": by_size, "quality": qualities}
    save_json(out / "accuracy.json", {"images": image_count, "seed": seed, **report})
    box_samples = [all_cases[index].sample for index in results.image_index]
    sheet = draw_worst(box_samples, results.kinds, results.given, results.boxes["default"], results.truth)
    sheet.save(out / "worst.png")


if __name__ == "__main__":
    sys.exit(run(main))
