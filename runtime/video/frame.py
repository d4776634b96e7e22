"""Refining one frame's boxes from what their tracks know."""

from __future__ import annotations

import numpy as np

from ..geometry import Boxes, Floats, Mask, Rows, box_sizes, largest_move
from ..pipeline.inference import Inference, infer
from ..pipeline.neighbours import Allowed, separate
from ..pipeline.refine import RefinedBoxes, held_back, refine_boxes
from ..pipeline.request import Request
from ..pipeline.scene import Scene
from .tracks import Tracks

_EARLY_FRAMES = 3  # The model looks at a track in each of these,
_LOOKS, _INTERVALS = (0, 3.5, 7), np.array([2, 4, 8])  # and then, once it has so many looks, in one frame of so many.
_VARIED_JITTER = 0.004  # With this much, each look is at a different box.
# A box moves with its object at once. These limit how fast it moves on its object, in fractions of the box a frame.
_CREEP, _STRIDE = 0.0045, 0.07
_MIN_EARLY_STRIDE, _MIN_STRIDE = 0.08, 0.14  # A box that is nearer than this to its target only creeps.
_CHANGING_LOOKS, _CHANGING_CREEP = 2.5, 0.02  # An object whose looks fade to so few is changing its shape.
_SLOW, _CREEP_PER_SPEED = 0.025, 0.5  # Fast motion hides a correction.
_RETREATS = np.linspace(0, 1, 21)[:, None]


def refine_frame(request: Request, scene: Scene, boxes: Boxes, tracks: Tracks, learns_habit: bool) -> RefinedBoxes:
    """Refine xyxy pixel boxes, and update `tracks`, which has a row for each and has been moved on to this frame."""
    due, continuing = _is_due(tracks), tracks.age > 0
    quality, input_quality = np.full((2, len(boxes)), 0.0 if request.bundle.closeup else np.nan)
    if due.any():  # Otherwise there is no new evidence, and each target has moved with its object.
        steady = np.where(continuing[:, None], tracks.steady, boxes)
        if request.bundle.closeup is None:
            _update_targets_from_first_stage(request, scene, steady, tracks, due)
        else:
            quality, input_quality = _update_targets(request, scene, steady, tracks, due, learns_habit)
    refined = _approach(request, tracks)
    rows = np.flatnonzero(continuing & tracks.is_judged)
    if len(rows):
        posterior = tracks.pool.inference(rows, tracks.steady[rows]).posterior
        quality[rows], input_quality[rows] = posterior.expected_iou(np.stack([refined[rows], boxes[rows]]))
    return RefinedBoxes(refined, quality, input_quality, np.zeros(len(boxes), bool))


def _is_due(tracks: Tracks) -> Mask:
    """Which tracks the model looks at in this frame. Those that began together take turns, to spread the cost."""
    interval = _INTERVALS[np.searchsorted(_LOOKS, tracks.pool.looks, side="right") - 1]
    is_due = (tracks.age < _EARLY_FRAMES) | ((tracks.age + tracks.turn) % interval == 0)
    return np.asarray(is_due & ~(tracks.covered & (tracks.pool.looks > 1)))  # It would see the object in front.


def _update_targets(
    request: Request, scene: Scene, steady: Boxes, tracks: Tracks, due: Mask, learns_habit: bool
) -> tuple[Floats, Floats]:
    """Look at the tracks that are due, and apply the gate to every pool. Returns the two qualities."""
    bundle, prior, pool = request.bundle, request.prior, tracks.pool
    assert prior is not None
    others = pool.habit_of_others(np.flatnonzero(tracks.age > 0)) * tracks.has_id[:, None]

    def infer_rows(rows: Rows, neighbours: Boxes) -> Inference:
        if len(seen := rows[due[rows]]):
            # The model is shown the tracker's own box, whose jitter makes each look a little different.
            pool.add(seen, infer(scene, bundle, prior, tracks.given[seen], neighbours[due[rows]], request.iterations))
        if learns_habit:
            pool.learn_habit(rows, prior, others[rows], np.minimum(tracks.jitter[rows] / _VARIED_JITTER, 1))
        return pool.inference(rows, tracks.steady[rows])

    options = request.iterations, request.independent, request.max_move
    tracks.target, quality, input_quality, _ = refine_boxes(
        scene, bundle, steady, [(prior, True)], *options, infer_rows
    )
    tracks.is_judged = quality > 0
    return quality, input_quality


def _update_targets_from_first_stage(request: Request, scene: Scene, steady: Boxes, tracks: Tracks, due: Mask) -> None:
    """With no posterior to pool, a target is the mean of the boxes that the looks gave."""
    options = request.iterations, request.independent, request.max_move
    look = refine_boxes(scene, request.bundle, steady, [(None, due)], *options)
    tracks.pool.add_samples(np.flatnonzero(due), look.boxes[due, None])
    tracks.target = tracks.pool.samples[:, 0].copy()


def _approach(request: Request, tracks: Tracks) -> Boxes:
    """Each box's next step towards its target. `max_move` and the neighbour rule hold for the boxes as given."""
    continuing, shown, targets, given = tracks.age[:, None] > 0, tracks.shown, tracks.target, tracks.given
    sizes = np.tile(np.minimum(box_sizes(shown), box_sizes(targets)), 2)
    looks = tracks.pool.looks
    is_far = largest_move(targets, shown) > np.where(looks < _LOOKS[1], _MIN_EARLY_STRIDE, _MIN_STRIDE)
    creep = np.where((looks < _CHANGING_LOOKS) & (tracks.age >= _EARLY_FRAMES), _CHANGING_CREEP, _CREEP)
    speed = (np.abs(tracks.shift) / np.maximum(sizes[:, :2], 1)).max(axis=1)
    creep = np.maximum.reduce([creep, tracks.jitter / 3, (speed - _SLOW) * _CREEP_PER_SPEED])
    reach = np.where(is_far, _STRIDE, np.minimum(creep, _STRIDE))[:, None] * sizes
    tracks.shown = np.where(continuing, shown + (targets - shown).clip(-reach, reach), targets)
    if request.iterations == 0:
        return given
    refined = held_back(given, tracks.shown, request.max_move)
    if request.independent or len(given) < 2:
        return refined

    def retreat(rows: Rows, allowed: Allowed) -> Boxes:
        """The first place on the way back to the given box that keeps clear of the neighbours."""
        candidates = refined[rows, None] + _RETREATS * (given - refined)[rows, None]
        is_clear = allowed(candidates)
        first = candidates[np.arange(len(rows)), is_clear.argmax(axis=1)]
        return np.where(is_clear[:, :-1].any(axis=1, keepdims=True), first, given[rows])

    return separate(given, refined, retreat).boxes
