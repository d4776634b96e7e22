"""What calibration keeps of each box that it looks at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..bundles.graphs import MAX_BATCH_SIZE
from ..bundles.manifest import CloseUpSettings
from ..geometry import Boxes, Floats, Mask, Rows, box_sizes, clip
from ..priors import KINDS, KNOTS, MOVING, free_sides
from .closeup import MIN_SIDE, run_closeup
from .posterior import inward
from .scene import Scene

MAX_CALIBRATION_BOXES = 10_000
# For each class. Three boxes in four are tested, so that calibrating takes under two looks a box.
_MAX_JITTER_TESTS = 300
# Each side moves in or out by 5%. The sixteen ways are taken in turn, so nothing is random.
_JITTERS = 0.05 * np.array([[1 if 7 * row % 16 >> side & 1 else -1 for side in range(4)] for row in range(16)])
_MIN_SHIFT = 0.05
_EXACT, _NEAR, _ROUGH = KINDS.index("exact"), KINDS.index("near"), MOVING.index("rough")


class Evidence(NamedTuple):
    """Each array has a row for each box."""

    labels: NDArray[np.object_]
    kinds: Floats
    """(N, kinds): how well each kind of error fits."""
    knots: Floats
    """(N, moving kinds, 4, knots): each side's distribution, gathered to a prior's knots."""
    free: Mask
    """(N, 4): false for a side on the image's edge."""
    beats_jitter: Floats
    """1 if the box looks more exact than a slight jitter of itself, 0 if it does not, and NaN if it was not tested."""
    shifted: Mask
    """The box seems to lie beside its object: of two opposite sides, one is too far in and one too far out."""

    def select(self, rows: Mask) -> Evidence:
        return Evidence._make(column[rows] for column in self)


class EvidenceCollector:
    def __init__(self, closeup: CloseUpSettings) -> None:
        self._closeup, self._to_knots = closeup, bins_to_knots(closeup)
        self._images: list[list[Evidence]] = []
        self._seen: Counter[str] = Counter()
        self.room = MAX_CALIBRATION_BOXES
        """How many more boxes it will look at."""

    def add(self, scene: Scene, boxes: Boxes, labels: Sequence[str] | None = None) -> None:
        """Look at one image's xyxy pixel boxes. Those that are too thin, or on blank background, tell nothing."""
        self.reserve(scene, boxes, labels)()

    def reserve(self, scene: Scene, boxes: Boxes, labels: Sequence[str] | None = None) -> Callable[[], int]:
        """As `add`, but it returns the work for any thread to do. That returns the number of boxes looked at."""
        boxes, names = clip(boxes, scene.size), np.array([""] * len(boxes) if labels is None else labels, object)
        rows = np.flatnonzero(box_sizes(boxes).min(axis=1) >= MIN_SIDE)[: self.room]
        rows = rows[np.lexsort(boxes[rows].T)]
        boxes, names, numbers = boxes[rows], names[rows], np.zeros(len(rows), np.intp)
        for row, name in enumerate(names):  # Boxes are numbered within their class, over all images.
            numbers[row] = self._seen[name]
            self._seen[name] += 1
        self.room -= len(rows)
        self._images.append(parts := [])

        def look() -> int:
            for start in range(0, len(boxes), MAX_BATCH_SIZE):
                some = slice(start, start + MAX_BATCH_SIZE)
                parts.append(self._gather(scene, boxes[some], names[some], numbers[some]))
            return len(boxes)

        return look

    def evidence(self) -> Evidence | None:
        parts = [part for image in self._images for part in image]
        if not any(len(part.labels) for part in parts):
            return None
        return Evidence(*map(np.concatenate, zip(*parts, strict=True)))

    def _gather(self, scene: Scene, boxes: Boxes, labels: NDArray[np.object_], box_numbers: Rows) -> Evidence:
        count, free = len(boxes), free_sides(boxes, scene.size)
        # Every fourth box of a class is not tested.
        test_numbers = box_numbers - box_numbers // 4
        tested = (box_numbers % 4 < 3) & (test_numbers < _MAX_JITTER_TESTS) & free.any(axis=1)
        jittered = clip(boxes + _JITTERS[test_numbers % len(_JITTERS)] * free * inward(boxes), scene.size)
        both = np.vstack([boxes, jittered[tested]])
        output = run_closeup(scene, self._closeup, both, both)

        exactness = np.log(output.kinds[:, _EXACT] + 1e-30) - np.log(output.kinds[:, _NEAR] + 1e-30)
        beats_jitter = np.full(count, np.nan)
        beats_jitter[tested] = exactness[:count][tested] > exactness[count:]
        offsets = (output.sides[:count, _ROUGH] @ self._closeup.bins).reshape(count, 2, 2)
        shifted = ((offsets.max(axis=1) > _MIN_SHIFT) & (offsets.min(axis=1) < -_MIN_SHIFT)).any(axis=1)
        knots = (output.sides[:count] @ self._to_knots).astype(np.float32)
        return Evidence(labels, output.kinds[:count], knots, free, beats_jitter, shifted).select(~output.blank[:count])


def bins_to_knots(closeup: CloseUpSettings) -> Floats:
    """(bins, knots): each bin's part in its two nearest knots."""
    return np.stack([np.interp(closeup.bins, KNOTS, row) for row in np.eye(len(KNOTS))], axis=1)
