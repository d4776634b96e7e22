"""Undoing the blur of a feature map.

A cell that an object only touches still looks like that object. So on the map, an object is larger than it is in the
image, and a detector that learnt from labels alone picks boxes that are too large.
"""

from __future__ import annotations

import torch
from torch import Tensor

_MAX_TRIM = 0.2  # Of a box's width or height, for each side.


def trimmed(boxes: Tensor, features: Tensor, stride: int, cells: float) -> Tensor:
    """Move each side of the boxes inward by this many cells of the (1, C, H, W) map.

    Nothing blurs beyond the image, so a side moves no further than its distance from the image's edge.
    """
    if not cells:
        return boxes
    low, high = boxes[:, :2], boxes[:, 2:]
    height, width = features.shape[2:]
    beyond = torch.cat([width * stride - boxes[:, 2:3], height * stride - boxes[:, 3:]], dim=1)
    step = ((high - low) * _MAX_TRIM).clamp(max=cells * stride)
    return torch.cat([low + step.minimum(low.clamp(min=0)), high - step.minimum(beyond.clamp(min=0))], dim=1)
