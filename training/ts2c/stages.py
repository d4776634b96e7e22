"""What each stage of TS²C computes for one image: its losses, or the input of the next stage."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_area

from ..recipes.ts2c_schema import DetectorRecipe
from .best_boxes import best_boxes
from .data.feature_maps import FeatureMap
from .data.labels import LabelledImage
from .data.training_proposals import ScoredProposals, TrainingProposals
from .losses import PseudoBoxes, Targets, assign, box_loss, class_loss, weak_losses
from .mining import fill_holes, mine
from .model.contrast_heads import ClassHead, OicrHead, QualityHead
from .model.networks import BoxHead, DetectionNet
from .model.predictions import QualityPredictions
from .pseudo_masks import IGNORED, activation_maps, pseudo_mask, saliency
from .quality_losses import WEIGHT_PENALTY, draw_near, fit_losses, jittered, label_loss
from .report import Observation, likeliest_rows

_FOREGROUND_FRACTION = 0.25  # Of Fast R-CNN's proposals in a step.
_MAX_CACHED_IMAGES = 4096  # Proposals of this many images stay in memory: 32 KB for an image that has 2,000.


class Pools(NamedTuple):
    """For each class in an image, the proposals with the best mining scores, in the image's pixels."""

    boxes: Tensor
    """(present, pool, 4)."""
    scores: Tensor


class Stages:
    """The methods are in the order in which training uses them. Those that train return their losses by name."""

    def __init__(self, recipe: DetectorRecipe, parts: nn.ModuleDict, source: TrainingProposals, images: int) -> None:
        """`images` is the size of the training set."""
        self.recipe, self.parts, self._penalty = recipe, parts, WEIGHT_PENALTY / images
        self.proposals = lru_cache(maxsize=_MAX_CACHED_IMAGES)(source)
        """An image's proposals. The tensors are shared between calls, so do not change them in place."""

    def classify(self, image: LabelledImage, feature_map: FeatureMap) -> dict[str, Tensor]:
        """The classifier's loss. A class's logit is the mean of the highest `classifier.top` fraction of its map."""
        cells = self.parts["classifier"](feature_map.features)[0].float().flatten(1)
        logits = cells.topk(math.ceil(cells.shape[1] * self.recipe.classifier.top), sorted=False).values.mean(dim=1)
        truth = torch.zeros_like(logits).index_fill_(0, _present(image, feature_map), 1)
        return {"classes": functional.binary_cross_entropy_with_logits(logits, truth, reduction="sum")}

    @torch.no_grad()
    def activations(self, image: LabelledImage, feature_map: FeatureMap) -> Tensor:
        """(present, H, W): the class activation maps of the image's classes."""
        return activation_maps(self.parts["classifier"](feature_map.features)[0, _present(image, feature_map)])

    @torch.no_grad()
    def mask(self, image: LabelledImage, feature_map: FeatureMap) -> Tensor:
        """(H, W): the pseudo-mask that the segmenter is trained on."""
        maps, salient = self.activations(image, feature_map), saliency(feature_map.features[0])
        return pseudo_mask(maps, salient, _present(image, feature_map), self.recipe.masks)

    def segment(self, feature_map: FeatureMap, mask: Tensor) -> dict[str, Tensor]:
        """The segmenter's loss."""
        logits, mask = self.parts["segmenter"](feature_map.features).float(), mask.to(feature_map.features.device)
        loss = functional.cross_entropy(logits, mask[None].long(), ignore_index=IGNORED, reduction="sum")
        return {"masks": loss / (mask != IGNORED).sum().clamp(min=1)}

    @torch.no_grad()
    def confidences(self, image: LabelledImage, feature_map: FeatureMap) -> Tensor:
        """(present, H, W): the segmenter's probability for each of the image's classes."""
        maps = self.parts["segmenter"](feature_map.features)[0].float().softmax(dim=0)[_present(image, feature_map) + 1]
        return fill_holes(maps, feature_map.features[0]) if self.recipe.mining.spread else maps

    def pools(self, image: LabelledImage, feature_map: FeatureMap) -> Pools:
        boxes = self.proposals(image).boxes
        if not image.present:
            return Pools(torch.zeros(0, 0, 4), torch.zeros(0, 0))
        scores = mine(
            self.confidences(image, feature_map), feature_map.to_input(boxes), feature_map.size, self.recipe.mining
        ).cpu()
        best = scores.topk(min(self.recipe.mining.pool, len(boxes)))
        return Pools(boxes[best.indices], best.values)

    def detect(
        self, image: LabelledImage, feature_map: FeatureMap, pools: Pools | None, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """The OICR detector's losses, on the pools plus random proposals. Without pools, all are drawn at random."""
        recipe, boxes, count = self.recipe.detector, self.proposals(image).boxes, len(image.present)
        drawn = recipe.proposals + (count * self.recipe.mining.pool if pools is None else 0)
        boxes = boxes[rng.permutation(len(boxes))[:drawn]]
        bonus = torch.zeros(count, len(boxes))
        if pools is not None:
            boxes, rows = torch.cat([pools.boxes.flatten(0, 1), boxes]).unique(dim=0, return_inverse=True)
            pooled = rows[: pools.scores.numel()].view_as(pools.scores)
            bonus = torch.full((count, len(boxes)), -torch.inf).scatter_(1, pooled, pools.scores * recipe.say)
        net, boxes = self.net("detector"), feature_map.to_input(boxes)
        assert isinstance(net.head, BoxHead | OicrHead)
        predictions = net.head.predict(net.neck(feature_map.features), boxes)
        return weak_losses(predictions, boxes, _present(image, feature_map), bonus.to(boxes.device), recipe)

    def classify_proposals(
        self, image: LabelledImage, feature_map: FeatureMap, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """The detector's losses when the proposals' objectness takes the place of mining and of OICR."""
        head = self.net("detector").head
        assert isinstance(head, ClassHead)
        proposals = self.proposals(image)
        rows = _likeliest(proposals, self.recipe.detector.proposals, rng)
        logits = head.linear(head.pooled(feature_map.features, feature_map.to_input(proposals.boxes[rows])).descriptors)
        loss = label_loss(logits, proposals.objectness[rows].to(logits.device), _present(image, feature_map))
        return {"labels": loss, "weights": head.linear.squared_weights() * self._penalty}

    @torch.no_grad()
    def detections(
        self, image: LabelledImage, feature_map: FeatureMap, name: str, objectness_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Where the detector `name` moves each proposal, in the image's pixels, and its (N, classes) scores."""
        net, proposals = self.net(name), self.proposals(image)
        moved, scores = net.head(net.neck(feature_map.features), feature_map.to_input(proposals.boxes))
        weights = proposals.objectness[:, None] ** objectness_weight
        return torch.from_numpy(feature_map.to_image(moved)), scores.float().cpu() * weights

    def best_boxes(self, image: LabelledImage, feature_map: FeatureMap) -> PseudoBoxes:
        """The detector's best box for each class in the image, and others that score nearly as well elsewhere."""
        return best_boxes(*self.detections(image, feature_map, "detector", 1), image.present, self.recipe.retrain)

    def retrain(
        self, image: LabelledImage, feature_map: FeatureMap, best: PseudoBoxes, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """The retrained detector's losses, with the first detector's `best` boxes as the truth."""
        head = self.net("retrained").head
        if isinstance(head, QualityHead):
            return self._retrain_quality(head, image, feature_map, best, rng)
        assert isinstance(head, BoxHead)
        recipe, boxes = self.recipe.retrain, torch.cat([best.boxes, self.proposals(image).boxes])
        labels, weights, target_boxes = assign(
            boxes, best._replace(weights=torch.ones_like(best.weights)), recipe.ignore_iou
        )
        foreground, background = (
            rng.permutation(np.flatnonzero((weights > 0) & each)) for each in (labels > 0, labels == 0)
        )
        foreground = foreground[: math.ceil(recipe.proposals * _FOREGROUND_FRACTION)]
        rows = np.hstack([foreground, background])[: recipe.proposals]
        net, boxes, device = self.net("retrained"), feature_map.to_input(boxes[rows]), feature_map.features.device
        targets = Targets(labels[rows].to(device), weights[rows].to(device), feature_map.to_input(target_boxes[rows]))
        logits, _, deltas = head.predict(net.neck(feature_map.features), boxes)
        assert deltas is not None
        return {"classes": class_loss(logits[:, 0], targets), "boxes": box_loss(deltas, boxes, targets)}

    def _retrain_quality(
        self,
        head: QualityHead,
        image: LabelledImage,
        feature_map: FeatureMap,
        best: PseudoBoxes,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        """Boxes near the `best` teach the fit. The labels teach the classes, through the proposals that fit well."""
        proposals, count, device = self.proposals(image), self.recipe.retrain.proposals, feature_map.features.device
        copies = jittered(best.boxes, rng).clamp(min=0).minimum(torch.tensor(image.size * 2))
        boxes = torch.cat([proposals.boxes, copies[(copies[:, 2:] > copies[:, :2]).all(dim=1)]])
        near = draw_near(boxes, best.boxes, count, rng)
        rows, places = torch.cat([near, _likeliest(proposals, count, rng)]).unique(return_inverse=True)
        boxes, near, rows = feature_map.to_input(boxes[rows]), places[: len(near)], rows[rows < len(proposals.boxes)]
        predictions = head.predict(feature_map.features, boxes)
        # The rows are sorted, so the proposals come before the copies.
        objectness = predictions.quality_logits[: len(rows), 0].detach().sigmoid()
        if self.recipe.detector.method == "objectness":
            objectness = proposals.objectness[rows].to(device)
        loss = label_loss(predictions.class_logits[: len(rows)], objectness, _present(image, feature_map))
        truth = PseudoBoxes(feature_map.to_input(best.boxes), best.classes.to(device), best.weights.to(device))
        fit = fit_losses(QualityPredictions(*(each[near] for each in predictions)), boxes[near], truth)
        return {"labels": loss, "weights": head.linear.squared_weights() * self._penalty, **fit}

    @torch.no_grad()
    def observe(self, image: LabelledImage, feature_map: FeatureMap, name: str) -> Observation:
        """What the report needs to know of the detector `name` on this image."""
        boxes, scores = self.detections(image, feature_map, name, self.recipe.detect.objectness_weight)
        best, head, proposals = scores.max(dim=0), self.net(name).head, self.proposals(image)
        coverage = box_area(boxes[best.indices]) / math.prod(image.size)
        labels = torch.zeros(len(coverage), dtype=torch.bool).index_fill_(0, _present(image, feature_map).cpu(), True)
        rows, objectness = likeliest_rows(proposals.objectness)
        descriptors = None
        if self.recipe.detector.method == "objectness" and isinstance(head, ClassHead):
            pooled = head.pooled(feature_map.features, feature_map.to_input(proposals.boxes[rows]))
            descriptors = pooled.descriptors.float().cpu()
        return Observation(labels, best.values, coverage, descriptors, objectness)

    def net(self, name: str) -> DetectionNet:
        net = self.parts[name]
        assert isinstance(net, DetectionNet)
        return net


def _present(image: LabelledImage, feature_map: FeatureMap) -> Tensor:
    return torch.tensor(image.present, dtype=torch.long, device=feature_map.features.device)


def _likeliest(proposals: ScoredProposals, count: int, rng: np.random.Generator) -> Tensor:
    """The rows of the `count` proposals with the highest objectness. Ties are broken at random."""
    shuffled = torch.from_numpy(rng.permutation(len(proposals.boxes)))
    return shuffled[proposals.objectness[shuffled].argsort(descending=True, stable=True)[:count]]
