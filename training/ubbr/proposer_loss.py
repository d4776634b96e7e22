"""The losses for proposing: for predicting seed boxes, for moving them, and for scoring a moved box's quality."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from ..ops.box_coding import apply_deltas
from ..ops.losses import iou_loss
from .data.batches import Batch
from .model.first_stage import Head
from .model.seeder import Seeder, SeedPredictions

_CELLS_PER_OBJECT = 8
_CANDIDATES = 300
_NMS_IOU = 0.65
_MIN_IOU = 0.35  # A seed that overlaps every object less than this has no target to move to.
_MIN_SIDE = 4.0


class ProposerLosses(NamedTuple):
    loss: Tensor
    seed_loss: Tensor
    score_loss: Tensor


def proposer_losses(
    seeder: Seeder, head: Head, features: Tensor, batch: Batch, moved: Tensor, logits: Tensor, seeds_per_image: int
) -> ProposerLosses:
    """`moved` and `logits` are the head's outputs for the batch's own boxes. The head is also run on some seeds."""
    predictions = seeder.predict(features)
    with torch.autocast(features.device.type, enabled=False):
        seed_loss = _seed_loss(predictions, batch)
        seeds, image_index = _draw_seeds(predictions, batch, seeds_per_image)
    deltas, seed_logits = head.predict(features, seeds, image_index)
    assert seed_logits is not None
    with torch.autocast(features.device.type, enabled=False):
        seed_ious, rows = _best_match(seeds, image_index, batch)
        near = seed_ious >= _MIN_IOU
        move_loss = iou_loss(deltas[near], seeds[near], batch.objects[rows[near]]) if near.any() else deltas.sum() * 0
        all_moved = torch.cat([apply_deltas(deltas.detach(), seeds), moved])
        ious, _ = _best_match(all_moved, torch.cat([image_index, batch.image_index]), batch)
        losses = functional.binary_cross_entropy_with_logits(
            torch.cat([seed_logits, logits]).float(), _quality_target(ious), reduction="none"
        )
        # The batch's own boxes all lie on objects. They get less weight, or they would make objects seem too common.
        score_loss = losses[: len(seeds)].mean() + 0.25 * losses[len(seeds) :].mean()
    return ProposerLosses(0.5 * (seed_loss + score_loss + move_loss), seed_loss, score_loss)


def _quality_target(ious: Tensor) -> Tensor:
    """The fraction of the IoU thresholds from 0.4 to 0.9 that a box passes."""
    return ((ious - 0.4) * 2).clamp(0, 1)


def _seed_loss(predictions: SeedPredictions, batch: Batch) -> Tensor:
    """A focal loss whose target is a seed's IoU (Li et al., 2020), and generalised IoU on the chosen cells' boxes."""
    target_scores, targets = torch.zeros_like(predictions.logits), predictions.boxes.detach().clone()
    for image, (boxes, logits) in enumerate(zip(predictions.boxes.detach(), predictions.logits.detach(), strict=True)):
        objects = batch.objects[batch.object_index == image]
        target_scores[image], owners = _assign(boxes, logits.sigmoid(), predictions.centres, objects)
        targets[image] = objects[owners]
    chosen = target_scores > 0
    focal = functional.binary_cross_entropy_with_logits(predictions.logits, target_scores, reduction="none")
    focal = focal * (predictions.logits.sigmoid() - target_scores).square()
    box_losses = ops.generalized_box_iou_loss(predictions.boxes[chosen], targets[chosen])
    loss: Tensor = (2 * focal.sum() + 2 * box_losses @ target_scores[chosen]) / target_scores.sum().clamp(min=1)
    return loss


def _assign(boxes: Tensor, scores: Tensor, centres: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment (Feng et al., 2021): an object takes the cells inside it that predict it best.

    Returns each cell's target score, which is 0 for background, and the row of its object.
    """
    ious = ops.box_iou(objects, boxes)
    inside = ((centres > objects[:, None, :2]) & (centres < objects[:, None, 2:])).all(dim=2)
    alignment = scores.sqrt() * ious**4 * inside
    best = alignment.topk(min(_CELLS_PER_OBJECT, alignment.shape[1]), dim=1)
    alignment = torch.zeros_like(alignment).scatter(1, best.indices, best.values)
    owners = (ious * (alignment > 0)).argmax(dim=0)
    alignment = alignment * functional.one_hot(owners, len(objects)).T
    best_ious = (ious * (alignment > 0)).amax(dim=1, keepdim=True)
    return (alignment / alignment.amax(dim=1, keepdim=True).clamp(min=1e-12) * best_ious).sum(dim=0), owners


def _draw_seeds(predictions: SeedPredictions, batch: Batch, count: int) -> tuple[Tensor, Tensor]:
    """Sample seeds after NMS, as the runtime keeps them, favouring the best. Returns them and their image indices."""
    generator = torch.Generator(predictions.boxes.device).manual_seed(batch.number)
    height, width = batch.pixels.shape[1:3]
    drawn = []
    for boxes, logits in zip(predictions.boxes.detach(), predictions.logits.detach(), strict=True):
        best = logits.topk(min(_CANDIDATES, len(logits)))
        boxes = ops.clip_boxes_to_image(boxes[best.indices], (height, width))
        boxes[:, 2:] = torch.maximum(boxes[:, 2:], boxes[:, :2] + _MIN_SIDE)
        boxes = boxes[ops.nms(boxes, best.values, _NMS_IOU)]
        probabilities = 1 / (torch.arange(len(boxes), device=boxes.device) + 8)
        drawn.append(boxes[torch.multinomial(probabilities, min(count, len(boxes)), generator=generator)])
    index = torch.cat([torch.full((len(each),), image, device=each.device) for image, each in enumerate(drawn)])
    return torch.cat(drawn), index


def _best_match(boxes: Tensor, index: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """For each box, the IoU and the row of the object in its image that it overlaps most."""
    best = (ops.box_iou(boxes, batch.objects) * (index[:, None] == batch.object_index)).max(dim=1)
    return best.values, best.indices
