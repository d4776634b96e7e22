"""Finding out whether a set's boxes follow its images' EXIF rotation, where the stated sizes cannot tell.

YOLO labels state no size, and some labelling tools ignore the rotation while others apply it. So a sample of the
rotated images is shown to the model both ways, and the way in which the boxes lie on objects is taken.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..datasets import Sample
from ..datasets.alignment import ORIENTATIONS, Alignment, Orientation, align, in_frame, open_aligned
from ..datasets.embedded_images import stored_header
from ..datasets.paths import is_file
from ..errors import InputError
from ..geometry import box_sizes, clip
from ..pipeline.closeup import MIN_SIDE, run_closeup
from ..priors import KINDS
from ..refiner import Refiner
from ..system.ordered_map import ordered_map

_MAX_IMAGES, _MAX_BOXES = 40, 8
_MAX_LOG_ODDS = 3.0  # So that no one box decides.
_MIN_EVIDENCE = {"upright": 1.0, "stored": 2.0}  # Most tools apply the rotation, so that needs less proof.
_MAX_DISSENT = 0.15


def find_orientation(refiner: Refiner, samples: Sequence[Sample]) -> Orientation | None:
    """How to read the images whose size cannot tell, or None if that stays in doubt. The first few are examined."""
    alignments = list(map(_alignment, samples))
    ambiguous = [sample for sample, each in zip(samples, alignments, strict=True) if each and each.ambiguous]
    if not ambiguous:
        return "upright"
    if refiner.bundle.closeup is not None:
        votes = np.array(list(ordered_map(lambda each: _vote(refiner, each), ambiguous[:_MAX_IMAGES], refiner.workers)))
        for orientation, support in zip(ORIENTATIONS, (votes, -votes), strict=True):
            if support.sum() / len(support) ** 0.5 >= _MIN_EVIDENCE[orientation]:
                return orientation if (support < -_MAX_LOG_ODDS).mean() <= _MAX_DISSENT else None
    proven = {each.orientation for each in alignments if each and each.rotated and not each.ambiguous}
    return proven.pop() if len(proven) == 1 else None


def _alignment(sample: Sample) -> Alignment | None:
    try:
        return align(sample, stored_header(sample.path)) if is_file(sample.path) else None
    except InputError:  # It is named when its turn comes to be refined.
        return None


def _vote(refiner: Refiner, sample: Sample) -> float:
    """Positive if the boxes fit the upright image better than the stored pixels."""
    try:
        upright, stored = (_fit(refiner, sample, each) for each in ORIENTATIONS)
    except InputError:
        return 0.0
    return upright - stored


def _fit(refiner: Refiner, sample: Sample, orientation: Orientation) -> float:
    """The mean log-odds that a box was drawn on an object, and not dropped at random."""
    assert refiner.bundle.closeup is not None
    image, alignment = open_aligned(sample, orientation)
    boxes = clip(alignment.on_image(in_frame(sample, alignment.frame)), image.size)
    boxes = boxes[box_sizes(boxes).min(axis=1) >= MIN_SIDE][:_MAX_BOXES]
    if not len(boxes):
        return -_MAX_LOG_ODDS
    output = run_closeup(refiner.scene_of(image, "rgb"), refiner.bundle.closeup, boxes, boxes)
    at_random = output.kinds[:, KINDS.index("rough")].clip(1e-9, 1 - 1e-9)
    log_odds = np.log((1 - at_random) / at_random).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return float(np.where(output.blank, -_MAX_LOG_ODDS, log_odds).mean())
