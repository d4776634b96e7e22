"""The loss of the first stage on windows."""

from __future__ import annotations

import torch
from torch import Tensor

from ..ops.box_coding import apply_deltas
from ..ops.losses import box_iou, iou_loss
from .data.looks import Looks
from .model.closeup import relative_to
from .model.window import WindowNet


def window_loss(model: WindowNet, looks: Looks) -> tuple[Tensor, Tensor]:
    """The loss, and the moved boxes' mean IoU."""
    with torch.autocast(looks.boxes.device.type, enabled=False):
        windows = model.windows(looks.boxes, looks.bounds)
        crops = model.crop(looks.tiles, windows, looks.bounds)
        boxes, targets = (relative_to(each, windows) * model.size for each in (looks.boxes, looks.targets))
    deltas = model.predict(crops, boxes)
    return iou_loss(deltas, boxes, targets), box_iou(apply_deltas(deltas.detach(), boxes), targets).mean()
