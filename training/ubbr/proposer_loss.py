"""The losses for proposing: for predicting seed boxes, for moving them, and for scoring a moved box's quality.

Each step handles all of a batch's images at once. A loop over them would leave a GPU waiting.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from ..ops.box_coding import apply_deltas
from ..ops.losses import box_iou, iou_loss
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
    cells, scores = _assign(predictions, batch.objects, batch.object_index)
    logits = predictions.logits.flatten()
    target_scores = torch.zeros_like(logits).scatter_reduce(0, cells.flatten(), scores.flatten(), "amax")
    focal = functional.binary_cross_entropy_with_logits(logits, target_scores, reduction="none")
    focal = focal * (logits.sigmoid() - target_scores).square()
    boxes = predictions.boxes.flatten(0, 1)[cells]
    box_losses = ops.generalized_box_iou_loss(boxes, batch.objects[:, None].expand_as(boxes))
    loss: Tensor = (2 * focal.sum() + 2 * (box_losses * scores).sum()) / target_scores.sum().clamp(min=1)
    return loss


@torch.no_grad()
def _assign(predictions: SeedPredictions, objects: Tensor, image_index: Tensor) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment (Feng et al., 2021): an object takes the cells inside it that predict it best.

    Returns each object's cells, numbered through the whole batch, and their target scores. A cell that two objects
    want goes to the one that it overlaps more, and has a score of 0 for the other.
    """
    boxes, logits, centres = predictions
    ious = box_iou(objects[:, None], boxes[image_index])
    inside = ((centres > objects[:, None, :2]) & (centres < objects[:, None, 2:])).all(dim=2)
    alignment = logits.sigmoid().sqrt()[image_index] * ious**4 * inside
    alignment, cells = alignment.topk(min(_CELLS_PER_OBJECT, len(centres)), dim=1)
    ious, cells = ious.gather(1, cells) * (alignment > 0), cells + image_index[:, None] * len(centres)
    highest = torch.zeros_like(logits.flatten()).scatter_reduce(0, cells.flatten(), ious.flatten(), "amax")
    owned = ious == highest[cells]
    alignment, best_ious = alignment * owned, (ious * owned).amax(dim=1, keepdim=True)
    return cells, alignment / alignment.amax(dim=1, keepdim=True).clamp(min=1e-12) * best_ious


@torch.no_grad()
def _draw_seeds(predictions: SeedPredictions, batch: Batch, count: int) -> tuple[Tensor, Tensor]:
    """Sample seeds after NMS, as the runtime keeps them, favouring the best. Returns them and their image indices.

    This is Fast NMS (Bolya et al., 2019), in which a suppressed box still suppresses others.
    """
    generator = torch.Generator(predictions.boxes.device).manual_seed(batch.number)
    images, height, width = batch.pixels.shape[:3]
    best = predictions.logits.topk(min(_CANDIDATES, predictions.logits.shape[1])).indices
    boxes = ops.clip_boxes_to_image(predictions.boxes.take_along_dim(best[..., None], dim=1), (height, width))
    boxes[..., 2:] = torch.maximum(boxes[..., 2:], boxes[..., :2] + _MIN_SIDE)
    kept = box_iou(boxes[:, :, None], boxes[:, None]).triu(1).amax(dim=1) <= _NMS_IOU
    probabilities = kept / (kept.cumsum(dim=1) + 7) + 1e-9
    drawn = torch.multinomial(probabilities, min(count, boxes.shape[1]), generator=generator)
    index = torch.arange(images, device=drawn.device)[:, None].expand_as(drawn)
    return boxes[index, drawn].flatten(0, 1), index.flatten()


def _best_match(boxes: Tensor, index: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """For each box, the IoU and the row of the object in its image that it overlaps most."""
    best = (ops.box_iou(boxes, batch.objects) * (index[:, None] == batch.object_index)).max(dim=1)
    return best.values, best.indices
