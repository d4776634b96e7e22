"""What a stream knows of each track, and how that is carried to the next frame.

The pixels say how an object moved, precisely. The tracker says it too, with jitter but without drift. So all that is
known moves with the pixels, and then towards the tracker as far as the two disagree by more than that jitter.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..geometry import Boxes, Floats, Mask, Size, area, box_sizes, clip, intersection, iou, largest_move, rescale
from ..priors import free_sides
from .pooling import Pool
from .registration import Motion, Views, register
from .table import Table

# Lengths are fractions of a box's width or height. A "change" is a `Motion.change`. A "surprise" is how far the tracker
# and the pixels disagree, beyond what jitter explains.
_MIN_JITTER = 0.002  # Less than this may be the error of registration, and a tracker with no more is left as it is.
_WANDER = 0.007
_JITTER_FRAMES, _STEADY_FRAMES = 20, 12  # The jitter and the steady box are means over about this many.
_MIN_MOTION_ERROR, _ERROR_PER_CHANGE = 0.0003, 0.3
_EXPLAINED_JITTERS, _MIN_EXPLAINED = 2.2, 0.02  # Jitter explains a disagreement of this many times itself.
_RIGID_CHANGE, _MIN_CHANGE = 0.003, 0.03  # With less, the object has kept its shape, or looks much as before.
_EDGE = 0.015  # A side this near the frame's edge may have been cut off by it.
_MAX_UNNOTICED_CUT = 0.01
_FADING_CHANGE, _FADING_SURPRISE = 0.1, 0.05  # In one frame, each leaves 1/e of the looks.
_MIN_COVERED, _MAX_OFF_COURSE, _COVERED_FADING = 0.15, 0.05, 0.1
_NEW_OBJECT_CHANGE, _NEW_OBJECT_SURPRISE, _NEW_OBJECT_IOU, _NEW_DETECTION_SURPRISE = 0.4, 0.15, 0.1, 0.04
_XYXY = np.array([0, 1, 0, 1])


@dataclass
class Tracks(Table):
    ids: NDArray[np.object_]
    age: NDArray[np.int64]
    """How many frames it has been in before its latest."""
    missed: NDArray[np.int64]
    """How many frames have gone by since its latest."""
    turn: NDArray[np.int64]
    """It sets the frames in which the model looks at this track."""
    covered: Mask
    """Another track seems to be passing in front of it."""
    given: Boxes
    """The tracker's latest box, inside the frame."""
    step: Boxes
    """How far that box moved in one frame."""
    steady: Boxes
    """The tracker's box without its jitter."""
    target: Boxes
    """The box that the pooled evidence calls for."""
    shown: Boxes
    """The box that the stream gave, which is on its way there."""
    is_judged: Mask
    """The model found something to judge in it."""
    shift: Floats
    """(N, 2): how far the object moved in one frame."""
    variances: Floats
    """(N, 2): of the tracker's jitter, as judged against the pixels and against its own last step."""
    jitter: Floats
    """Its deviation: by the first of those, unless the second is much lower, as when registration fails."""
    views: Views
    pool: Pool

    @classmethod
    def start(cls, ids: NDArray[np.object_], given: Boxes, has_closeup: bool) -> Tracks:
        count = len(given)
        return cls(
            ids,
            age=np.zeros(count, np.int64),
            missed=np.zeros(count, np.int64),
            turn=np.lexsort(given.T).argsort(),
            covered=np.zeros(count, bool),
            given=given.copy(),
            step=np.zeros((count, 4)),
            steady=given.copy(),
            target=given.copy(),
            shown=given.copy(),
            is_judged=np.zeros(count, bool),
            shift=np.zeros((count, 2)),
            variances=np.zeros((count, 2)),
            jitter=np.zeros(count),
            views=Views.empty(count),
            pool=Pool.empty(count, has_closeup),
        )

    @property
    def has_id(self) -> Mask:
        return np.array([each is not None for each in self.ids], bool)

    def resize(self, source: Size, target: Size) -> None:
        """For when the frames change size. If their content changes too, `follow` will see it."""
        own = self.given, self.step, self.steady, self.target, self.shown
        for boxes in (*own, self.views.regions, self.pool.samples):
            boxes[:] = rescale(boxes, source, target)
        self.shift *= np.divide(target, source)

    def follow(self, given: Boxes, views: Views, all_boxes: Boxes, size: Size) -> Mask:
        """Move on to a frame in which their boxes are `given`. Returns which tracks still hold the same object."""
        frames, sizes = self.missed[:, None] + 1, box_sizes(given)[:, _XYXY]
        motion = register(self.views, views, self.shown, self.shift * frames, _centres(given - self.steady))
        self.covered = self._find_covered(given, all_boxes, motion.change)
        is_clear, stays = motion.change <= _MIN_CHANGE, largest_move(self.steady, self.target) < _MIN_JITTER

        boxes = self.given, self.steady, self.shown, self.target
        moved = np.concatenate([*(each[:, None] for each in boxes), self.pool.samples], axis=1)
        moved, cut_off = _carry(moved, _centres(self.shown), motion, given, size)
        earlier_jitter = self.jitter
        self._measure_jitter(given, moved[:, 0], frames, size)
        disagreement = given - moved[:, 1]
        surprise = self._surprise(disagreement / sizes, np.where(self.age > 1, earlier_jitter, self.jitter))

        error = _MIN_MOTION_ERROR**2 + (motion.error / 2) ** 2 + (_ERROR_PER_CHANGE * motion.change) ** 2
        tracker_gain = _gain(error + surprise, self.jitter)
        # A tracker's error wanders even if it has no jitter, so the pixels say best where a rigid object went.
        object_gain = _gain(error + surprise * (motion.change > _RIGID_CHANGE), np.maximum(self.jitter, _WANDER))
        # The pixels of a covered object are partly another's, and then only the tracker can say.
        tracker_gain[self.covered] = object_gain[self.covered] = 1

        self.age += 1
        averaging = 1 / np.minimum(self.age[:, None] + 1, _STEADY_FRAMES)
        self.steady = clip(given - (1 - tracker_gain) * (1 - averaging) * disagreement, size)
        # A box that the gate has left where it was keeps up with the tracker.
        corrections = np.where(stays[:, None], tracker_gain, object_gain) * disagreement
        self.shown, self.target = (clip(moved[:, each] + corrections, size) for each in (2, 3))
        self.pool.samples = clip(moved[:, 4:] + (object_gain * disagreement)[:, None], size)
        self.shift = (motion.shift + _centres(object_gain * disagreement)) / frames
        self.given, self.views = given, views
        self.missed[:] = 0

        fading = (motion.change + cut_off) / _FADING_CHANGE + surprise / _FADING_SURPRISE**2
        self.pool.looks *= np.exp(-np.where(self.covered, _COVERED_FADING, fading))
        # A leap that clear pixels do not share is a new detection, whose error is not the old one's.
        max_surprise = np.where(is_clear, _NEW_DETECTION_SURPRISE, _NEW_OBJECT_SURPRISE) ** 2
        looks_the_same = (motion.change < _NEW_OBJECT_CHANGE) & (surprise < max_surprise)
        is_near = np.minimum(iou(self.steady, given), iou(self.shown, given)) > _NEW_OBJECT_IOU
        return np.asarray((looks_the_same | self.covered) & is_near)

    def _surprise(self, disagreement: Floats, jitter: Floats) -> Floats:
        """Its square. At first the jitter is poorly known, and the steady box has some of its own."""
        explained = (_EXPLAINED_JITTERS * jitter) ** 2 * (1 + 6 / (self.age + 1))
        return np.asarray(np.maximum((disagreement**2).mean(axis=1) - np.maximum(explained, _MIN_EXPLAINED**2), 0))

    def _find_covered(self, given: Boxes, all_boxes: Boxes, change: Floats) -> Mask:
        """A track's pixels change where it overlaps another box, and it keeps its course, as it would not at a cut."""
        covered = (self.age > 0) & ((change > _MIN_CHANGE) | self.covered)
        if covered.any():
            predicted = self.given + self.step * (self.missed[:, None] + 1)
            covered &= largest_move(given, predicted) < _MAX_OFF_COURSE + 6 * self.jitter
        for row in np.flatnonzero(covered):
            covered[row] = (intersection(given[row], all_boxes) > _MIN_COVERED * area(given[row])).sum() > 1
        return np.asarray(covered)

    def _measure_jitter(self, given: Boxes, carried: Boxes, frames: NDArray[np.int64], size: Size) -> None:
        """A difference of two boxes holds the jitter's variance twice, and a difference of two steps six times."""
        step, is_first = (given - self.given) / frames, self.age[:, None] == 0
        expected_step = np.where(is_first, _centres(step)[:, _XYXY], self.step)
        differences = np.stack([given - carried, step - expected_step], axis=1) / box_sizes(given)[:, None, _XYXY]
        free = (free_sides(given, size) | free_sides(self.given, size)).sum(axis=1, keepdims=True)
        variances = (differences**2).sum(axis=2) / np.maximum(free, 1) / np.where(is_first, [2, 1], [2, 6])
        # One leap is not jitter.
        limit = np.where(self.age[:, None] > 1, 9 * self.variances + _MIN_JITTER**2 * 4, np.inf)
        self.variances += (np.minimum(variances, limit) - self.variances) / np.minimum(self.age + 1, _JITTER_FRAMES)[
            :, None
        ]
        self.jitter = np.sqrt(np.maximum((self.variances * (1, 3)).min(axis=1) - _MIN_JITTER**2, 0))
        self.step = step


def _gain(motion_variance: Floats, tracker_error: Floats) -> Floats:
    """(N, 1): how much of a disagreement to give way to the tracker. It is about a Kalman filter's settled gain."""
    return np.sqrt(motion_variance / (motion_variance + tracker_error**2))[:, None]


def _centres(boxes: Boxes) -> Floats:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _carry(boxes: Boxes, centres: Floats, motion: Motion, given: Boxes, size: Size) -> tuple[Boxes, Floats]:
    """Move (N, K, 4) boxes with their pixels. Also returns how much the edge changed what is in view of each object.

    While the frame's edge cuts the tracker's box off, a side on that edge stays there.
    """
    origins, shifts = centres[:, None, _XYXY], motion.shift[:, None, _XYXY]
    steps = (boxes - origins) * (motion.scale[:, None, _XYXY] - 1) + shifts
    edges, sizes = np.array([0, 0, *size]), box_sizes(given)[:, None, _XYXY]
    on_edge = np.maximum(np.abs(boxes - edges), np.abs(given[:, None] - edges)) < _EDGE * sizes
    held = steps * (on_edge & (steps * (1, 1, -1, -1) > 0))
    moved = clip(boxes + steps - held, size)
    stopped = np.abs((boxes + steps - moved) / sizes)[:, :4].sum(axis=2).max(axis=1)
    return moved, np.maximum(stopped - _MAX_UNNOTICED_CUT, 0)
