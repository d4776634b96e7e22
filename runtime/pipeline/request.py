"""A call's options, and the conversion between the caller's boxes and the pipeline's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..bundles.manifest import Bundle
from ..geometry import Boxes, Size, box_sizes, pad
from ..inputs.box_formats import BoxForm
from ..inputs.checks import check_count, check_margin, check_max_move
from ..priors import Prior
from ..results import Refinement
from .crops import max_reduction
from .refine import RefinedBoxes, refine_boxes
from .scene import Scene

MAX_ITERATIONS = 100


@dataclass(frozen=True)
class Request:
    """The checked options of a call. It converts the caller's boxes for `refine_boxes`, and converts back."""

    bundle: Bundle
    form: BoxForm
    iterations: int | None
    margin: float
    prior: Prior | None
    independent: bool
    max_move: float | None
    refine_pixels: Callable[[Scene, Boxes], RefinedBoxes] | None = None
    """What refines the xyxy pixel boxes, if it is not `refine_boxes`. A video stream sets it."""

    def __post_init__(self) -> None:
        if self.iterations is not None:
            check_count("iterations", self.iterations, 0, MAX_ITERATIONS)
        check_margin(self.margin)
        check_max_move(self.max_move)

    def max_reduction(self, given: Boxes, size: Size) -> float:
        return max_reduction(self.bundle, self.form.to_pixels(given, size), size)

    def run(self, scene: Scene, given: Boxes, reduction: int = 1) -> Refinement:
        """The scene may be the caller's image reduced by a power of two."""
        size = scene.size[0] * reduction, scene.size[1] * reduction
        original = self.form.to_pixels(given, size)
        self.form.warn_of_units(original, size)
        tight, *qualities, _ = (self.refine_pixels or self._refine_still)(scene, original / reduction)
        tight = tight * reduction
        result = np.where(box_sizes(tight).min(axis=1, keepdims=True) > 0, pad(tight, self.margin, size), original)
        # A difference that float32 cannot hold at this image's size is rounding, not a move.
        changed = (np.abs(result - original) > np.array(size * 2) * 2.0**-22).any(axis=1)
        rows = np.where(changed[:, None], self.form.from_pixels(result, size), given)
        quality, input_quality = (each.astype(np.float32) for each in qualities)
        return Refinement(
            rows.astype(np.float32), changed, quality, input_quality, self.form.box_format, self.form.units
        )

    def _refine_still(self, scene: Scene, boxes: Boxes) -> RefinedBoxes:
        groups = [(self.prior, True)]
        return refine_boxes(scene, self.bundle, boxes, groups, self.iterations, self.independent, self.max_move)
