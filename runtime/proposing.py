"""Boxes of likely objects, with no box to start from. Boxes here are in the pixels of the encoder's input."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .geometry import Boxes, Floats, Size, clip, sides
from .passes import forced, run_head, run_passes
from .scene import Scene
from .suppression import count_neighbours, nms, soft_nms

# The paper leaves its seeds and passes open. These were chosen on the tuning images.
_SCALES = (0.125, 0.2, 0.32, 0.5)  # Of the side of a square as large as the picture.
_RATIOS = (0.5, 1.0, 2.0)
_STRIDE = 0.113  # Of that side.
_PASSES = 2

_LEAST_SIDE = 2.0
_MOVED = 128
_MET_IOU = 0.75


class Ranked(NamedTuple):
    """Best first."""

    boxes: Boxes
    scores: Floats


def grid_seeds(size: Size) -> Boxes:
    """Boxes of several scales and shapes, spread evenly. Their number is about the same for any picture."""
    whole = np.sqrt(size[0] * size[1])
    centres = np.stack(np.meshgrid(*(_spread(side, whole * _STRIDE) for side in size)), axis=2).reshape(-1, 2)
    halves = [whole * scale / 2 * np.array([ratio**0.5, ratio**-0.5]) for scale in _SCALES for ratio in _RATIOS]
    return clip(np.vstack([np.hstack([centres - half, centres + half]) for half in halves], dtype=np.float32), size)


def _spread(length: int, stride: float) -> Floats:
    count = max(1, round(length / stride))
    return (np.arange(count) + 0.5) * length / count


def by_agreement(scene: Scene, count: int) -> Ranked:
    """UBBR section 4.4: seeds are moved again and again, and an object is where many of them end."""
    size = scene.input_size
    boxes = run_passes(scene.backend, scene.features(), grid_seeds(size), size, forced(_PASSES))
    boxes = boxes[sides(boxes).min(axis=1) >= _LEAST_SIDE]
    neighbours = count_neighbours(boxes, 0.7).astype(np.float64)
    rows, scores = soft_nms(boxes, neighbours, lambda overlaps: np.where(overlaps > 0.6, 0.1, 1), count)
    return Ranked(boxes[rows], scores)


def by_objectness(scene: Scene, count: int) -> Ranked:
    """The objectness head guesses seeds. The best are moved and scored again, and the others fill the list."""
    backend, features = scene.backend, scene.features()
    guessed = backend.run("seeder", features=features)
    seeds, objectness = _usable(scene, *(backend.download(guessed[name])[0] for name in ("seeds", "objectness")))
    best = nms(seeds, objectness, _MET_IOU, _MOVED)
    answers = run_head(backend, features, seeds[best], ("refined", "scores"))
    moved, rightness = _usable(scene, answers[0], np.sqrt(answers[1] * objectness[best]))
    boxes, scores = np.vstack([moved, seeds]), np.concatenate([rightness, objectness * 0.3])
    rows, scores = soft_nms(boxes, scores, lambda overlaps: (1 - overlaps**3).clip(0) ** 3, count)
    return Ranked(boxes[rows], scores)


def _usable(scene: Scene, boxes: Boxes, scores: Floats) -> tuple[Boxes, Floats]:
    boxes = clip(boxes, scene.input_size)
    keep = (sides(boxes).min(axis=1) >= _LEAST_SIDE) & (scores > 0)
    return boxes[keep], scores[keep]


METHODS: dict[str, Callable[[Scene, int], Ranked]] = {"objectness": by_objectness, "paper": by_agreement}
