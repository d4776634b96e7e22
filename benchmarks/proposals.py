"""Measure the recall and speed of tightbox's object proposals, beside Selective Search and other methods.

ANNOTATIONS is a COCO, VOC or YOLO dataset whose boxes are correct. It also reports CorLoc, the fraction of images in
which the first proposal finds an object. With --rpn-data, it trains a region proposal network (RPN) to compare with.

\b
Example:
  python benchmarks/proposals.py voc07/ImageSets/Main/val.txt --limit 500
"""

from __future__ import annotations

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.cases import SEARCH_MAX_SIDE
from harness.measuring import seconds_for
from harness.models import REFINER_WEIGHTS
from harness.recall import COUNTS, IOU_THRESHOLDS, recall_and_corloc
from harness.reporting import print_table, save_json
from PIL import Image
from tqdm import tqdm

from runtime import InputError, Refiner
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import Sample, read_dataset
from runtime.errors import require_extra
from runtime.geometry import Boxes, clip, rescale
from runtime.pipeline.first_stage import forced
from runtime.pipeline.propose import grid_seeds
from runtime.system.cpus import usable_cpus
from runtime.system.ordered_map import ordered_map

with script.exit_without_extra("train"):
    import cv2
    import torch
    from harness.rpn import Rpn, trained_rpn

    from export.bundling import export_bundle
    from training.data.selective_search import search, selective_search
    from training.ubbr.checkpoint import load_checkpoint

SEARCH, SEARCH_REFINED, WHOLE_IMAGE = "Selective Search", "Selective Search, refined", "the whole image"
MAX_PROPOSALS = COUNTS[-1]
PAUSE_SECONDS = 0.02
Method = Callable[[Image.Image, Boxes], Boxes]
"""Takes an image and Selective Search's boxes for it, and returns proposals, best first."""


def searched_boxes(sample: Sample) -> Boxes:
    return selective_search(sample, SEARCH_MAX_SIDE, max_boxes=10_000)[:MAX_PROPOSALS]


def open_methods(
    model: Path | None, unseen_name: str, unseen_bundle: Path, rpn: Rpn | None, threads: int
) -> dict[str, Method]:
    ours, unseen = Refiner(model, threads=threads), Refiner(unseen_bundle, threads=threads)

    def seeds(image: Image.Image, _: Boxes) -> Boxes:
        size = ours.bundle.resizing.size_for(image.size)
        return np.random.default_rng(0).permutation(rescale(grid_seeds(size), size, image.size))

    return {
        "tightbox": lambda image, _: ours.propose(image, MAX_PROPOSALS).boxes,
        "tightbox, thorough": lambda image, _: ours.propose(image, MAX_PROPOSALS, "thorough").boxes,
        "paper's method": lambda image, _: ours.propose(image, MAX_PROPOSALS, "paper").boxes,
        f"paper's method, {unseen_name}": lambda image, _: unseen.propose(image, MAX_PROPOSALS, "paper").boxes,
        **({"RPN": lambda image, _: rpn.propose(image)} if rpn else {}),
        SEARCH: lambda _, searched: searched,
        SEARCH_REFINED: lambda image, searched: ours.encode(image).move(
            clip(searched, image.size), np.ones(len(searched), bool), forced(1)
        ),
        "seeds, unrefined": seeds,
        WHOLE_IMAGE: lambda image, _: np.array([[0.0, 0.0, *image.size]]),
    }


def propose_all(methods: dict[str, Method], samples: Sequence[Sample]) -> dict[str, list[Boxes]]:
    def propose(sample: Sample) -> list[Boxes]:
        image, searched = sample.read_image(), searched_boxes(sample)
        return [method(image, searched) for method in methods.values()]

    by_image = tqdm(ordered_map(propose, samples, usable_cpus()), "Proposing", len(samples), leave=False, disable=None)
    by_method = zip(*by_image, strict=True)
    return {name: list(boxes) for name, boxes in zip(methods, by_method, strict=True)}


def mean_seconds(methods: dict[str, Method], samples: Sequence[Sample]) -> dict[str, float]:
    """The methods run alternately on each decoded image, with all the CPUs and no cache. The first run is a warm-up."""
    times = defaultdict(list)
    for sample in tqdm([samples[0], *samples], "Timing", leave=False, disable=None):
        image, searched = sample.read_image(), searched_boxes(sample)
        small = image.copy()
        small.thumbnail((SEARCH_MAX_SIDE, SEARCH_MAX_SIDE))
        for name, method in methods.items():
            job = partial(search, small) if name == SEARCH else partial(method, image, searched)
            times[name].append(seconds_for(job, PAUSE_SECONDS))
    means = {name: float(np.mean(each[1:])) for name, each in times.items()}
    return means | {SEARCH_REFINED: means[SEARCH_REFINED] + means[SEARCH]}


def plot(results: dict[str, dict[str, Any]], path: Path) -> None:
    with require_extra("bench"):
        from matplotlib.figure import Figure
    figure = Figure((12, 4.2), layout="constrained")
    *by_count, by_iou = figure.subplots(1, 3, sharey=True)
    for (name, result), marker in zip(results.items(), "osD^vP.", strict=False):
        recall, style = result["recall"], {"marker": marker, "markersize": 4}
        for axes, threshold in zip(by_count, ("0.5", "0.7"), strict=True):
            axes.semilogx(COUNTS, [row[threshold] for row in recall.values()], **style)
            axes.set(title=f"At IoU {threshold}", xlabel="proposals")
        by_iou.plot(IOU_THRESHOLDS, list(recall["100"].values()), label=name, **style)
    by_iou.set(title="With 100 proposals", xlabel="IoU")
    by_count[0].set(ylabel="recall", ylim=(0, 1))
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


@script.command(__doc__)
@click.argument("annotations", type=PATH)
@script.images_option
@script.model_option
@click.option("--checkpoint", default=REFINER_WEIGHTS, help="The weights whose feature map the RPN is trained on.")
@click.option("--unseen", default="ubbr-coco60", help="Weights to compare with, which were trained on other classes.")
@click.option(
    "--rpn-data", type=PATH, multiple=True, help="Annotations to train the RPN on. Default: leave the RPN out."
)
@click.option("--rpn-steps", type=click.IntRange(1), default=2000, help="Training steps for the RPN.")
@script.skip_option()
@script.limit_option()
@click.option("--timed", type=click.IntRange(1), default=20, help="How many of those images to time the methods on.")
@script.out_option("proposals.json and proposals.png")
def main(
    annotations: Path,
    images: Path | None,
    model: Path | None,
    checkpoint: str,
    unseen: str,
    rpn_data: Sequence[Path],
    rpn_steps: int,
    skip: int,
    limit: int | None,
    timed: int,
    out: Path,
) -> None:
    samples = [each for each in read_dataset(annotations, images)[skip:] if not each.difficult.all()][:limit]
    if not samples:
        raise InputError("none of the chosen images has an object; check the annotations and --skip")
    rpn = trained_rpn(load_checkpoint(checkpoint), rpn_data, rpn_steps) if rpn_data else None
    with tempfile.TemporaryDirectory() as scratch:
        weights, bundle = load_checkpoint(unseen), Path(scratch, "bundle")
        export_bundle(weights, bundle)
        torch.set_num_threads(1)
        found = propose_all(open_methods(model, weights.recipe.name, bundle, rpn, threads=1), samples)
        torch.set_num_threads(usable_cpus())
        cv2.setNumThreads(usable_cpus())
        seconds = mean_seconds(open_methods(model, weights.recipe.name, bundle, rpn, usable_cpus()), samples[:timed])
    results: dict[str, Any] = {
        name: recall_and_corloc(samples, boxes) | {"seconds": seconds[name]} for name, boxes in found.items()
    }
    ranked = {name: each for name, each in results.items() if name != WHOLE_IMAGE}

    shown = ("1", "10", "100", "1000")
    rows = (
        [
            name,
            *(f"{each['recall'][count]['0.5']:.3f} / {each['recall'][count]['0.7']:.3f}" for count in shown),
            f"{each['average_recall']['100']:.3f}",
            f"{each['seconds'] * 1e3:.0f}",
            f"{each['seconds'] / seconds[SEARCH]:.3f}",
        ]
        for name, each in ranked.items()
    )
    header = ["method", *shown, "average recall of 100", "ms", "fraction of Selective Search's time"]
    print_table(f"Recall at IoU 0.5 / 0.7 by number of proposals, on {len(samples)} images", header, rows)
    rows = (
        [name, f"{each['corloc_any_object']:.3f}", f"{each['corloc_per_class']:.3f}"] for name, each in results.items()
    )
    print_table("Discovery: the first box", ["method", "CorLoc, any object", "CorLoc, per class"], rows)
    save_json(out / "proposals.json", {"images": len(samples), "methods": results})
    plot(ranked, out / "proposals.png")


if __name__ == "__main__":
    sys.exit(run(main))
