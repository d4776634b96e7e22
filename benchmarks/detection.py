"""Repeat the TS²C paper's tables: train detectors from image-level labels, and score each with and without UBBR.

TRAIN and VAL are COCO, VOC or YOLO datasets. Training reads only which classes each image of TRAIN has. AP is measured
on VAL. CorLoc, the fraction of images in which the best box for a class finds an object of that class, is measured on
TRAIN. An interrupted run resumes, and a finished one is not trained again.

The detectors run in PyTorch, on the backbone's cached feature maps. benchmarks/parity.py compares PyTorch with an
exported detector.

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

from runtime import Detections, Refiner, Scene
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import Sample, read_dataset
from runtime.geometry import Boxes
from runtime.pipeline.detect import Found, batched_nms, candidates
from runtime.system.cpus import usable_cpus
from runtime.system.ordered_map import ordered_map

with script.exit_without_extra("train"):
    import torch

    from export.bundling import export_bundle
    from training.data.proposals import ProposalSource
    from training.engine.precision import autocast
    from training.evaluation.coco import coco_precisions
    from training.evaluation.scores import MIN_SCORE, of_known_classes
    from training.evaluation.voc import average_precisions, corlocs
    from training.ts2c.checkpoint import DetectorCheckpoint, load_detector
    from training.ts2c.data.feature_maps import FeatureExtractor, FeatureMap
    from training.ubbr.checkpoint import load_checkpoint

VARIANTS = {
    "OICR": ("oicr", "mining.method=none"),
    "purity only, pool alone": ("purity-pool", "mining.method=purity", "detector.say=0"),
    "TS²C, pool alone": ("pool", "detector.say=0"),
    "purity only": ("purity", "mining.method=purity"),
}
"""For each variant of the recipe: the suffix of its run's folder, then the settings that it changes."""
TS2C, RETRAINED = "TS²C", "TS²C retrained"

# What is done to a detector's boxes afterwards. Those with a star use the shipped refiner.
UBBR_PASSES = ("+ UBBR 1", "+ UBBR 2", "+ UBBR 3")
SHIPPED_REFINER = "+ shipped refiner*"
OWN_PROPOSALS = "own proposals*"
OWN_PROPOSALS_REFINED = "own proposals, refined*"

_MAX_DETECTIONS = 100
_MIN_SCORE_TO_REFINE = 0.01  # A detection that scores less is not worth a refiner's time.


def train_variants(recipe: str, runs: Path, options: Sequence[object]) -> dict[str, DetectorCheckpoint]:
    """Train the recipe, then its variants, which reuse its classifier, masks and segmenter."""
    base = train(recipe, runs / Path(recipe).stem, options)

    def variant(name: str) -> Path:
        suffix, *changes = VARIANTS[name]
        out = base.with_name(f"{base.name}-{suffix}")
        out.mkdir(exist_ok=True)
        for stage in ("classifier", "masks", "segmenter"):
            for file in base.glob(f"{stage}.*"):
                shutil.copy(file, out)
        return train(recipe, out, [*options, *(f"--set={each}" for each in (*changes, "retrain.steps=0"))])

    folders = dict(zip(VARIANTS, ordered_map(variant, VARIANTS, usable_cpus()), strict=True))
    variants = {name: load_detector(folder) for name, folder in folders.items()}
    return variants | dict.fromkeys((TS2C, RETRAINED), load_detector(base))


class DetectorSuite:
    """Runs every detector on an image, alone and followed by each way of refining its boxes."""

    def __init__(self, models: dict[str, DetectorCheckpoint], ubbr: Refiner, precision: str) -> None:
        self.nets = {name: model.net(name == RETRAINED) for name, model in models.items()}
        self.model, self.ubbr, self.shipped, self.precision = models[TS2C], ubbr, Refiner(threads=1), precision
        self.extractor = FeatureExtractor(self.model.recipe, self.model.frozen, precision, torch.device("cpu"))

    def detect_all(self, samples: Sequence[Sample], best_only: bool) -> dict[tuple[str, str], list[Detections]]:
        """Each image's detections, keyed by the detector and by what was done to its boxes afterwards."""
        found = defaultdict(list)
        stream = ordered_map(lambda sample: list(self._detect(sample, best_only)), samples, usable_cpus())
        for rows in tqdm(stream, "Detecting", len(samples), leave=False, disable=None):
            for key, each in rows:
                labels = [self.model.classes[index] for index in each.classes]
                found[key].append(Detections(each.boxes, each.scores, labels))
        return found

    def _detect(self, sample: Sample, best_only: bool) -> Iterator[tuple[tuple[str, str], Found]]:
        """With `best_only`, give only what CorLoc needs: the best box for each class that the image has."""
        image, settings = sample.read_image(), self.model.recipe.detect
        proposals = ProposalSource()(sample.path, image.size)
        ubbr_scene, shipped_scene = self.ubbr.encode(image), self.shipped.encode(image)
        present = np.flatnonzero(np.isin(self.model.classes, sample.labels))

        def nms(found: Found) -> Found:
            return batched_nms(found, image.size, settings.nms_iou, _MAX_DETECTIONS)

        def detect(name: str, feature_map: FeatureMap, boxes: Boxes) -> Found:
            net = self.nets[name]
            with autocast("cpu", self.precision):
                moved, scores = net.head(net.neck(feature_map.features), feature_map.to_input(boxes))
            moved, scores = feature_map.to_image(moved), scores.numpy()
            if best_only:
                return Found(moved[scores[:, present].argmax(axis=0)], np.ones(len(present)), present)
            return nms(candidates([(moved, scores)], MIN_SCORE))

        def refine(found: Found, refiner: Refiner, scene: Scene, passes: int | None) -> Found:
            boxes, rows = found.boxes.copy(), found.scores >= _MIN_SCORE_TO_REFINE
            boxes[rows] = refiner.refine(scene, boxes[rows], iterations=passes, independent=True).boxes
            return found._replace(boxes=boxes)

        with torch.no_grad():
            for name, net in self.nets.items():
                feature_map = self.extractor(sample.path, image.size, net.trunk)
                found = refined = detect(name, feature_map, proposals)
                yield (name, ""), found
                for step in UBBR_PASSES:
                    refined = refine(refined, self.ubbr, ubbr_scene, 1)
                    yield (name, step), nms(refined)
                if name == RETRAINED and not best_only:
                    yield (name, SHIPPED_REFINER), nms(refine(found, self.shipped, shipped_scene, None))
                    proposed = self.shipped.propose(shipped_scene, settings.proposals, self.shipped.best_method)
                    found = detect(name, feature_map, proposed.boxes)
                    yield (name, OWN_PROPOSALS), found
                    yield (name, OWN_PROPOSALS_REFINED), nms(refine(found, self.shipped, shipped_scene, None))


def show(rows: list[dict[str, Any]]) -> None:
    def mean(row: dict[str, Any], measure: str) -> str:
        return f"{100 * np.mean(list(row[measure].values())):.1f}" if row[measure] else ""

    table = (
        [
            row["detector"],
            row["then"],
            mean(row, "AP"),
            f"{100 * row['COCO']['AP']:.1f}" if row["COCO"] else "",
            mean(row, "CorLoc"),
        ]
        for row in rows
    )
    print_table("In percent", ["detector", "then", "VOC07 mAP", "COCO AP", "CorLoc"], table)
    print("\n* Not weakly supervised: the shipped refiner has seen VOC's true boxes.")
    plain = [row for row in rows if not row["then"]]
    cells = (
        [name, *(" / ".join(f"{100 * row[each].get(name, np.nan):.1f}" for each in ("AP", "CorLoc")) for row in plain)]
        for name in plain[0]["AP"]
    )
    print_table("AP / CorLoc by class", ["class", *(row["detector"] for row in plain)], cells)


@script.command(__doc__)
@click.argument("train_data", metavar="TRAIN", type=PATH)
@click.argument("val_data", metavar="VAL", type=PATH)
@click.option("--recipe", default="ts2c-voc07", help="The name or file of the detector's recipe.")
@click.option("--ubbr", default="ubbr-coco60", help="The weights of the one-stage refiner for the '+ UBBR' rows.")
@script.runs_option
@script.precision_option("32-true", used_for="training and scoring")
@script.skip_option("VAL")
@script.limit_option("each dataset for scoring")
@script.out_option("detection.json")
def main(
    train_data: Path,
    val_data: Path,
    recipe: str,
    ubbr: str,
    runs: Path,
    precision: str,
    skip: int,
    limit: int | None,
    out: Path,
) -> None:
    seen, unseen = read_dataset(train_data)[:limit], read_dataset(val_data)[skip:][:limit]
    models = train_variants(recipe, runs, ["--data", train_data, "--precision", precision])
    seen, unseen = (of_known_classes(each, models[TS2C].classes) for each in (seen, unseen))
    export_bundle(load_checkpoint(ubbr), runs / "ubbr-bundle", overwrite=True)
    torch.set_num_threads(1)
    suite = DetectorSuite(models, Refiner(runs / "ubbr-bundle", threads=1), precision)
    on_val, on_train = suite.detect_all(unseen, best_only=False), suite.detect_all(seen, best_only=True)
    rows = [
        {
            "detector": name,
            "then": then,
            "AP": average_precisions(unseen, found),
            "COCO": coco_precisions(unseen, found) if then not in UBBR_PASSES else {},
            "CorLoc": corlocs(seen, on_train[name, then]) if (name, then) in on_train else {},
        }
        for (name, then), found in on_val.items()
    ]
    histories = {name: model.history for name, model in models.items()}
    save_json(out / "detection.json", {"images": [len(seen), len(unseen)], "runs": histories, "rows": rows})
    show(rows)


if __name__ == "__main__":
    sys.exit(run(main))
