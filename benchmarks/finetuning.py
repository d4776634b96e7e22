"""Measure what a few minutes of fine-tuning on noisy labels gain, on images that were not trained on.

ANNOTATIONS are one or more datasets whose boxes are correct, and that the starting weights never saw. The first two
thirds of each one's images, by name, are trained on with a crowd worker's error added to every label. The rest are
scored against their correct boxes. Training gets one thread. Without --crowd-errors, the errors are drawn from a
distribution that was fitted to real ones.

\b
Example:
  python benchmarks/finetuning.py tables/annotations.json --minutes 5
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import script
from harness.cases import dataset_names
from harness.coco_file import write_coco
from harness.models import REFINER_WEIGHTS
from harness.reporting import print_table, save_json
from harness.training_runs import train

from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import Sample, read_dataset
from runtime.geometry import Floats
from training.data.jitter import crowd_jitter, jitter

with script.exit_without_extra("train"):
    from training.evaluation.trials import ERROR_KINDS, Trials, make_trials, run_trials
    from training.ubbr.checkpoint import load_checkpoint
    from training.ubbr.live_refiner import live_refiner

MAX_BOXES = 500


def with_noisy_labels(samples: Sequence[Sample], crowd_errors: Floats | None, seed: int) -> list[Sample]:
    rng = np.random.default_rng(seed)
    add_errors = partial(jitter, kind="crowd") if crowd_errors is None else partial(crowd_jitter, errors=crowd_errors)
    return [replace(each, boxes=add_errors(each.boxes, size=each.read_image().size, rng=rng)) for each in samples]


def score(weights: str | Path, trials: Trials) -> dict[str, list[float]]:
    """For each kind of error, the mean IoU by default and calibrated."""
    checkpoint = load_checkpoint(weights)
    ious = run_trials(trials, live_refiner(checkpoint.model, checkpoint.recipe))
    return dict(zip(trials.kinds, np.mean(np.array(ious), axis=2).T.tolist(), strict=True))


@script.command(__doc__)
@click.argument("annotations", nargs=-1, required=True, type=PATH)
@script.images_option
@click.option("--checkpoint", default=REFINER_WEIGHTS, help="The weights to start from.")
@script.crowd_errors_option
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=5.0, help="Of training, for each dataset.")
@click.option("--set", "overrides", multiple=True, help="Change a setting of the recipe, as in 'tightbox train'.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the labels' and the input boxes' errors.")
@script.runs_option
@script.out_option("finetuning.json")
def main(
    annotations: Sequence[Path],
    images: Path | None,
    checkpoint: str,
    crowd_errors: Floats | None,
    minutes: float,
    overrides: Sequence[str],
    seed: int,
    runs: Path,
    out: Path,
) -> None:
    results = {}
    for name, path in zip(dataset_names(annotations), annotations, strict=True):
        samples = sorted(read_dataset(path, images), key=lambda sample: sample.path.name)
        split, folder = len(samples) * 2 // 3, runs / f"finetuning-{name}"
        noisy = with_noisy_labels(samples[:split], crowd_errors, seed)
        folder.mkdir(parents=True, exist_ok=True)
        settings = [part for each in (f"train.init={checkpoint}", *overrides) for part in ("--set", each)]
        options = ["--data", write_coco(noisy, folder / "noisy.json"), "--minutes", minutes, *settings]
        tuned, trials = (
            train("ubbr-finetune", folder, options),
            make_trials(samples[split:], ERROR_KINDS, MAX_BOXES, seed),
        )
        results[name] = {"before": score(checkpoint, trials), "after": score(tuned, trials)}

    rows = (
        [f"{name}, {when}", *(f"{default:.3f} / {calibrated:.3f}" for default, calibrated in scores.values())]
        for name, result in results.items()
        for when, scores in result.items()
    )
    print_table("Mean IoU, by default / calibrated", ["dataset", *ERROR_KINDS], rows)
    save_json(out / "finetuning.json", {"minutes": minutes, "seed": seed, "by_set": results})


if __name__ == "__main__":
    sys.exit(run(main))
