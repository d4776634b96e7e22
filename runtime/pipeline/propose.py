"""Boxes of likely objects, with no box to start from. Boxes here are in the pixels of the encoder's input."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..bundles.graphs import MAX_ZOOM
from ..bundles.manifest import Bundle
from ..geometry import Boxes, Floats, Size, area, box_sizes, clip, rescale
from ..priors import Prior
from .first_stage import forced, run_head, run_passes
from .nms import count_neighbours, nms, soft_nms
from .refine import refine_boxes
from .scene import Scene

# All of these were chosen on the tuning images. First, what the paper leaves open about its grid of seeds.
_SCALES = (0.125, 0.2, 0.32, 0.5)  # Fractions of the side of a square with the image's area.
_ASPECT_RATIOS = (0.5, 1.0, 2.0)
_STRIDE = 0.113  # A fraction of the same side.
_PASSES = 2

# Then the objectness method. It keeps many seeds, moves the best with the first stage, and gives a few a close-up.
_MAX_SEEDS = 1500
_SEED_NMS_IOU, _CLOSEUP_NMS_IOU = 0.7, 0.6
_HEAD_SCORE_WEIGHT = 0.35  # In a moved seed's score, which is a geometric mean of the head's score and its objectness.
_UNMOVED_SCORE_FACTOR = 0.05
_MOVED_SEED_PRIOR = Prior.of({"near": 1, "shaky": 1})
_MIN_SIDE = 2.0

# Then the second search, in an enlarged image.
_SURVEYED = 20  # This many of the first search's boxes decide whether to make it.
_SMALL_SIDE = 1 / 8  # A fraction of the short side at which the encoder sees an image.
_DOUBTFUL_SCORE = 0.35
_MIN_ZOOM = 1.5
_ZOOMED_WEIGHT = 0.9  # Parts of objects also pass for small objects.


class Ranked(NamedTuple):
    """Best first."""

    boxes: Boxes
    scores: Floats


def grid_seeds(size: Size) -> Boxes:
    """Boxes of several scales and shapes, spread evenly. Their number is about the same for any image."""
    square_side = np.sqrt(size[0] * size[1])
    centres = np.stack(np.meshgrid(*(_grid_positions(side, square_side * _STRIDE) for side in size)), axis=2).reshape(
        -1, 2
    )
    half_sizes = [
        square_side * scale / 2 * np.array([ratio**0.5, ratio**-0.5]) for scale in _SCALES for ratio in _ASPECT_RATIOS
    ]
    return clip(np.vstack([np.hstack([centres - half, centres + half]) for half in half_sizes], dtype=np.float32), size)


def _grid_positions(length: int, stride: float) -> Floats:
    count = max(1, round(length / stride))
    return (np.arange(count) + 0.5) * length / count


def by_agreement(scene: Scene, bundle: Bundle, count: int) -> Ranked:
    """UBBR section 4.4: seeds are moved again and again, and an object is where many of them end."""
    size = scene.input_size
    seeds = grid_seeds(size)
    boxes = run_passes(scene.backend, scene.features(), seeds, np.ones(len(seeds), bool), size, forced(_PASSES))
    boxes = boxes[box_sizes(boxes).min(axis=1) >= _MIN_SIDE]
    neighbours = count_neighbours(boxes, 0.7).astype(np.float64)
    rows, scores = soft_nms(boxes, neighbours, lambda overlaps: np.where(overlaps > 0.6, 0.1, 1), count)
    return Ranked(boxes[rows], scores)


def by_objectness(scene: Scene, bundle: Bundle, count: int, max_moved: int, max_closeups: int) -> Ranked:
    """The objectness head's boxes. If the objects seem small, it looks for more of them in an enlarged image."""
    found = _candidates(scene, bundle, max_moved, max_closeups)
    ranked = _ranked(*found, max(count, _SURVEYED))
    sides = bundle.resizing.short_side * np.array([_MIN_ZOOM, MAX_ZOOM])
    enlarged = Scene(
        scene.image, replace(bundle.resizing, short_side=int(np.clip(min(scene.size), *sides))), scene.backend
    )
    small_area = (_SMALL_SIDE * bundle.resizing.short_side) ** 2
    if enlarged.input_size != scene.input_size and _may_hold_small_objects(ranked, small_area):
        boxes, scores = _candidates(enlarged, bundle, max_moved, 0)
        boxes = clip(rescale(boxes, enlarged.input_size, scene.input_size), scene.input_size)
        small = area(boxes) < small_area
        ranked = _ranked(
            np.vstack([found[0], boxes[small]]), np.append(found[1], scores[small] * _ZOOMED_WEIGHT), count
        )
    return Ranked(ranked.boxes[:count], ranked.scores[:count])


def _may_hold_small_objects(ranked: Ranked, small_area: float) -> bool:
    """Whether most of what was found is small, or nothing much was found."""
    boxes, scores = ranked.boxes[:_SURVEYED], ranked.scores[:_SURVEYED]
    weights = np.square(scores)
    return bool(scores.max(initial=0) < _DOUBTFUL_SCORE or weights @ (area(boxes) < small_area) > weights.sum() / 2)


def _ranked(boxes: Boxes, scores: Floats, count: int) -> Ranked:
    rows, scores = soft_nms(boxes, scores, _duplicate_penalty, count)
    return Ranked(boxes[rows], scores)


def _candidates(scene: Scene, bundle: Bundle, max_moved: int, max_closeups: int) -> tuple[Boxes, Floats]:
    """Seeds and their scores. The best are moved and scored again, and the others only fill a long list."""
    backend, features = scene.backend, scene.features()
    predicted = backend.run("seeder", features=features)
    seeds, objectness = _usable(scene, *(each[0] for each in backend.download_all(list(predicted.values()))))
    kept = np.argsort(-objectness, kind="stable")[:_MAX_SEEDS]
    seeds, objectness = seeds[kept], objectness[kept]

    best = nms(seeds, objectness, _SEED_NMS_IOU, max_moved)
    moved, head_scores = run_head(backend, features, seeds[best], ("refined", "scores"))
    moved, scores = _usable(
        scene, moved, head_scores**_HEAD_SCORE_WEIGHT * objectness[best] ** (1 - _HEAD_SCORE_WEIGHT)
    )
    if bundle.closeup is not None and max_closeups:
        first = nms(moved, scores, _CLOSEUP_NMS_IOU, max_closeups)
        tight = refine_boxes(
            scene, bundle, scene.from_input(moved[first]), [(_MOVED_SEED_PRIOR, True)], independent=True
        )
        moved[first] = scene.to_input(tight.boxes)
    return np.vstack([moved, seeds]), np.concatenate([scores, objectness * _UNMOVED_SCORE_FACTOR])


def _duplicate_penalty(overlaps: Floats) -> Floats:
    """(1 - IoU^6)^2. This soft-NMS penalty drops copies of a better box, but spares a variant, which may be right."""
    cubes = overlaps * overlaps * overlaps
    return np.square(1 - cubes * cubes)


def _usable(scene: Scene, boxes: Boxes, scores: Floats) -> tuple[Boxes, Floats]:
    boxes = clip(boxes, scene.input_size)
    keep = (box_sizes(boxes).min(axis=1) >= _MIN_SIDE) & (scores > 0)
    return boxes[keep], scores[keep]


METHODS: dict[str, Callable[[Scene, Bundle, int], Ranked]] = {
    "objectness": partial(by_objectness, max_moved=32, max_closeups=2),
    "thorough": partial(by_objectness, max_moved=96, max_closeups=4),
    "paper": by_agreement,
}
