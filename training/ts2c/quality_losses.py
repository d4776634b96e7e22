"""The losses of the heads that learn what a box shows apart from how well it fits."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from ..ops.losses import smooth_l1_loss
from .losses import PseudoBoxes
from .model.predictions import QualityPredictions

WEIGHT_PENALTY = 0.1
"""On a box classifier's squared weights. It is divided by the number of images, so it matters if they are few."""
_OBJECTNESS_POWER = 2
_NO_QUALITY_IOU, _FULL_QUALITY_IOU = 0.3, 0.8
_MIN_IOU = 0.03  # A box that overlaps every pseudo box by less may lie on an object that was missed.
_MIN_IOU_TO_MOVE, _BOX_LOSS_WEIGHT = 0.45, 0.2
_JITTERS = (0.12, 0.3) * 3  # The deviation of the edges of each copy of a pseudo box, as a fraction of its size.
_MAX_JITTER = 0.4


def image_logits(box_logits: Tensor, objectness: Tensor) -> Tensor:
    """(..., classes) from (..., N, classes): a soft maximum over the boxes, in which likely objects count most."""
    log_weights = (objectness.clamp(min=1e-6).log() * _OBJECTNESS_POWER).log_softmax(dim=-1)
    return (box_logits + log_weights[..., None]).logsumexp(dim=-2)


def label_loss(box_logits: Tensor, objectness: Tensor, present: Tensor) -> Tensor:
    logits = image_logits(box_logits, objectness)
    truth = torch.zeros_like(logits).index_fill_(0, present, 1)
    return functional.binary_cross_entropy_with_logits(logits, truth, reduction="sum")


def jittered(boxes: Tensor, rng: np.random.Generator) -> Tensor:
    """Several copies of each box, with their edges moved at random."""
    shifts = rng.normal(size=(len(_JITTERS), *boxes.shape)) * np.reshape(_JITTERS, (-1, 1, 1))
    sizes = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    return (boxes + sizes * torch.from_numpy(shifts.clip(-_MAX_JITTER, _MAX_JITTER)).float()).flatten(0, 1)


def draw_near(boxes: Tensor, pseudo_boxes: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """The rows of at most `count` boxes, each drawn with a probability that follows its IoU with a pseudo box."""
    if not len(pseudo_boxes):
        return torch.zeros(0, dtype=torch.long)
    overlaps = box_iou(boxes, pseudo_boxes).amax(dim=1)
    keys = torch.from_numpy(rng.exponential(size=len(boxes))) / overlaps
    return keys.argsort()[: min(count, int((overlaps >= _MIN_IOU).sum()))]


def fit_losses(predictions: QualityPredictions, boxes: Tensor, pseudo_boxes: PseudoBoxes) -> dict[str, Tensor]:
    """Each box learns how well it fits the nearest pseudo box, and how to move onto it."""
    if not len(boxes):
        return {}
    overlaps, nearest = box_iou(boxes, pseudo_boxes.boxes).max(dim=1)
    quality = ((overlaps - _NO_QUALITY_IOU) / (_FULL_QUALITY_IOU - _NO_QUALITY_IOU)).clamp(0, 1)[:, None]
    columns = functional.pad(pseudo_boxes.classes[nearest, None] + 1, (1, 0))
    logits, weights = predictions.quality_logits.gather(1, columns), pseudo_boxes.weights[nearest, None]
    losses = {"quality": functional.binary_cross_entropy_with_logits(logits, quality.expand(-1, 2), weights)}
    if (near := overlaps >= _MIN_IOU_TO_MOVE).any():
        loss = smooth_l1_loss(predictions.deltas[near], boxes[near], pseudo_boxes.boxes[nearest[near]])
        losses["boxes"] = loss * weights[near].mean() * _BOX_LOSS_WEIGHT
    return losses
