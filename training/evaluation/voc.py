"""PASCAL VOC 2007's measures. Boxes are continuous, which gives the overlaps of the devkit's inclusive pixels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from runtime import Detections
from runtime.datasets import Sample
from runtime.geometry import pairwise_iou

HIT_IOU = 0.5


def average_precisions(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, float]:
    """The 11-point AP of each class that has an object which is not difficult."""
    objects = Counter(
        label for each in samples for label, hard in zip(each.labels, each.difficult, strict=True) if not hard
    )
    verdicts = defaultdict(list)
    for sample, detections in zip(samples, found, strict=True):
        overlaps, taken = _overlaps(sample, detections), set()
        for row in np.argsort(-detections.scores, kind="stable"):
            # It is compared with its best object alone. If that is taken, it is wrong; if difficult, it does not count.
            best = int(overlaps[row].argmax()) if overlaps[row].max(initial=0) >= HIT_IOU else None
            if best is None or not sample.difficult[best]:
                verdicts[detections.labels[row]].append(
                    (detections.scores[row], best is not None and best not in taken)
                )
                taken.add(best)
    return {label: _eleven_points(verdicts[label], objects[label]) for label in sorted(objects)}


def corlocs(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, float]:
    """TS²C's CorLoc: of a class's images, the share whose best box for that class hits one of its objects.

    A difficult object does not make an image one of its class's, but a hit on it counts.
    """
    hits = defaultdict(list)
    for sample, detections in zip(samples, found, strict=True):
        overlaps = _overlaps(sample, detections)
        for label in {label for label, hard in zip(sample.labels, sample.difficult, strict=True) if not hard}:
            rows = [row for row, each in enumerate(detections.labels) if each == label]
            hits[label].append(bool(rows) and overlaps[max(rows, key=detections.scores.__getitem__)].max() >= HIT_IOU)
    return {label: float(np.mean(hits[label])) for label in sorted(hits)}


def _overlaps(sample: Sample, detections: Detections) -> np.ndarray:
    """(detections, objects), and 0 between two classes."""
    alike = np.array(detections.labels, str)[:, None] == np.array(sample.labels, str)
    overlaps: np.ndarray = pairwise_iou(detections.boxes.astype(np.float64), sample.boxes.astype(np.float64)) * alike
    return overlaps


def _eleven_points(verdicts: list[tuple[float, bool]], objects: int) -> float:
    right = np.cumsum([hit for _, hit in sorted(verdicts, key=lambda each: -each[0])])
    precision = right / np.arange(1, len(right) + 1)
    # In whole numbers, since 3 * 0.1 is more than 0.3.
    return float(np.mean([precision[10 * right >= tenths * objects].max(initial=0) for tenths in range(11)]))
