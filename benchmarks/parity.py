"""Check that every backend that runs here gives the same boxes as PyTorch.

It puts random boxes on IMAGES, or on three sample images if you give none. The exit status is 1 if a backend exceeds
one of these limits.

\b
A refiner:
  in fp32, 0.01 px for any box in one pass, and 3% of the proposals
  in fp16, 0.5 px for the 99th percentile of the boxes in one pass
  in bf16, a mean IoU of 0.95 with PyTorch's boxes
  1% of the gate's decisions, which say whether to move a box, or 3% in bf16
A detector:
  in fp32, 0.01 px for a box and 0.001 for a score
  in fp16, 2 px for a box and 0.05 for a score
  in bf16, 16 px for a box and 0.4 for a score
  0.2 points of mAP on --data

\b
Example:
  python benchmarks/parity.py --model my-bundle --checkpoint runs/mine
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.models import DETECTOR_WEIGHTS, REFINER_WEIGHTS, is_detector, open_model, working_backends
from harness.reporting import print_table, save_json
from harness.workload import random_boxes, sample_images

from runtime import Refiner, TightboxError
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import read_dataset
from runtime.geometry import iou
from runtime.inputs.images import read_image

with script.exit_without_extra("train"):
    from harness.detector_parity import compare_detectors

    from export.parity import TOLERANCE_PX, Case, compare_defaults, largest_differences, shared_proposals
    from export.torch_backend import torch_refiner

FP16_TOLERANCE_PX = 0.5
MIN_BF16_IOU = 0.95
MAX_DIFFERING_DECISIONS = {"fp32": 0.01, "fp16": 0.01, "bf16": 0.03}
MIN_SHARED_PROPOSALS = 0.97


def mean_iou(reference: Refiner, other: Refiner, cases: Iterator[Case]) -> float:
    """bf16 is judged by this. Its rounding can send a few random boxes to another object, many pixels away."""
    ious = [iou(*(each.refine(*case, independent=True).boxes for each in (reference, other))) for case in cases]
    return float(np.concatenate(ious).mean())


def compare_refiners(
    model: Path | None, checkpoint: str, cases: Callable[[], Iterator[Case]], passes: int
) -> tuple[dict[str, Any], list[str]]:
    """Print and return each backend's figures. Also return the labels of the backends that exceed a limit."""
    reference = torch_refiner(model, checkpoint)
    figures, rows, failed = {}, [], []
    for label in working_backends(model):
        other = open_model(Refiner, model, label)
        forced = largest_differences(reference, other, cases(), passes)
        default = compare_defaults(reference, other, cases())
        shared = shared_proposals(reference, other, cases())
        figures[label] = {**forced._asdict(), **default, "proposals": shared}
        by_pass = (", ".join(f"{error:.4f}" for error in errors) for errors in (forced.same_start, forced.chained))
        rows.append([label, *by_pass, f"{default['px_99']:.4f}", f"{default['gate']:.2%}", f"{shared:.1%}"])
        if other.precision == "fp16":
            boxes_agree = default["px_99"] <= FP16_TOLERANCE_PX
        elif other.precision == "bf16":
            figures[label]["mean_iou"] = mean_iou(reference, other, cases())
            boxes_agree = figures[label]["mean_iou"] >= MIN_BF16_IOU
        else:
            boxes_agree = max(forced.same_start) <= TOLERANCE_PX and shared >= MIN_SHARED_PROPOSALS
        if not boxes_agree or default["gate"] >= MAX_DIFFERING_DECISIONS[other.precision]:
            failed.append(label)
    header = ["largest by pass, same start", "chained", "99th percentile, pass 1", "gate differs", "same proposals"]
    print_table("Difference from PyTorch on the CPU, in pixels", ["backend", *header], rows)
    print("\nsame start: each pass begins from PyTorch's boxes. chained: each backend continues from its own.")
    return figures, failed


@script.command(__doc__)
@click.argument("images", type=PATH, nargs=-1)
@script.model_option
@script.checkpoint_option
@click.option("--data", type=PATH, help="For a detector: a COCO, VOC or YOLO dataset on which to compare mAP.")
@script.skip_option("--data")
@script.limit_option("--data")
@click.option(
    "--boxes", "box_count", type=click.IntRange(1), default=100, help="How many random boxes each image gets."
)
@click.option("--passes", type=click.IntRange(1), default=3, help="How many of a refiner's passes to compare.")
@script.out_option("parity.json")
def main(
    images: Sequence[Path],
    model: Path | None,
    checkpoint: str | None,
    data: Path | None,
    skip: int,
    limit: int | None,
    box_count: int,
    passes: int,
    out: Path,
) -> None:
    def cases() -> Iterator[Case]:
        rng = np.random.default_rng(0)
        for image in map(read_image, images) if images else sample_images():
            yield image, random_boxes(box_count, image.size, rng)

    if model is not None and is_detector(model):
        samples = read_dataset(data)[skip:][:limit] if data else []
        figures, failed = compare_detectors(model, checkpoint or DETECTOR_WEIGHTS, cases, samples)
    elif data:
        raise click.UsageError("--data is for a detector's bundle; leave it out")
    else:
        figures, failed = compare_refiners(model, checkpoint or REFINER_WEIGHTS, cases, passes)
    save_json(out / "parity.json", {"boxes_a_photo": box_count, "backends": figures})
    if failed:
        raise TightboxError(
            f"the results of {' and '.join(failed)} are too far from PyTorch's; --help lists the limits"
        )


if __name__ == "__main__":
    sys.exit(run(main))
