"""Input boxes made from true ones, for training and for measuring."""

from __future__ import annotations

import numpy as np

from runtime.errors import InputError
from runtime.geometry import Boxes, Size, clip, iou, sides

# How far each side moves outward, as a share of the box.
_SIDE_MOVES = {"sloppy": (-0.05, 0.25), "near": (-0.08, 0.08), "shaky": (-0.25, 0.25), "exact": (0.0, 0.0)}
_STEADY_SIDES = 0.4  # The share of a shaky box's sides that move a tenth as far.


def jitter(
    truth: Boxes,
    kind: str,
    size: Size,
    rng: np.random.Generator,
    alpha: float = 0.35,
    beta: float = 0.5,
    t: float = 0.3,
) -> Boxes:
    """One box of this kind for each true box, clipped to the image. `alpha`, `beta` and `t` shape the rough kind."""
    if kind == "rough":
        return clip(_rough(truth, rng, alpha, beta, t), size)
    moves = rng.uniform(*_SIDE_MOVES[kind], size=truth.shape) * np.tile(sides(truth), 2) * (-1, -1, 1, 1)
    if kind == "shaky":
        moves[rng.random(truth.shape) < _STEADY_SIDES] *= 0.1
    return clip((truth + moves).astype(truth.dtype), size)


def _rough(truth: Boxes, rng: np.random.Generator, alpha: float, beta: float, t: float) -> Boxes:
    """UBBR's equations 1 and 2. A box whose IoU is under t is drawn again."""
    boxes, todo = truth.copy(), np.arange(len(truth))
    for _ in range(10_000):
        if not len(todo):
            return boxes
        true_sides = sides(truth[todo])
        centres = truth[todo, :2] + true_sides * (0.5 + rng.uniform(-alpha, alpha, true_sides.shape))
        scales = np.exp(rng.uniform(np.log(1 - beta), np.log(1 + beta), true_sides.shape))
        half = true_sides * scales / 2
        boxes[todo] = np.hstack([centres - half, centres + half])
        todo = todo[iou(boxes[todo], truth[todo]) < t]
    raise InputError(f"almost no random box reaches IoU {t}; lower boxes.t, boxes.alpha or boxes.beta")
