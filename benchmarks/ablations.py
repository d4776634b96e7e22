"""Repeat the UBBR paper's ablations: train each recipe on one dataset, and score it on another.

COCO is the annotations to train on, and VOC those to score on. Either may be in any format that tightbox reads. The
input boxes are rough ones and Selective Search's. Each recipe is trained with several seeds, to show which differences
are due to chance. An interrupted run resumes, and a finished one is not trained again.

\b
Example:
  python benchmarks/ablations.py coco/train.json voc07/ImageSets/Main/val.txt --limit 250
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.cases import Case, image_index, make_cases
from harness.reporting import print_table, save_json
from harness.statistics import interval_half_width
from harness.training_runs import train
from tqdm import tqdm

from runtime import Refiner
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import read_dataset
from runtime.geometry import Floats, iou
from runtime.system.cpus import usable_cpus
from runtime.system.ordered_map import ordered_map

with script.exit_without_extra("train"):
    from export.bundling import export_bundle
    from training.recipes.loader import recipe_names
    from training.ubbr.checkpoint import load_checkpoint

KINDS = ("rough", "Selective Search")
PASSES = (1, 2, 3)
RECIPES = ("ubbr-ablations", *(name for name in recipe_names() if name.startswith("ablation-")))


def ious_by_pass(run_folder: Path, cases: Sequence[Case]) -> Floats:
    """Export a run, and return the IoU of each box after each number of passes, as (passes, boxes)."""
    bundle = run_folder / "bundle"
    export_bundle(load_checkpoint(run_folder), bundle, overwrite=True)
    refiner = Refiner(bundle, threads=1)

    def ious(case: Case) -> list[Floats]:
        scene = refiner.encode(case.sample.read_image())
        results = [refiner.refine(scene, case.given, iterations=count, independent=True) for count in PASSES]
        return [iou(result.boxes, case.truth) for result in results]

    return np.hstack(list(ordered_map(ious, cases, refiner.workers)))


def show(inputs: dict[str, Any], results: dict[str, Any]) -> None:
    def cell(result: dict[str, Any], kind: str) -> str:
        means = " / ".join(f"{mean:.3f}" for mean in result["iou"][kind])
        return f"{means} ±{result['interval'][kind]:.3f}, spread {np.ptp(result['iou_by_seed'][kind]):.3f}"

    rows = []
    for name, result in results.items():
        budget = [result["history"][key] for key in ("boxes", "steps", "minutes")]
        rows.append([name, *budget, *(cell(result, kind) for kind in inputs)])
    columns = (f"{kind} ({each['boxes']} boxes, {each['iou']:.3f} going in)" for kind, each in inputs.items())
    print_table("Mean IoU after 1 / 2 / 3 passes", ["recipe", "training boxes", "steps", "minutes", *columns], rows)
    print("\nEach figure is a mean over the seeds. The other two numbers are for one pass:")
    print("± is the 95% interval of the difference from the first row, due to the choice of images.")
    print("The spread is the best seed's IoU less the worst seed's.")


@script.command(__doc__)
@click.argument("coco", type=PATH)
@click.argument("voc", type=PATH)
@click.option(
    "--recipe",
    "recipes",
    multiple=True,
    default=RECIPES,
    help="A recipe's name or file. Repeat for more. The others are compared with the first.",
)
@script.runs_option
@click.option("--steps", type=click.IntRange(1), help="Training steps for each recipe. Default: as the recipe says.")
@click.option("--seeds", type=click.IntRange(1), default=3, help="How many times to train each recipe.")
@script.precision_option("auto", used_for="training")
@script.skip_option("VOC")
@script.limit_option("VOC")
@script.out_option("ablations.json")
def main(
    coco: Path,
    voc: Path,
    recipes: Sequence[str],
    runs: Path,
    steps: int | None,
    seeds: int,
    precision: str,
    skip: int,
    limit: int | None,
    out: Path,
) -> None:
    cases = make_cases(tqdm(read_dataset(voc)[skip:][:limit], "Input boxes", leave=False, disable=None), KINDS)
    options = ["--data", coco, "--precision", precision, *(["--steps", steps] if steps else [])]
    names = {recipe: Path(recipe).stem for recipe in recipes}

    def trained(job: tuple[int, str]) -> Path:
        seed, recipe = job
        return train(recipe, runs / f"{names[recipe]}-seed-{seed}", [*options, "--set", f"train.seed={seed}"])

    jobs = list(itertools.product(range(seeds), names))
    folders = dict(zip(jobs, ordered_map(trained, jobs, usable_cpus()), strict=True))

    kinds, images = np.hstack([case.kinds for case in cases]), image_index(cases)
    groups = {kind: kinds == kind for kind in KINDS if kind in kinds}
    before = np.hstack([iou(case.given, case.truth) for case in cases])
    inputs = {kind: {"boxes": int(rows.sum()), "iou": float(before[rows].mean())} for kind, rows in groups.items()}

    ious = {  # Each is (seeds, passes, boxes).
        recipe: np.stack([ious_by_pass(folders[seed, recipe], cases) for seed in range(seeds)])
        for recipe in tqdm(names, "Scoring", leave=False, disable=None)
    }
    results = {}
    for recipe, after in ious.items():
        first_pass_gain = (after - ious[recipes[0]])[:, 0].mean(axis=0)
        results[names[recipe]] = {
            "history": load_checkpoint(folders[0, recipe]).history,
            "iou": {kind: after[:, :, rows].mean(axis=(0, 2)).tolist() for kind, rows in groups.items()},
            "iou_by_seed": {kind: after[:, 0, rows].mean(axis=1).tolist() for kind, rows in groups.items()},
            "interval": {
                kind: interval_half_width(first_pass_gain[rows], images[rows]) for kind, rows in groups.items()
            },
        }
    show(inputs, results)
    save_json(out / "ablations.json", {"images": len(cases), "inputs": inputs, "recipes": results})


if __name__ == "__main__":
    sys.exit(run(main))
