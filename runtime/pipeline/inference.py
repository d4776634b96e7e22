"""From a prior and the two stages' outputs to the posterior.

The close-up sees every box where it was given. A box that may be far off is then moved towards its object by the
first stage, and the close-up sees it again there. `Reasoning` is traced into the packed file, so it keeps to the rules
in rows.py.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ..backends.host_image import HostImage
from ..bundles.manifest import Bundle, CloseUpSettings, Defaults
from ..geometry import Boxes, Floats, Mask, box_sizes, iou
from ..priors import FAR, KINDS, Prior, free_sides, tilt_at
from .closeup import MIN_SIDE, CloseUpOutput, run_closeup
from .first_stage import forced, iterate
from .posterior import SAMPLES, TINY, Posterior, draw_samples, inward
from .rows import repeat_on_rows, update_rows
from .scene import Scene
from .window import finish_pass, run_pass, start_pass

_FAR = slice(-len(FAR), None)  # The far kinds come last, both among all kinds and among the moving ones.
_IS_FAR = np.isin(KINDS, FAR)
_FAR_SAMPLES = len(FAR) * SAMPLES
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
    settings, window = bundle.closeup, bundle.window
    assert settings is not None
    closeup = partial(run_closeup, scene, settings)
    reasoning = Reasoning(scene, bundle, prior, closeup)
    # For an image on a GPU, a pass for every box costs less than a further wait for those that need it.
    start = scene.start_pass if window is None else partial(start_pass, scene, window)
    output = closeup(given, given, neighbours, None if isinstance(scene.image, HostImage) else start)
    state = reasoning.after_first_crop(given, neighbours, output)
    if iterations is None:
        if (may_be_far := reasoning.may_be_far(state)).any():
            state = reasoning.follow(state, may_be_far, bundle.defaults, output.first_pass)
    elif iterations:
        rule = forced(iterations, bundle.defaults.step_decay)
        state = reasoning.follow(state, np.ones(len(given), bool), rule, output.first_pass)
    return Inference(state.posterior(), state.blank, state.no_object)


class State(NamedTuple):
    """What is known so far of some boxes. The kinds' probabilities and the prior always refer to the caller's box."""

    given: Boxes
    neighbours: Boxes
    kinds: Floats
    samples: Boxes
    """As from `draw_samples`."""
    crop_boxes: Boxes
    """Where the close-up last saw each box, or is to see it next. The far kinds' samples come from there."""
    blank: Mask
    no_object: Mask

    def posterior(self) -> Posterior:
        return Posterior.of(self.given, self.kinds, self.samples)

    def estimates_if_far(self) -> Boxes:
        """Where these boxes would go if they were known to be far off."""
        kinds = self.kinds[:, -len(FAR) - 1 :]  # The first of these stands in for the exact kind, and has no samples.
        return Posterior.of(self.given, kinds, self.samples[:, -_FAR_SAMPLES:]).best_estimate()


class Reasoning:
    """The steps from one `State` to the next. `closeup` is `run_closeup`, given its scene and settings."""

    def __init__(
        self,
        scene: Scene,
        bundle: Bundle,
        prior: Prior,
        closeup: Callable[[Boxes, Boxes, Boxes], CloseUpOutput],
    ) -> None:
        assert bundle.closeup is not None
        self._scene, self._settings, self._min_side = scene, bundle.closeup, bundle.defaults.min_side
        self._closeup, self._window, self._shares = closeup, bundle.window, prior.shares
        self._tilts, self._tilts_at_bins = _scaled_tilts(prior, bundle.closeup)

    def after_first_crop(self, given: Boxes, neighbours: Boxes, output: CloseUpOutput) -> State:
        sides = output.sides * np.where(self._free_sides(given), self._tilts_at_bins, 1)
        kinds = (output.kinds * self._shares + TINY) * self._settings.known
        kinds = np.concatenate([kinds[:, :1], kinds[:, 1:] * sides.sum(axis=3).prod(axis=2)], axis=1)
        samples = draw_samples(given, sides, self._settings.bins, self._scene.size)
        return State(given, neighbours, _normalised(kinds), samples, given, output.blank, output.blank)

    def may_be_far(self, state: State) -> Mask:
        # A blank box that seems to be of the wrong size may lie inside a plain object, which a second look will show.
        return state.kinds[:, _FAR].sum(axis=1) + state.kinds[:, _SCALED] * state.blank >= self._settings.min_far

    def follow(self, state: State, active: Mask, rule: Defaults, first_pass: Boxes | None = None) -> State:
        """Move the active boxes with the first stage, and look again. `first_pass` is from `CloseUpOutput`."""
        scene, given, is_aimed = self._scene, state.given, active & False
        if self._window is not None:
            first_pass = None if first_pass is None else finish_pass(given, first_pass, self._window, scene.size)
            moved = iterate(partial(run_pass, scene, self._window), given, active, scene.size, rule, first_pass)
        else:
            on_map = box_sizes(scene.to_input(given)).min(axis=1) >= self._min_side
            (state, is_aimed), active = self._follow_with_closeup(state, active & ~on_map, rule), active & on_map
            moved = scene.move(given, active, rule, first_pass)
        # The stages were trained apart, so a long first-stage move is separate evidence that a box is far off.
        odds = np.exp(self._settings.second_opinion * (_NEUTRAL_IOU - iou(moved, given)))
        kinds = _normalised(state.kinds * np.where(active[:, None] & _IS_FAR, odds[:, None], 1))
        state, is_new = _aimed_at(state._replace(kinds=kinds), moved, active)
        return update_rows(is_new | is_aimed, state, self._after_further_crop)

    def _follow_with_closeup(self, state: State, active: Mask, rule: Defaults) -> tuple[State, Mask]:
        """For boxes that are too small for the first stage's feature map, the close-up makes the passes itself.

        It also returns the boxes whose next crop is set but not yet run.
        """

        def aimed(some: State) -> tuple[State, Mask]:
            estimates = some.estimates_if_far()
            return _aimed_at(some, estimates, iou(estimates, some.crop_boxes) < rule.settle_iou)

        first = update_rows(active, state, lambda some: aimed(some)[0])
        is_new = (first.crop_boxes != state.crop_boxes).any(axis=1)
        if rule.iterations == 1:  # Their one crop can join the other boxes' second, which saves a GPU a wait.
            return first, is_new
        last = repeat_on_rows(is_new, first, lambda some: aimed(self._after_further_crop(some)), rule.iterations)
        return last, active & False

    def _after_further_crop(self, state: State) -> State:
        """Run the close-up on new crops, and replace the far kinds' samples with what it finds."""
        given, crop_boxes, bins = state.given, state.crop_boxes, self._settings.bins
        # The bins are offsets from the crop's box, but the prior speaks of offsets from the caller's.
        positions = crop_boxes[..., None] + inward(crop_boxes)[..., None] * bins
        offsets = (positions - given[..., None]) / inward(given)[..., None]
        tilts = np.where(self._free_sides(given), tilt_at(self._tilts[_FAR], offsets[:, None]), 1)
        output = self._closeup(crop_boxes, given, state.neighbours)
        found = draw_samples(crop_boxes, output.sides[:, _FAR] * tilts, bins, self._scene.size)
        samples = np.concatenate([state.samples[:, :-_FAR_SAMPLES], found], axis=1)
        return state._replace(samples=samples, no_object=state.no_object & output.blank)

    def _free_sides(self, given: Boxes) -> Mask:
        return free_sides(given, self._scene.size)[:, None, :, None]


def _aimed_at(state: State, boxes: Boxes, active: Mask) -> tuple[State, Mask]:
    """Set the next crop of each active box for which that is new and can be cropped, and say which those are."""
    is_new = active & (boxes != state.crop_boxes).any(axis=1) & (box_sizes(boxes).min(axis=1) >= MIN_SIDE)
    return state._replace(crop_boxes=np.where(is_new[:, None], boxes, state.crop_boxes)), is_new


def _normalised(kinds: Floats) -> Floats:
    return kinds / kinds.sum(axis=1, keepdims=True)


@lru_cache(maxsize=32)
def _scaled_tilts(prior: Prior, settings: CloseUpSettings) -> tuple[Floats, Floats]:
    """A prior's tilts at the knots and at the bins, scaled so that each moves weight within its kind and adds none."""
    at_bins = tilt_at(prior.tilts, settings.bins)
    scale = 1 / (at_bins * settings.trained[:, None]).sum(axis=2, keepdims=True)
    return prior.tilts * scale, at_bins * scale
