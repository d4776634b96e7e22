"""Running the first stage, UBBR's iterative refinement (section 4.3): passes of the head on one feature map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..backends import Backend, DeviceTensor
from ..bundles.graphs import MAX_BATCH_SIZE
from ..bundles.manifest import Defaults
from ..geometry import Boxes, Floats, Mask, Size, box_sizes, clip, iou
from .rows import repeat_on_rows


def forced(iterations: int, step_decay: float = 1.0) -> Defaults:
    """Exactly this many passes for every box."""
    return Defaults(iterations, settle_iou=np.inf, min_side=0, step_decay=step_decay)


def run_passes(
    backend: Backend,
    features: DeviceTensor,
    boxes: Boxes,
    active: Mask,
    size: Size,
    rule: Defaults,
    first_pass: Boxes | None = None,
) -> Boxes:
    """Move the active float32 boxes, which lie inside the encoder's input of this `size`. No row affects another."""
    active = active & (box_sizes(boxes).min(axis=1) >= rule.min_side)
    return iterate(lambda some: run_head(backend, features, some)[0], boxes, active, size, rule, first_pass)


class _Moving(NamedTuple):
    boxes: Boxes
    steps: Floats
    """(N, 1): the fraction of the way to its result that the next pass goes."""


def iterate(
    run_pass: Callable[[Boxes], Boxes],
    boxes: Boxes,
    active: Mask,
    size: Size,
    rule: Defaults,
    first_pass: Boxes | None = None,
) -> Boxes:
    """Move each active box until it settles. `first_pass` is what `run_pass` gives for `boxes`, if that is known."""

    def settle(before: _Moving, result: Boxes) -> tuple[_Moving, Mask]:
        result = clip(result, size)
        # A box that was pushed off the image keeps its last position.
        accepted = (box_sizes(result).min(axis=1) > 0) & (iou(result, before.boxes) < rule.settle_iou)
        after = result + (1 - before.steps) * (before.boxes - result)
        return _Moving(np.where(accepted[:, None], after, before.boxes), before.steps * rule.step_decay), accepted

    moving, rounds = _Moving(boxes, active[:, None].astype(boxes.dtype)), rule.iterations
    if first_pass is not None and rounds:
        moving, active = settle(moving, np.where(active[:, None], first_pass, 0))  # No empty box is accepted.
        rounds -= 1
    return repeat_on_rows(active, moving, lambda some: settle(some, run_pass(some.boxes)), rounds).boxes


def run_head(
    backend: Backend, features: DeviceTensor, boxes: Boxes, outputs: Sequence[str] = ("refined",)
) -> list[Floats]:
    """One pass. Each of the named outputs has a row for each box."""

    def run_batch(rows: slice) -> list[Floats]:
        predictions = backend.run("head", features=features, boxes=boxes[rows])
        return backend.download_all([predictions[name] for name in outputs])

    batches = backend.in_batches(run_batch, boxes.shape[0], min(2 * backend.batch_size, MAX_BATCH_SIZE))
    if not batches:
        return [np.empty((0, 4) if name == "refined" else 0, np.float32) for name in outputs]
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
