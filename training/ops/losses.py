"""The two regression losses that the UBBR paper compares. Each is a mean over boxes."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .box_coding import DELTA_STDS, apply_deltas, get_deltas


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Row-by-row IoU of (..., 4) boxes that broadcast, with a gradient."""
    overlap = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    intersection = overlap[..., 0] * overlap[..., 1]
    area_a, area_b = ((box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (a, b))
    return intersection / (area_a + area_b - intersection)


def iou_loss(deltas: Tensor, boxes: Tensor, targets: Tensor) -> Tensor:
    """-ln(IoU + eps): UBBR's algorithm 1 and equation 3. The paper prints it without the minus sign."""
    return -torch.log(box_iou(apply_deltas(deltas, boxes), targets) + 1e-6).mean()


def smooth_l1_loss(deltas: Tensor, boxes: Tensor, targets: Tensor) -> Tensor:
    """Fast R-CNN's loss, on offsets divided by their standard deviations."""
    stds = boxes.new_tensor(DELTA_STDS)
    predicted_deltas, true_deltas = deltas.to(boxes.dtype) / stds, get_deltas(boxes, targets) / stds
    return functional.smooth_l1_loss(predicted_deltas, true_deltas, reduction="none").sum(dim=1).mean()


LOSSES = {"iou": iou_loss, "smooth_l1": smooth_l1_loss}
