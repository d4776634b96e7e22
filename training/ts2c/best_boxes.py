"""From a detector's scores on a training image to the boxes that retraining takes as true."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_iou, nms

from ..recipes.ts2c_schema import RetrainRecipe
from .losses import PseudoBoxes

_NMS_IOU, _VOTE_IOU = 0.3, 0.6
_MAX_INSIDE = 0.5  # Two boxes are nested if they share this fraction of the smaller one.


def best_boxes(boxes: Tensor, scores: Tensor, present: Sequence[int], recipe: RetrainRecipe) -> PseudoBoxes:
    """The best box for each class present, and others that score nearly as well elsewhere. Scores are (N, classes)."""
    rows: list[int] = []
    classes: list[int] = []
    for number in present:
        column = scores[:, number]
        near = torch.where(column >= column.max() * recipe.runners_up)[0]
        found = _without_nested(boxes, near[nms(boxes[near], column[near], _NMS_IOU)].tolist())
        rows, classes = rows + found, classes + [number] * len(found)
    best = vote(boxes[rows], boxes, scores[:, classes].T) if recipe.vote else boxes[rows]
    return PseudoBoxes(best, torch.tensor(classes, dtype=torch.long), scores[rows, classes])


def vote(chosen: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
    """Replace each chosen box by the mean of the boxes that overlap it well, weighted by the (chosen, N) scores."""
    votes = (box_iou(chosen, boxes) >= _VOTE_IOU) * scores
    totals = votes.sum(dim=1, keepdim=True)
    return torch.where(totals > 0, votes.double() @ boxes.double() / totals, chosen).to(chosen.dtype)


def _without_nested(boxes: Tensor, rows: list[int]) -> list[int]:
    """Of `rows`, best first, drop a box that is nested with a better one: it is a part of that object, or a group."""
    kept = rows[:1]
    for row in rows[1:]:
        box, better = boxes[row], boxes[kept]
        shared = (torch.minimum(box[2:], better[:, 2:]) - torch.maximum(box[:2], better[:, :2])).clamp(min=0).prod(1)
        smaller = torch.minimum((box[2:] - box[:2]).prod(), (better[:, 2:] - better[:, :2]).prod(1))
        if (shared < _MAX_INSIDE * smaller).all():
            kept.append(row)
    return kept
