"""From a prior and the two stages' outputs to the posterior.

The close-up sees every box where it was given. A box that may be far off is then moved towards its object by the
first stage, and the close-up sees it again there.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..bundles.manifest import Bundle, CloseUpSettings, Defaults, WindowSettings
from ..geometry import Boxes, Mask, Rows, box_sizes, iou
from ..priors import FAR, KINDS, MOVING, Prior, free_sides, tilt_at
from .closeup import MIN_SIDE, run_closeup
from .first_stage import forced
from .posterior import Posterior, inward
from .scene import Scene
from .window import move_on_windows

_FAR = slice(-len(FAR), None)  # The far kinds come last, both among all kinds and among the moving ones.
_SCALED = KINDS.index("scaled")
# A first-stage move that ends at this IoU with its start is as likely from a far box as from any other.
_NEUTRAL_IOU = 0.8


class Inference(NamedTuple):
    posterior: Posterior
    blank: Mask
    """The box lies on blank background."""
    no_object: Mask
    """It does, and no later crop found an object nearby."""


def infer(
    scene: Scene,
    bundle: Bundle,
    prior: Prior,
    given: Boxes,
    neighbours: Boxes,
    iterations: int | None,
) -> Inference:
    """For boxes that lie inside the image. With `iterations`, every box gets that many first-stage passes."""
    settings, defaults, window = bundle.closeup, bundle.defaults, bundle.window
    assert settings is not None
    # On a GPU, a pass for every box costs less than a further wait for those that turn out to need it.
    state = _State(scene, settings, prior, given, neighbours, None if scene.backend.device_type == "cpu" else window)
    rule = defaults if iterations is None else forced(iterations)
    if rule.iterations:
        min_far = settings.min_far if iterations is None else 0
        # A blank box that seems to be of the wrong size may lie inside a plain object, which a second look will show.
        rows = np.flatnonzero(state.kinds[:, _FAR].sum(axis=1) + state.kinds[:, _SCALED] * state.blank >= min_far)
        if window is None:
            on_map = box_sizes(scene.to_input(given[rows])).min(axis=1) >= defaults.min_side
            _follow_with_closeup(state, rows[~on_map], rule)
            rows = rows[on_map]
        if len(rows):
            if window is None:
                moved = scene.move(given[rows], rule)
            else:
                first_pass = None if state.first_pass is None else state.first_pass[rows]
                moved = move_on_windows(scene, window, given[rows], rule, first_pass)
            state.update_from_first_stage(rows, moved)
            state.update_from_crop(rows, moved)
    return Inference(state.posterior(), state.blank, state.no_object)


def _follow_with_closeup(state: _State, rows: Rows, rule: Defaults) -> None:
    """For boxes that are too small for the first stage's feature map, the close-up makes the passes itself."""
    for _ in range(rule.iterations):
        if not len(rows):
            break
        estimates = state.estimates_if_far(rows)
        unsettled = iou(estimates, state.crop_boxes[rows, -1]) < rule.settle_iou
        rows = rows[unsettled]
        state.update_from_crop(rows, estimates[unsettled])


class _State:
    """What is known so far of some boxes. The kinds' probabilities and the prior always refer to the caller's box."""

    def __init__(
        self,
        scene: Scene,
        settings: CloseUpSettings,
        prior: Prior,
        given: Boxes,
        neighbours: Boxes,
        window: WindowSettings | None = None,
    ) -> None:
        self.scene, self.settings, self.given, self.neighbours = scene, settings, given, neighbours
        self.free = free_sides(given, scene.size)[:, None, :, None]
        tilts_at_bins = tilt_at(prior.tilts, settings.bins)
        # Scaled so that a tilt moves weight within its kind, and does not add weight to it.
        scale = 1 / (tilts_at_bins * settings.trained[:, None]).sum(axis=2, keepdims=True)
        self.tilts = prior.tilts * scale

        output = run_closeup(scene, settings, given, given, neighbours, window)
        self.blank, self.no_object, self.first_pass = output.blank, output.blank.copy(), output.first_pass
        self.sides = output.sides * np.where(self.free, tilts_at_bins * scale, 1)
        self.kinds = (output.kinds * prior.shares + 1e-60) * settings.known
        self.kinds[:, 1:] *= self.sides.sum(axis=3).prod(axis=2)
        self.kinds /= self.kinds.sum(axis=1, keepdims=True)
        self.crop_boxes = np.repeat(given[:, None], len(MOVING), axis=1)

    def update_from_first_stage(self, rows: Rows, moved: Boxes) -> None:
        """The stages were trained apart, so a long first-stage move is separate evidence that a box is far off."""
        odds = np.exp(self.settings.second_opinion * (_NEUTRAL_IOU - iou(moved, self.given[rows])))
        self.kinds[rows, _FAR] *= odds[:, None]
        self.kinds /= self.kinds.sum(axis=1, keepdims=True)

    def update_from_crop(self, rows: Rows, crop_boxes: Boxes) -> None:
        """Run the close-up on new crops, and replace the far kinds' side distributions with what it finds."""
        is_new = (crop_boxes != self.crop_boxes[rows, -1]).any(axis=1)
        usable = is_new & (box_sizes(crop_boxes).min(axis=1) >= MIN_SIDE)
        rows, crop_boxes = rows[usable], crop_boxes[usable]
        if not len(rows):
            return
        # The bins are offsets from the crop's box, but the prior speaks of offsets from the caller's.
        given = self.given[rows]
        positions = crop_boxes[..., None] + inward(crop_boxes)[..., None] * self.settings.bins
        offsets = (positions - given[..., None]) / inward(given)[..., None]
        tilts = np.where(self.free[rows], tilt_at(self.tilts[_FAR], offsets[:, None]), 1)
        output = run_closeup(self.scene, self.settings, crop_boxes, given, self.neighbours[rows])
        self.sides[rows, _FAR] = output.sides[:, _FAR] * tilts
        self.crop_boxes[rows, _FAR] = crop_boxes[:, None]
        self.no_object[rows] &= output.blank

    def estimates_if_far(self, rows: Rows) -> Boxes:
        """Where these boxes would go if they were known to be far off."""
        kinds = np.hstack([np.zeros((len(rows), 1)), self.kinds[rows, _FAR]])
        crop_boxes, sides = self.crop_boxes[rows, _FAR], self.sides[rows, _FAR]
        posterior = Posterior.of(self.given[rows], kinds, crop_boxes, sides, self.settings.bins, self.scene.size)
        return posterior.best_estimate()

    def posterior(self) -> Posterior:
        return Posterior.of(self.given, self.kinds, self.crop_boxes, self.sides, self.settings.bins, self.scene.size)
