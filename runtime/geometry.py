"""Arithmetic on boxes. A box is a row of x1, y1, x2, y2 in continuous pixels; nothing here writes to its input."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.floating[Any]]
Floats = NDArray[np.floating[Any]]
Size = tuple[int, int]
"""Width, then height."""


def sides(boxes: Boxes) -> Boxes:
    """Width and height of each box: (..., 4) to (..., 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Boxes) -> Boxes:
    """Area of each box, and 0 for one that is inside out."""
    return np.maximum(sides(boxes), 0).prod(axis=-1)


def clip(boxes: Boxes, size: Size) -> Boxes:
    """The part of each box that lies inside an image."""
    return np.clip(boxes, 0, np.array(size * 2, dtype=boxes.dtype))


def rescale(boxes: Boxes, source: tuple[float, float], target: tuple[float, float]) -> Boxes:
    """Where boxes land when their image is resized from `source` to `target`."""
    return boxes * (np.array(target * 2) / np.array(source * 2)).astype(boxes.dtype)


def iou(a: Boxes, b: Boxes) -> Boxes:
    """Intersection over union, row by row, with broadcasting. Two empty boxes give 0."""
    overlap = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = np.maximum(overlap, 0).prod(axis=-1)
    return intersection / np.maximum(area(a) + area(b) - intersection, 1e-30)


def pairwise_iou(a: Boxes, b: Boxes) -> Boxes:
    """IoU of every box in `a` (N, 4) with every box in `b` (M, 4), as (N, M)."""
    return iou(a[:, None], b[None])
