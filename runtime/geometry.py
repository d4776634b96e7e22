"""Arithmetic on boxes. A box is a row of x1, y1, x2, y2 in continuous pixels; nothing here writes to its input."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.floating[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Size = tuple[int, int]
"""Width, then height."""

# 1, 2, 3, 4, 6, 8, 12 and so on. There are few, so that boxes of similar size can share one reduced image.
_FACTORS = np.unique([base << power for base in (1, 3) for power in range(28)])


def box_sizes(boxes: Boxes) -> Boxes:
    """Width and height of each box: (..., 4) to (..., 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def enlarged(boxes: Boxes, factor: float | Floats) -> Boxes:
    """The boxes scaled about their centres."""
    growth = box_sizes(boxes) * (factor - 1) / 2
    return boxes + np.concatenate([-growth, growth], axis=-1)


def area(boxes: Boxes) -> Boxes:
    """Area of each box, and 0 for one that is inside out."""
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def clip(boxes: Boxes, size: Size) -> Boxes:
    """The part of each box that lies inside an image."""
    return np.minimum(np.maximum(boxes, 0), np.array(size * 2, boxes.dtype, like=boxes))


def pad(boxes: Boxes, margin: float, size: Size) -> Boxes:
    """Each box grown by `margin` pixels a side, as far as the image reaches."""
    return clip(boxes + np.array([-1, -1, 1, 1]) * float(margin), size)


def rescale(boxes: Boxes, source: tuple[float, float], target: tuple[float, float]) -> Boxes:
    """Where boxes land when their image is resized from `source` to `target`."""
    return boxes * (np.array(target * 2, like=boxes) / np.array(source * 2, like=boxes)).astype(boxes.dtype)


def relative_to(boxes: Boxes, frames: Boxes) -> Boxes:
    """The boxes in coordinates where each one's frame spans 0 to 1."""
    sizes = box_sizes(frames)
    return (boxes - frames[..., [0, 1, 0, 1]]) / np.concatenate([sizes, sizes], axis=-1)


def reduced_regions(
    windows: Boxes, size: Size, max_side: float, border: int = 0
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The regions and factors for `BackendImage.tiles` that cover these xyxy windows, in an image of this size.

    Each window is reduced until it spans at most `max_side` pixels, and then gets a `border` of reduced pixels.
    """
    factors = np.asarray(_FACTORS, like=windows)[np.searchsorted(_FACTORS, box_sizes(windows) / max_side)]
    low = np.maximum(np.floor(windows[:, :2] / factors) - border, 0)
    high = np.minimum(np.ceil(windows[:, 2:] / factors) + border, np.ceil(size / factors))
    return np.concatenate([low, high], axis=1).astype(np.int64), factors


def largest_move(given: Boxes, moved: Boxes) -> Floats:
    """How far each box's side that moved furthest has moved, as a fraction of the given width or height."""
    sizes = np.maximum(box_sizes(given), 1)
    return (np.abs(moved - given) / np.concatenate([sizes, sizes], axis=-1)).max(axis=-1)


def intersection(a: Boxes, b: Boxes) -> Floats:
    """The area that two boxes share, row by row, with broadcasting."""
    # Column by column, as NumPy is slow on an innermost axis of two.
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: Boxes, b: Boxes) -> Floats:
    """Intersection over union, row by row, with broadcasting. Two empty boxes give 0."""
    shared = intersection(a, b)
    return shared / np.maximum(area(a) + area(b) - shared, 1e-30)


def pairwise_iou(a: Boxes, b: Boxes) -> Boxes:
    """IoU of every box in `a` (N, 4) with every box in `b` (M, 4), as (N, M)."""
    return iou(a[:, None], b[None])
