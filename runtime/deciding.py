"""The two stages together: which boxes need the long move, where each would go, and whether it is worth going."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .belief import Belief, inward
from .bundle import CloseUp, Defaults
from .geometry import Boxes, Floats, iou, sides
from .kinds import FAR, MOVING
from .looking import Viewer
from .passes import forced
from .priors import Prior, free_sides, tilt_at
from .scene import Scene

_FAR = slice(-len(FAR), None)  # They come last, among all kinds and among the moving ones.
_TELLS_NOTHING = 0.8  # A long move that ends at this IoU with its start is as likely from a far box as from another.
CHUNK = 64
"""Boxes judged at once. Memory then does not grow with their number."""
LEAST_SIDE = 2.0
"""In pixels. A thinner box shows nothing to judge it by."""


class Verdicts(NamedTuple):
    boxes: Boxes
    quality: Floats
    input_quality: Floats


@dataclass(frozen=True)
class Decider:
    scene: Scene
    closeup: CloseUp
    prior: Prior
    defaults: Defaults

    def decide(self, given: Boxes, unclipped: Boxes, iterations: int | None) -> Verdicts:
        """`given` lies inside the image. With `iterations`, every box gets that many passes and there is no gate."""
        case = _Case(Viewer(self.scene.backend, self.closeup, self.scene.picture), self.prior, given)
        rule = self.defaults if iterations is None else forced(iterations)
        if rule.iterations:
            far = case.kinds[:, _FAR].sum(axis=1)
            self._follow(case, np.flatnonzero(far >= (self.closeup.min_far if iterations is None else 0)), rule)
        belief = case.belief()
        best = belief.best()
        stay, move = belief.expected_iou(given), belief.expected_iou(best)
        gain = move - stay - (self.closeup.caution - 1) * belief.exact * (1 - iou(best, given))
        wanted = gain > self.closeup.min_gain if iterations is None else np.full(len(given), iterations > 0)
        moves = wanted & (sides(best).min(axis=1) > 0)
        return Verdicts(
            np.where(moves[:, None], best, given), np.where(moves, move, stay), belief.expected_iou(unclipped)
        )

    def _follow(self, case: _Case, rows: np.ndarray, rule: Defaults) -> None:
        """Move the view of boxes that may be far off towards their objects, and look again there."""
        on_map = sides(self.scene.to_input(case.given[rows])).min(axis=1) >= self.defaults.min_side
        if on_map.any():
            moved = self.scene.move(case.given[rows[on_map]], rule)
            case.hear_first_stage(rows[on_map], moved)
            case.look_again(rows[on_map], moved)
        rows = rows[~on_map]  # Too small for the map. The close-up makes their passes itself.
        for _ in range(rule.iterations):
            if not len(rows):
                break
            views = case.far_answers(rows)
            unsettled = iou(views, case.views[rows, -1]) < rule.settle_iou
            rows = rows[unsettled]
            case.look_again(rows, views[unsettled])


class _Case:
    """What is known so far of some boxes. The kinds' chances and the prior always refer to the caller's box."""

    def __init__(self, viewer: Viewer, prior: Prior, given: Boxes) -> None:
        self.viewer, self.given, closeup = viewer, given, viewer.closeup
        self.free = free_sides(given, self.viewer.picture.size)[:, None, :, None]
        tilts = tilt_at(prior.tilts, closeup.bins)
        # Scaled so that a tilt moves weight within its kind, and does not add to it.
        scale = 1 / (tilts * closeup.trained[:, None]).sum(axis=2, keepdims=True)
        self.tilts = prior.tilts * scale

        look = self.viewer.look(given, given)
        self.sides = look.sides * np.where(self.free, tilts * scale, 1)
        self.kinds = (look.kinds * prior.shares + 1e-60) * closeup.known
        self.kinds[:, 1:] *= self.sides.sum(axis=3).prod(axis=2)
        self.kinds /= self.kinds.sum(axis=1, keepdims=True)
        self.views = np.repeat(given[:, None], len(MOVING), axis=1)

    def hear_first_stage(self, rows: np.ndarray, moved: Boxes) -> None:
        """It learnt apart from the close-up, so how far it moves a box is further evidence that the box is far off."""
        odds = np.exp(self.viewer.closeup.second_opinion * (_TELLS_NOTHING - iou(moved, self.given[rows])))
        self.kinds[rows, _FAR] *= odds[:, None]
        self.kinds /= self.kinds.sum(axis=1, keepdims=True)

    def look_again(self, rows: np.ndarray, views: Boxes) -> None:
        new = (views != self.views[rows, -1]).any(axis=1) & (sides(views).min(axis=1) >= LEAST_SIDE)
        rows, views, given = rows[new], views[new], self.given[rows[new]]
        if not len(rows):
            return
        places = views[..., None] + inward(views)[..., None] * self.viewer.closeup.bins
        offsets = (places - given[..., None]) / inward(given)[..., None]
        tilts = np.where(self.free[rows], tilt_at(self.tilts[_FAR], offsets[:, None]), 1)
        self.sides[rows, _FAR] = self.viewer.look(views, given).sides[:, _FAR] * tilts
        self.views[rows, _FAR] = views[:, None]

    def far_answers(self, rows: np.ndarray) -> Boxes:
        """Where these boxes would go if they were known to be far off."""
        kinds = np.hstack([np.zeros((len(rows), 1)), self.kinds[rows, _FAR]])
        bins, size = self.viewer.closeup.bins, self.viewer.picture.size
        return Belief.of(self.given[rows], kinds, self.views[rows, _FAR], self.sides[rows, _FAR], bins, size).best()

    def belief(self) -> Belief:
        bins, size = self.viewer.closeup.bins, self.viewer.picture.size
        return Belief.of(self.given, self.kinds, self.views, self.sides, bins, size)
