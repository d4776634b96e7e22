"""Repeat the TS²C paper's ablations of mining, the step that picks the proposals which a detector learns from.

ANNOTATIONS is the COCO, VOC or YOLO dataset that the detector was trained on. As in training, mining is told only which
classes each image has. The true boxes measure the recall of the proposals that it ranks best. It also draws each step
of mining for a few images.

\b
Example:
  python benchmarks/mining.py voc07/ImageSets/Main/train.txt --limit 1000
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.reporting import print_table, save_json
from PIL import ImageOps
from tqdm import tqdm

from runtime import InputError
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import Sample, read_dataset
from runtime.datasets.saved_proposals import image_key
from runtime.drawing import draw_boxes
from runtime.geometry import pairwise_iou, rescale
from runtime.inputs.images import read_image

with script.exit_without_extra("bench"):
    import torch
    from matplotlib.figure import Figure

    from training.ts2c.checkpoint import DetectorCheckpoint, load_detector
    from training.ts2c.data.feature_maps import FeatureExtractor, FeatureMap
    from training.ts2c.data.labels import LabelledImage
    from training.ts2c.data.training_proposals import TrainingProposals
    from training.ts2c.mining import mine
    from training.ts2c.pseudo_masks import IGNORED, saliency
    from training.ts2c.stages import Stages

COUNTS = (1, 2, 5, 10, 20, 50, 100, 200)
VARIANTS: dict[str, dict[str, Any]] = {
    "context 1.2, top 50%": {},
    "purity only": {"method": "purity"},
    **{f"context {each}": {"context": each} for each in (1.1, 1.3, 1.4)},
    **{f"top {each:.0%}": {"top": each} for each in (0.3, 0.7, 1.0)},
}
SAMPLE_IMAGES = {"chelsea.png": "cat", "astronaut.png": "person"}


class Miner:
    def __init__(self, checkpoint: DetectorCheckpoint, precision: str) -> None:
        if "segmenter" not in checkpoint.parts:
            raise InputError("this detector was trained with no mining; train one with the recipe ts2c-labels-alone")
        self.checkpoint = checkpoint
        self.extractor = FeatureExtractor(checkpoint.recipe, checkpoint.frozen, precision, torch.device("cpu"))
        proposals = TrainingProposals(checkpoint.recipe, self.extractor.cache)
        self.stages = Stages(checkpoint.recipe, checkpoint.parts, proposals, checkpoint.history["images"])

    @torch.no_grad()
    def encode(self, path: Path, labels: Iterable[str]) -> tuple[LabelledImage, FeatureMap]:
        present = tuple(index for index, name in enumerate(self.checkpoint.classes) if name in set(labels))
        labelled = LabelledImage(path, image_key(path), read_image(path).size, present)
        return labelled, self.extractor(path, labelled.size, self.checkpoint.net(retrained=False).trunk)

    def ranked(self, labelled: LabelledImage, feature_map: FeatureMap, names: Iterable[str]) -> dict[str, np.ndarray]:
        """For each named variant, the proposals for each class in the image, best first, as (classes, boxes, 4)."""
        maps, boxes = self.stages.confidences(labelled, feature_map), self.stages.proposals(labelled).boxes
        base = replace(self.checkpoint.recipe.mining, method="tight", context=1.2, top=0.5)
        scores = {
            name: mine(maps, feature_map.to_input(boxes), feature_map.size, replace(base, **VARIANTS[name]))
            for name in names
        }
        return {name: boxes[each.argsort(descending=True)[:, : max(COUNTS)]].numpy() for name, each in scores.items()}


def recalls(miner: Miner, samples: Sequence[Sample]) -> dict[str, list[float]]:
    """For each variant and N in COUNTS, the fraction of objects that their class's N best boxes find at IoU 0.5."""
    ranks: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for sample in tqdm(samples, "Mining", leave=False, disable=None):
        sample = sample.select(np.flatnonzero(~sample.difficult))
        labelled, feature_map = miner.encode(sample.path, sample.labels)
        if not labelled.present:
            continue
        for name, by_class in miner.ranked(labelled, feature_map, VARIANTS).items():
            for class_index, boxes in zip(labelled.present, by_class, strict=True):
                truth = sample.boxes[np.array(sample.labels) == miner.checkpoint.classes[class_index]]
                ranks[name] += [row.argmax() if row.any() else np.inf for row in pairwise_iou(truth, boxes) >= 0.5]
    if not ranks["purity only"]:
        raise InputError("no object is of a class that this detector knows; give the data that it was trained on")
    return {name: [float(np.mean(np.array(each) < count)) for count in COUNTS] for name, each in ranks.items()}


def draw_steps(miner: Miner, shown: Sequence[tuple[Path, str]], path: Path) -> None:
    """Draw a row of panels for each (image, class) pair.

    In the pseudo-mask, white is foreground and grey is ignored. The last panel has the best box by TS²C's score in
    green, and by purity alone in orange.
    """
    titles = ("class activation", "saliency", "pseudo-mask", "segmentation", "mined box")
    figure = Figure(figsize=(11, 0.3 + 1.75 * len(shown)), layout="constrained")
    grid, stages = figure.subplots(len(shown), len(titles), squeeze=False), miner.stages
    for row, (file, label) in enumerate(shown):
        panels, image = grid[row], read_image(file)
        labelled, feature_map = miner.encode(file, [label])
        best = miner.ranked(labelled, feature_map, list(VARIANTS)[:2])
        mask = stages.mask(labelled, feature_map).numpy()
        maps: list[Any] = [stages.activations(labelled, feature_map)[0], saliency(feature_map.features[0])]
        maps += (np.where(mask == IGNORED, 0.5, mask > 0), stages.confidences(labelled, feature_map)[0])
        for panel, values, colours in zip(panels, maps, ("magma", "magma", "gray", "magma"), strict=False):
            panel.imshow(np.asarray(values), colours, vmin=0, vmax=1, extent=(0, image.width, image.height, 0))
        small = ImageOps.contain(image, (200, 160))
        tight, pure = (rescale(each[0, :1], image.size, small.size) for each in best.values())
        panels[4].imshow(draw_boxes(small, pure, tight))
        for panel, title in zip(panels, titles, strict=True):
            panel.set(xticks=[], yticks=[], title="" if row else title)
        panels[0].set_ylabel(label, parse_math=False)
    figure.savefig(path, dpi=100)


@script.command(__doc__)
@click.argument("annotations", type=PATH)
@click.option(
    "--checkpoint",
    default="runs/ts2c-labels-alone",
    help="A detector that was trained with mining: a training run's folder, or its weights.",
)
@script.precision_option("32-true", used_for="the backbone (training's own reuses its cached feature maps)")
@script.limit_option()
@script.out_option("mining.json, mining.jpg and mining-samples.jpg")
def main(annotations: Path, checkpoint: str, precision: str, limit: int | None, out: Path) -> None:
    from skimage.data import data_dir

    samples, miner = read_dataset(annotations)[:limit], Miner(load_detector(checkpoint), precision)
    found = recalls(miner, samples)
    rows = ([name, *(f"{100 * each:.1f}" for each in values)] for name, values in found.items())
    title = f"Recall at IoU 0.5 on {len(samples)} images, by the number of boxes kept for each class"
    print_table(title, ["", *map(str, COUNTS)], rows)
    save_json(out / "mining.json", {"images": len(samples), "counts": COUNTS, "recall": found})
    known = miner.checkpoint.classes
    own = [(each.path, label) for each in samples[:100] for label in each.labels[:1] if label in known][:8]
    stock = [(Path(data_dir, name), label) for name, label in SAMPLE_IMAGES.items() if label in known]
    for name, shown in (("mining.jpg", own), ("mining-samples.jpg", stock)):
        if shown:
            draw_steps(miner, shown, out / name)


if __name__ == "__main__":
    sys.exit(run(main))
