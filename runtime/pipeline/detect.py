"""From proposals to detections. Boxes here are xyxy in the image's pixels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends import Backend, DeviceTensor
from ..backends.host_image import BackendImage
from ..bundles.graphs import MAX_BATCH_SIZE
from ..geometry import Boxes, Floats, Size, box_sizes, clip, rescale
from ..inputs.resizing import Resizing
from .nms import nms

_MAX_SCORED_AT_ONCE = 512
_MAX_CANDIDATES = 200_000  # Only the best are kept, so that memory does not follow proposals times classes.


class Found(NamedTuple):
    boxes: Boxes
    scores: Floats
    classes: NDArray[np.intp]

    def rows(self, index: NDArray[np.intp] | NDArray[np.bool_]) -> Found:
        return Found(self.boxes[index], self.scores[index], self.classes[index])


def backbone_features(backend: Backend, resizing: Resizing, image: BackendImage) -> DeviceTensor:
    return backend.run("trunk", pixels=image.resized(resizing.size_for(image.size)))["features"]


def score_proposals(
    backend: Backend, resizing: Resizing, image: BackendImage, proposals: Boxes, features: DeviceTensor = None
) -> Iterator[tuple[Boxes, Floats]]:
    """For a few proposals at a time, where the head moves them, and their (N, classes) scores.

    The backbone runs here, unless `features` already holds what `backbone_features` returned.
    """
    if not len(proposals):
        return
    size = resizing.size_for(image.size)
    if features is None:
        features = backbone_features(backend, resizing, image)
    boxes = rescale(proposals, image.size, size).astype(np.float32)

    def score(some: Boxes, rows: slice) -> tuple[Boxes, Floats]:
        predictions = backend.run("detector", features=features, boxes=some[rows])
        moved, scores = backend.download_all([predictions["refined"], predictions["scores"]])
        return clip(rescale(moved.astype(np.float64), size, image.size), image.size), scores

    for start in range(0, len(boxes), _MAX_SCORED_AT_ONCE):
        some = boxes[start : start + _MAX_SCORED_AT_ONCE]
        parts = backend.in_batches(partial(score, some), len(some), MAX_BATCH_SIZE)
        moved, scores = map(np.concatenate, zip(*parts, strict=True))
        yield moved, scores


def weighted(scored: Iterable[tuple[Boxes, Floats]], weights: Floats) -> Iterator[tuple[Boxes, Floats]]:
    """Multiply the scores of each proposal by its weight."""
    start = 0
    for boxes, scores in scored:
        yield boxes, scores * weights[start : start + len(boxes), None]
        start += len(boxes)


def candidates(scored: Iterable[tuple[Boxes, Floats]], min_score: float) -> Found:
    """Each pair of a box and a class that scores well enough."""
    parts, count = [Found(np.zeros((0, 4)), np.zeros(0, np.float32), np.zeros(0, np.intp))], 0
    for boxes, scores in scored:
        rows, classes = np.nonzero((scores >= min_score) & (box_sizes(boxes).min(axis=1) > 0)[:, None])
        parts.append(Found(boxes[rows], scores[rows, classes], classes))
        if (count := count + len(rows)) > 2 * _MAX_CANDIDATES:
            joined = Found(*map(np.concatenate, zip(*parts, strict=True)))
            parts, count = [joined.rows(np.argsort(-joined.scores, kind="stable")[:_MAX_CANDIDATES])], _MAX_CANDIDATES
    return Found(*map(np.concatenate, zip(*parts, strict=True)))


def batched_nms(found: Found, size: Size, iou_threshold: float, count: int) -> Found:
    """NMS within each class, best first. Each class is shifted apart from the others, so that one pass does all."""
    apart = found.boxes.astype(np.float64) + (found.classes * (max(size) + 1.0))[:, None]
    return found.rows(nms(apart, found.scores, iou_threshold, count))
