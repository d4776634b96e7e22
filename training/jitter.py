"""Input boxes made from true ones, for training and for measuring."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from runtime.errors import InputError
from runtime.geometry import Boxes, Size, clip, iou, pairwise_iou, sides

if TYPE_CHECKING:  # Measuring needs `jitter` on an install without the train extra.
    from .recipe import BoxKind, BoxRecipe

KINDS: tuple[BoxKind, ...] = ("rough", "sloppy", "near", "exact")
# How far each side moves outward, as a share of the box.
_SIDE_MOVES = {"sloppy": (-0.05, 0.25), "near": (-0.08, 0.08), "exact": (0.0, 0.0)}


def jitter(
    truth: Boxes,
    kind: BoxKind,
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


def training_pairs(
    truth: Boxes, weights: Boxes, size: Size, rng: np.random.Generator, recipe: BoxRecipe
) -> tuple[Boxes, Boxes]:
    """Input boxes for one image, and the target of each: the true box that it overlaps most (equation 3).

    Each object gets `per_object` boxes. Where that passes `per_image`, objects are drawn by their weights instead.
    """
    sources = np.repeat(np.arange(len(truth)), recipe.per_object)
    if recipe.per_image is not None and len(sources) > recipe.per_image:
        sources = rng.choice(len(truth), recipe.per_image, p=weights / weights.sum())
    shares = np.array([recipe.kinds.get(kind, 0.0) for kind in KINDS])
    kinds = rng.choice(len(KINDS), len(sources), p=shares / shares.sum())
    rough = (recipe.alpha, recipe.beta, recipe.t)
    boxes = np.vstack([jitter(truth[sources[kinds == n]], kind, size, rng, *rough) for n, kind in enumerate(KINDS)])
    boxes = boxes[sides(boxes).min(axis=1) > 0]  # With t = 0, a box can miss the image altogether.
    return boxes, truth[pairwise_iou(boxes, truth).argmax(axis=1)]
