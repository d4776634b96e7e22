"""Running the stages of TS²C in order. A finished stage is kept on disk, and an interrupted one is resumed."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor, nn
from tqdm import tqdm

from runtime.system.cpus import usable_cpus
from runtime.system.ordered_map import ordered_map

from ..data.source import Source
from ..engine.hardware import Hardware
from ..engine.tensor_files import WEIGHTS_FILE
from ..recipes.ts2c_schema import REGIONS, SELECTIVE_SEARCH, DetectorRecipe
from . import report
from .checkpoint import PARTS, DetectorCheckpoint, save_detector
from .data.feature_maps import FeatureExtractor, FeatureMap
from .data.labels import LabelledImage, read_labels
from .data.training_proposals import TrainingProposals
from .losses import PseudoBoxes
from .mined_boxes import write_coco
from .model.backbones import Dino
from .model.contrast_heads import ClassHead
from .model.roi_features import Projection
from .run_folder import RunFolder, StageOutput
from .stages import Pools, Stages
from .training_loop import Losses, TrainingLoop

logger = logging.getLogger("tightbox.training")
_PROJECTION_IMAGES = 100  # The PCA projection is fitted on at most this many images.
_LINEAR_LR_FACTOR = 5  # The retrained detector's linear classifier learns faster than its other layers.


def fit_detector(
    recipe: DetectorRecipe,
    sources: Sequence[Source],
    out: Path,
    hardware: Hardware | None = None,
    mined_boxes: Path | None = None,
) -> Path:
    """Train in the folder `out`, resuming if it holds this run, and return the checkpoint's path."""
    run = _Run(recipe, sources, out, hardware or Hardware())
    run.prepare()
    if recipe.model.frozen:
        run.train_branches_in_turn()
    else:
        run.train_branches_together()
    if recipe.retrain.steps or mined_boxes:
        best = run.best_boxes()
        if mined_boxes:
            write_coco(mined_boxes, run.dataset, best)
        if recipe.retrain.steps:
            run.retrain(best)
    save_detector(run.model, out / WEIGHTS_FILE)
    run.report()
    return out / WEIGHTS_FILE


class _Run:
    def __init__(self, recipe: DetectorRecipe, sources: Sequence[Source], out: Path, hardware: Hardware) -> None:
        cuda = hardware.uses_cuda()
        precision: Any = hardware.precision_on(cuda)
        self.fabric = Fabric(accelerator="cuda" if cuda else "cpu", devices=1, precision=precision)
        torch.set_num_threads(min(usable_cpus(), torch.get_num_threads()))
        self.dataset = dataset = read_labels(sources, recipe.data.classes, recipe.data.exclude_classes)
        self.recipe, self.images = recipe, dataset.images
        frozen = Dino(recipe.model.trunk) if recipe.model.frozen else None
        self.extractor = FeatureExtractor(recipe, frozen, precision, self.fabric.device)
        proposals = TrainingProposals(recipe, self.extractor.cache)
        self.folder = RunFolder(out, recipe, dataset, [frozen and frozen.digest, proposals.name])
        history = {"images": len(self.images), "proposals": proposals.name}
        self.model = DetectorCheckpoint(recipe, frozen, dataset.classes, nn.ModuleDict(), history)
        self.stages = Stages(recipe, self.model.parts, proposals, len(self.images))
        self.uses_mining = recipe.mining.method != "none"
        self.schedules: dict[str, Any] = dict(
            zip(PARTS, (recipe.classifier, recipe.segmenter, recipe.detector, recipe.retrain), strict=True)
        )

    def prepare(self) -> None:
        """Fill the caches of feature maps and proposals."""
        logger.info("Training on %d images of %d classes.", len(self.images), len(self.dataset.classes))
        if self.model.history["proposals"] not in (SELECTIVE_SEARCH, REGIONS):
            logger.info("These proposals come from a refiner, which has seen true boxes of its own classes.")
        if self.recipe.model.frozen:
            for image in self._progress("Features", self.images):
                self._feature_map(image)
        for _ in self._progress("Proposals", ordered_map(self.stages.proposals, self.images, usable_cpus())):
            pass

    def train_branches_in_turn(self) -> None:
        """On a frozen backbone no branch changes another's input, so each can finish before the next begins."""
        stages, feature_map = self.stages, self._feature_map
        if self.recipe.detector.method == "objectness":
            self._train(
                "detector", lambda image, rng: stages.classify_proposals(image, feature_map(image, rng=rng), rng)
            )
            return
        pools = {}
        if self.uses_mining:
            self._train("classifier", lambda image, _: stages.classify(image, feature_map(image)))
            masks = self._for_each_image("masks", lambda image: [stages.mask(image, feature_map(image))])
            self._train("segmenter", lambda image, _: stages.segment(feature_map(image), *masks[image]))
            mined = self._for_each_image("pools", lambda image: stages.pools(image, feature_map(image)))
            pools = {image: Pools(*each) for image, each in mined.items()}
        self._train(
            "detector", lambda image, rng: stages.detect(image, feature_map(image, rng=rng), pools.get(image), rng)
        )

    def train_branches_together(self) -> None:
        """The paper's way: all three share one backbone, and masks and pools are recomputed at each step."""

        def losses(image: LabelledImage, rng: np.random.Generator) -> dict[str, Tensor]:
            stages, feature_map = self.stages, self._feature_map(image, "detector", rng)
            if not self.uses_mining:
                return stages.detect(image, feature_map, None, rng)
            maps = stages.classify(image, feature_map) | stages.segment(feature_map, stages.mask(image, feature_map))
            return maps | stages.detect(image, feature_map, stages.pools(image, feature_map), rng)

        self._train("detector", losses, trained_with=("classifier", "segmenter") if self.uses_mining else ())

    def best_boxes(self) -> dict[LabelledImage, PseudoBoxes]:
        found = self._for_each_image(
            "boxes", lambda image: self.stages.best_boxes(image, self._feature_map(image, "detector"))
        )
        return {image: PseudoBoxes(*each) for image, each in found.items()}

    def retrain(self, best: dict[LabelledImage, PseudoBoxes]) -> None:
        def losses(image: LabelledImage, rng: np.random.Generator) -> dict[str, Tensor]:
            return self.stages.retrain(image, self._feature_map(image, "retrained", rng), best[image], rng)

        self._train("retrained", losses)

    def report(self) -> None:
        """Log what can be measured without boxes."""
        name, classes = "retrained" if self.recipe.retrain.steps else "detector", self.dataset.classes
        images = report.sample(self.images)
        with self.fabric.autocast():
            seen = [self.stages.observe(image, self._feature_map(image, name), name) for image in images]
        logger.info("%s", report.describe(report.measure(seen, classes), len(images)))

    def _feature_map(self, image: LabelledImage, net: str = "", rng: np.random.Generator | None = None) -> FeatureMap:
        """`net` names the detector whose backbone to run, if the backbone is not frozen."""
        return self.extractor(image.path, image.size, self.stages.net(net).trunk if net else None, rng)

    def _train(self, name: str, losses: Losses, trained_with: Sequence[str] = ()) -> None:
        """Train the part `name` together with those in `trained_with`, or load them if that stage has finished."""
        recipe, schedule = self.recipe, self.schedules[name]
        fresh = not self.folder.has_weights(name)
        torch.manual_seed(recipe.train.seed)
        pretrained = fresh and recipe.train.init == "imagenet"
        parts = nn.ModuleDict({each: self.model.new_part(each, pretrained) for each in (*trained_with, name)})
        self.model.parts.update(dict(parts.to(self.fabric.device).items()))
        for module in (each for part in parts.values() for each in part.children()):
            if fresh and isinstance(module, Projection | ClassHead):
                some_images = self.images[:: math.ceil(len(self.images) / _PROJECTION_IMAGES)]
                module.fit(self._feature_map(image).features for image in some_images)

        def learning_rate(parameter: str) -> float:
            rate: float = self.schedules[parameter.partition(".")[0]].lr
            if parameter.startswith("retrained.head.linear"):
                return rate * _LINEAR_LR_FACTOR
            return rate * (recipe.detector.heads_lr if parameter.startswith("detector.head.classifiers") else 1)

        def run() -> StageOutput:
            trained = PARTS if self.uses_mining and recipe.model.frozen else ("detector", "retrained")
            budget_fraction = schedule.steps / sum(self.schedules[each].steps for each in trained)
            steps, minutes = recipe.train.steps_for(schedule.steps, len(self.images)), recipe.train.minutes
            loop = TrainingLoop(
                name, parts, losses, self.images, steps, minutes and minutes * budget_fraction, learning_rate
            )
            history = loop.run(recipe.train, self.fabric, self.folder.state_file(name))
            return parts.state_dict(), history

        weights, self.model.history[name] = self.folder.load_or_run(name, run)
        parts.eval().load_state_dict(weights)

    def _for_each_image(
        self, stage: str, compute: Callable[[LabelledImage], Sequence[Tensor]]
    ) -> dict[LabelledImage, list[Tensor]]:
        """Run a stage that computes some tensors for each image, or load them if it has finished."""

        def run() -> StageOutput:
            with self.fabric.autocast():
                found = [
                    [each.cpu() for each in compute(image)] for image in self._progress(stage.capitalize(), self.images)
                ]
            tensors = {
                f"{index}.{part}": each
                for index, image_tensors in enumerate(found)
                for part, each in enumerate(image_tensors)
            }
            return tensors, {"each": len(found[0])}

        tensors, facts = self.folder.load_or_run(stage, run)
        parts = range(facts["each"])
        return {image: [tensors[f"{index}.{part}"] for part in parts] for index, image in enumerate(self.images)}

    def _progress(self, title: str, items: Iterable[Any]) -> Iterable[Any]:
        return tqdm(items, title, len(self.images), leave=False, unit="image", disable=None)
