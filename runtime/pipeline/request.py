"""A call's options, and the conversion between the caller's boxes and the pipeline's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..bundles.graphs import MAX_TILE_SHRINK
from ..bundles.manifest import Bundle
from ..geometry import Boxes, Size, box_sizes, clip, pad
from ..inputs.box_formats import BoxForm
from ..inputs.checks import check_count, check_margin, check_max_move
from ..priors import Prior
from ..results import Refinement
from .refine import refine_boxes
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

    def __post_init__(self) -> None:
        if self.iterations is not None:
            check_count("iterations", self.iterations, 0, MAX_ITERATIONS)
        check_margin(self.margin)
        check_max_move(self.max_move)

    def max_reduction(self, given: Boxes, size: Size) -> float:
        """How far an image of this size may be reduced, so that every box keeps the detail that its crop would have."""
        closeup = self.bundle.closeup
        if closeup is None:
            return 1
        least_detail = closeup.size / closeup.context * MAX_TILE_SHRINK / 2  # A box's side on its tile, at the least.
        return float(box_sizes(clip(self.form.to_pixels(given, size), size)).min(initial=np.inf)) / least_detail

    def run(self, scene: Scene, given: Boxes, reduction: int = 1) -> Refinement:
        """The scene may be the caller's image reduced by a power of two."""
        size = scene.size[0] * reduction, scene.size[1] * reduction
        original = self.form.to_pixels(given, size)
        self.form.warn_of_units(original, size)
        tight, *qualities, _ = refine_boxes(
            scene,
            self.bundle,
            original / reduction,
            [(self.prior, True)],
            self.iterations,
            self.independent,
            self.max_move,
        )
        tight = tight * reduction
        result = np.where(box_sizes(tight).min(axis=1, keepdims=True) > 0, pad(tight, self.margin, size), original)
        # A difference that float32 cannot hold at this image's size is rounding, not a move.
        changed = (np.abs(result - original) > np.array(size * 2) * 2.0**-22).any(axis=1)
        rows = np.where(changed[:, None], self.form.from_pixels(result, size), given)
        quality, input_quality = (each.astype(np.float32) for each in qualities)
        return Refinement(
            rows.astype(np.float32), changed, quality, input_quality, self.form.box_format, self.form.units
        )
