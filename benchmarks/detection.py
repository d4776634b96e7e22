"""Repeat the TS²C paper's tables: train detectors from image-level labels, and score each with and without UBBR.

TRAIN and VAL are COCO, VOC or YOLO datasets. Training reads only which classes each image of TRAIN has. AP is measured
on VAL. An interrupted run resumes, and a finished one is not trained again.

The detectors run in PyTorch, on the backbone's cached feature maps and on the kind of proposals that each trained on.
'tightbox evaluate' measures an exported detector.

\b
Example:
  python benchmarks/detection.py voc07/ImageSets/Main/train.txt voc07/ImageSets/Main/val.txt
"""

from __future__ import annotations

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.reporting import print_table, save_json
from harness.training_runs import train
from tqdm import tqdm

from runtime import Detections, Refiner
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import Sample, read_dataset
from runtime.datasets.saved_proposals import image_key
from runtime.pipeline.detect import Found, batched_nms, candidates
from runtime.system.cpus import usable_cpus
from runtime.system.ordered_map import ordered_map

with script.exit_without_extra("train"):
    import torch

    from export.bundling import export_bundle
    from training.engine.precision import autocast
    from training.evaluation.scores import MIN_SCORE, of_known_classes
    from training.evaluation.voc import average_precisions, corlocs
    from training.ts2c.best_boxes import vote
    from training.ts2c.checkpoint import DetectorCheckpoint, load_detector
    from training.ts2c.data.feature_maps import FeatureExtractor
    from training.ts2c.data.labels import LabelledImage
    from training.ts2c.data.training_proposals import TrainingProposals
    from training.ts2c.stages import Stages
    from training.ubbr.checkpoint import load_checkpoint

DETECTORS = {
    "oicr": "OICR alone",
    "purity-pool": "purity only, by the paper's rule",
    "pool": "TS²C, by the paper's rule",
    "ts2c": "TS²C, with the mining score",
    "retrained": "TS²C, retrained",
    "default": "the default recipe*",
}
_PAPERS_RULE = ["detector.say=0", "mining.pool=5", "detector.proposals=150"]
VARIANTS = {
    "oicr": ["mining.method=none"],
    "purity-pool": ["mining.method=purity", *_PAPERS_RULE],
    "pool": _PAPERS_RULE,
}
"""The settings that each variant of the recipe changes."""

_MAX_DETECTIONS = 100
_MIN_SCORE_TO_REFINE = 0.01  # A detection that scores less is not worth a refiner's time.
_UBBR_PASSES = 3


def train_detector(name: str, recipe: str, runs: Path, options: Sequence[object]) -> Path:
    """Returns the run's folder. A variant reuses the recipe's classifier, masks and segmenter, if that has run."""
    base = runs / Path(recipe).stem
    if name == "default":
        return train("ts2c-voc07", runs / "ts2c-voc07", options)
    if name not in VARIANTS:
        return train(recipe, base, options)
    out = base.with_name(f"{base.name}-{name}")
    if not out.exists():
        out.mkdir(parents=True)
        for stage in ("classifier", "masks", "segmenter"):
            for file in base.glob(f"{stage}.*"):
                shutil.copy(file, out)
    return train(recipe, out, [*options, *(f"--set={each}" for each in (*VARIANTS[name], "retrain.steps=0"))])


class Runner:
    """Runs one detector on images, alone and followed by each way of moving its boxes."""

    def __init__(self, model: DetectorCheckpoint, part: str, ubbr: Refiner | None, precision: str) -> None:
        self.model, self.part, self.ubbr, self.precision = model, part, ubbr, precision
        self.extractor = FeatureExtractor(model.recipe, model.frozen, precision, torch.device("cpu"))
        self.stages = Stages(model.recipe, model.parts, TrainingProposals(model.recipe, self.extractor.cache), 1)

    def measure(self, samples: Sequence[Sample]) -> Iterator[dict[str, Any]]:
        """A row for each thing that is done to the boxes afterwards."""
        # One array for all images. Thousands of small ones would each pin the heap's freed memory around it.
        found: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(samples), _MAX_DETECTIONS, 6), np.float32))
        stream = ordered_map(lambda sample: list(self._detect(sample)), samples, usable_cpus())
        for number, results in enumerate(tqdm(stream, "Detecting", len(samples), leave=False, disable=None)):
            for then, each in results:
                found[then][number, : len(each.boxes)] = np.column_stack(each)
        for then, by_image in found.items():
            detections = [
                Detections(rows[:, :4], rows[:, 4], [self.model.classes[int(each)] for each in rows[:, 5]])
                for rows in (padded[padded[:, 4] > 0] for padded in by_image)
            ]
            yield {"then": then, "AP": average_precisions(samples, detections), "CorLoc": corlocs(samples, detections)}

    def _detect(self, sample: Sample) -> Iterator[tuple[str, Found]]:
        settings, size = self.model.recipe.detect, sample.size or sample.read_image().size
        image = LabelledImage(sample.path, image_key(sample.path), size, ())
        with torch.no_grad(), autocast("cpu", self.precision):
            feature_map = self.extractor(image.path, size, self.stages.net(self.part).trunk)
            boxes, scores = self.stages.detections(image, feature_map, self.part, settings.objectness_weight)
        if self.model.recipe.detector.method == "objectness":
            boxes, scores = boxes[: settings.proposals], scores[: settings.proposals]

        def nms(found: Found) -> Found:
            return batched_nms(found, size, settings.nms_iou, _MAX_DETECTIONS)

        found = nms(candidates([(boxes.numpy(), scores.numpy())], MIN_SCORE))
        yield "", found
        voted = vote(torch.from_numpy(found.boxes), boxes, scores[:, found.classes].T)
        yield "+ box voting", found._replace(boxes=voted.numpy())
        if self.ubbr:
            scene, rows = self.ubbr.encode(sample.read_image()), found.scores >= _MIN_SCORE_TO_REFINE
            for passes in range(1, _UBBR_PASSES + 1):
                moved = found.boxes.copy()
                moved[rows] = self.ubbr.refine(scene, found.boxes[rows], iterations=passes, independent=True).boxes
                yield f"+ UBBR {passes}", nms(found._replace(boxes=moved))


def show(rows: list[dict[str, Any]]) -> None:
    table = (
        [row["detector"], row["then"], *(f"{100 * np.mean(list(row[each].values())):.1f}" for each in ("AP", "CorLoc"))]
        for row in rows
    )
    print_table("In percent", ["detector", "then", "VOC07 mAP", "CorLoc"], table)
    print("\n* Not from labels alone: the shipped refiner has seen VOC's true boxes.")
    plain = [row for row in rows if not row["then"]]
    cells = ([name, *(f"{100 * row['AP'][name]:.1f}" for row in plain)] for name in plain[0]["AP"])
    print_table("AP by class", ["class", *(row["detector"] for row in plain)], cells)


@script.command(__doc__)
@click.argument("train_data", metavar="TRAIN", type=PATH)
@click.argument("val_data", metavar="VAL", type=PATH)
@click.option("--recipe", default="ts2c-labels-alone", help="The recipe of every detector but the default one.")
@click.option(
    "--detector",
    "names",
    type=click.Choice(list(DETECTORS)),
    multiple=True,
    help="Train and score only this detector. Repeat the option for more.",
)
@click.option("--ubbr", default="ubbr-coco60", help="The weights of the refiner for the '+ UBBR' rows, or 'none'.")
@script.runs_option
@script.precision_option("32-true", used_for="training and scoring")
@script.skip_option("VAL")
@script.limit_option("VAL")
@script.out_option("detection.json")
def main(
    train_data: Path,
    val_data: Path,
    recipe: str,
    names: tuple[str, ...],
    ubbr: str,
    runs: Path,
    precision: str,
    skip: int,
    limit: int | None,
    out: Path,
) -> None:
    samples, options = read_dataset(val_data)[skip:][:limit], ["--data", train_data, "--precision", precision]
    chosen = [name for name in DETECTORS if name in names or not names]
    folders = {name: train_detector(name, recipe, runs, options) for name in reversed(chosen)}
    refiner = None
    if ubbr != "none":
        export_bundle(load_checkpoint(ubbr), runs / "ubbr-bundle", overwrite=True)
        refiner = Refiner(runs / "ubbr-bundle", threads=1)
    torch.set_num_threads(1)
    rows, histories = [], {}
    for name in chosen:
        model = load_detector(folders[name])
        runner = Runner(model, "retrained" if name in ("retrained", "default") else "detector", refiner, precision)
        rows += [
            {"detector": DETECTORS[name], **row} for row in runner.measure(of_known_classes(samples, model.classes))
        ]
        histories[DETECTORS[name]] = model.history
    save_json(out / "detection.json", {"images": len(samples), "runs": histories, "rows": rows})
    show(rows)


if __name__ == "__main__":
    sys.exit(run(main))
