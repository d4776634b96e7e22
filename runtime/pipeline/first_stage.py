"""Running the first stage, UBBR's iterative refinement (section 4.3): passes of the head on one feature map."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..backends import Backend, DeviceTensor
from ..bundles.graphs import MAX_BATCH_SIZE
from ..bundles.manifest import Defaults
from ..geometry import Boxes, Floats, Size, box_sizes, clip, iou


def forced(iterations: int) -> Defaults:
    """Exactly this many passes for every box."""
    return Defaults(iterations, settle_iou=np.inf, min_side=0)


def run_passes(backend: Backend, features: DeviceTensor, boxes: Boxes, size: Size, rule: Defaults) -> Boxes:
    """Move float32 boxes that lie inside the encoder's input, whose size is `size`. Rows never affect each other."""
    boxes = boxes.copy()
    rows = box_sizes(boxes).min(axis=1) >= rule.min_side
    boxes[rows] = iterate(lambda some: run_head(backend, features, some)[0], boxes[rows], size, rule)
    return boxes


def iterate(
    run_pass: Callable[[Boxes], Boxes], boxes: Boxes, size: Size, rule: Defaults, first_pass: Boxes | None = None
) -> Boxes:
    """Move each box until it settles. `first_pass` is what `run_pass` gives for `boxes`, if that is already known."""
    boxes, active = boxes.copy(), np.arange(len(boxes))
    for number in range(rule.iterations):
        if not len(active):
            break
        moved = clip(run_pass(boxes[active]) if number or first_pass is None else first_pass, size)
        # A box that was pushed off the image keeps its last position.
        accepted = (box_sizes(moved).min(axis=1) > 0) & (iou(moved, boxes[active]) < rule.settle_iou)
        active = active[accepted]
        boxes[active] = moved[accepted]
    return boxes


def run_head(
    backend: Backend, features: DeviceTensor, boxes: Boxes, outputs: Sequence[str] = ("refined",)
) -> list[Floats]:
    """One pass. Each of the named outputs has a row for each box."""
    results = [np.empty(boxes.shape if name == "refined" else len(boxes), np.float32) for name in outputs]

    def run_batch(rows: slice) -> None:
        predictions = backend.run("head", features=features, boxes=boxes[rows])
        for result, each in zip(results, backend.download_all([predictions[name] for name in outputs]), strict=True):
            result[rows] = each

    backend.in_batches(run_batch, len(boxes), min(2 * backend.batch_size, MAX_BATCH_SIZE))
    return results
