"""The losses of the detection branch: WSDDN's, OICR's refinements, and Fast R-CNN's."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from ..ops.losses import smooth_l1_loss
from ..recipes.ts2c_schema import OicrRecipe
from .model.predictions import BoxPredictions

_FOREGROUND_IOU = 0.5


class PseudoBoxes(NamedTuple):
    """Boxes that are used as if they were true: (K, 4), with each one's class and its weight in the loss."""

    boxes: Tensor
    classes: Tensor
    weights: Tensor


class Targets(NamedTuple):
    """For each proposal: its label (0 for background, else 1 + its class), its weight, and its pseudo box."""

    labels: Tensor
    weights: Tensor
    boxes: Tensor


def choose_pseudo_boxes(scores: Tensor, boxes: Tensor, present: Tensor, bonus: Tensor) -> PseudoBoxes:
    """For each class present, the proposal with the best (N, classes) score. Two classes never share one.

    `bonus` is (present, N), added to the log of a score: minus infinity outside a class's pool.
    """
    log_scores, rows = scores[:, present].T.clamp(min=1e-30).log() + bonus, []
    for each in log_scores:
        rows.append(each.argmax())
        log_scores[:, rows[-1]] = -torch.inf
    chosen = torch.stack(rows)
    return PseudoBoxes(boxes[chosen], present, scores[chosen, present])


def assign(boxes: Tensor, pseudo_boxes: PseudoBoxes, ignore_iou: float) -> Targets:
    """Match each proposal to the pseudo box that it overlaps most, and give it that box's weight.

    A proposal whose IoU is under `ignore_iou` gets no weight. With no pseudo box, all proposals are background.
    """
    if not len(pseudo_boxes.boxes):
        return Targets(boxes.new_zeros(len(boxes)).long(), boxes.new_ones(len(boxes)), boxes)
    overlaps, nearest = box_iou(boxes, pseudo_boxes.boxes).max(dim=1)
    labels = (pseudo_boxes.classes[nearest] + 1) * (overlaps >= _FOREGROUND_IOU)
    return Targets(labels, pseudo_boxes.weights[nearest] * (overlaps >= ignore_iou), pseudo_boxes.boxes[nearest])


def class_loss(logits: Tensor, targets: Targets) -> Tensor:
    losses = functional.cross_entropy(logits, targets.labels, reduction="none") * targets.weights
    return losses.sum() / (targets.weights > 0).sum().clamp(min=1)


def box_loss(deltas: Tensor, boxes: Tensor, targets: Targets) -> Tensor:
    """As in Fast R-CNN, the loss is summed over the foreground proposals and divided by the count of all."""
    foreground = targets.labels > 0
    if not foreground.any():
        return deltas.sum() * 0
    foreground_fraction = targets.weights[foreground].sum() / (targets.weights > 0).sum().clamp(min=1)
    return smooth_l1_loss(deltas[foreground], boxes[foreground], targets.boxes[foreground]) * foreground_fraction


def weak_losses(
    predictions: BoxPredictions, boxes: Tensor, present: Tensor, bonus: Tensor, recipe: OicrRecipe
) -> dict[str, Tensor]:
    """WSDDN learns from the image's labels. Each refinement learns from the best boxes of the one before."""
    assert predictions.evidence is not None
    probabilities = predictions.evidence.sum(dim=0).clamp(1e-6, 1 - 1e-6)
    truth = torch.zeros_like(probabilities).index_fill_(0, present, 1)
    # Not binary_cross_entropy, which CUDA's autocast refuses.
    losses = {"image": -torch.where(truth > 0, probabilities, 1 - probabilities).log().mean()}
    teacher = predictions.evidence.detach()
    for number, logits in enumerate(predictions.logits.unbind(1), 1):
        if len(present):
            pseudo_boxes = choose_pseudo_boxes(teacher, boxes, present, bonus)
        else:
            pseudo_boxes = PseudoBoxes(boxes[:0], present, truth[:0])
        targets = assign(boxes, pseudo_boxes, recipe.ignore_iou)
        losses[f"refinement_{number}"] = class_loss(logits, targets) * (recipe.first_weight if number == 1 else 1)
        teacher = logits.detach().softmax(dim=1)[:, 1:]
    if predictions.deltas is not None:
        losses["boxes"] = box_loss(predictions.deltas, boxes, targets)
    return losses
