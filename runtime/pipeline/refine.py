"""`refine_boxes`, the whole of refinement: infer each box's posterior, apply the gate, and keep neighbours apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..bundles.graphs import MAX_BATCH_SIZE
from ..bundles.manifest import Bundle
from ..geometry import Boxes, Floats, Mask, Rows, box_sizes, clip, largest_move
from ..priors import Prior
from .closeup import MIN_SIDE
from .first_stage import forced
from .gate import apply_gate
from .inference import Inference, infer
from .neighbours import Allowed, nearest_neighbours, separate
from .posterior import Posterior
from .scene import Scene

Group = tuple[Prior | None, Mask | bool]
"""A prior, and the boxes that it applies to: a mask, or True for all. A one-stage bundle takes no prior."""

InferRows = Callable[[Rows, Boxes], Inference]
"""It stands in for `infer`. It takes some rows of the caller's boxes, and their nearest neighbours."""


class RefinedBoxes(NamedTuple):
    boxes: Boxes
    """In xyxy pixels, inside the image."""
    quality: Floats
    """It is 0 for a box that was not judged, and NaN from a one-stage bundle. So is `input_quality`."""
    input_quality: Floats
    blocked: Mask
    """A neighbour kept the box from the move that it would have made alone."""


def refine_boxes(
    scene: Scene,
    bundle: Bundle,
    boxes: Boxes,
    groups: Sequence[Group],
    iterations: int | None = None,
    independent: bool = False,
    max_move: float | None = None,
    infer_rows: InferRows | None = None,
) -> RefinedBoxes:
    """Refine xyxy pixel boxes. A box that is in no group stays where it is, and serves only as a neighbour.

    `iterations`, `independent` and `max_move` are as for `Refiner.refine`.
    """
    # Working in one fixed order makes even the rounding independent of the caller's order.
    order = np.lexsort(boxes.T)
    groups = [(prior, np.broadcast_to(members, len(boxes))[order]) for prior, members in groups]
    if bundle.closeup is None:
        result = _refine_with_first_stage(scene, bundle, boxes[order], groups, iterations, independent, max_move)
    else:
        infer_sorted = infer_rows and (lambda rows, neighbours: infer_rows(order[rows], neighbours))
        result = _refine_with_both_stages(
            scene, bundle, boxes[order], groups, iterations, independent, max_move, infer_sorted
        )
    original_order = np.argsort(order)
    return RefinedBoxes._make(column[original_order] for column in result)


def _refine_with_first_stage(
    scene: Scene,
    bundle: Bundle,
    boxes: Boxes,
    groups: Sequence[Group],
    iterations: int | None,
    independent: bool,
    max_move: float | None,
) -> RefinedBoxes:
    given = clip(boxes, scene.size)
    active = np.array([members for _, members in groups]).any(axis=0) & (box_sizes(given).min(axis=1) > 0)
    rule = bundle.defaults if iterations is None else forced(iterations, bundle.defaults.step_decay)
    moved = scene.move(given, active, rule)
    refined, blocked = held_back(given, moved, max_move), np.zeros(len(boxes), bool)
    if not independent:
        refined, blocked = separate(given, refined)
    return RefinedBoxes(refined, np.full(len(boxes), np.nan), np.full(len(boxes), np.nan), blocked)


def _refine_with_both_stages(
    scene: Scene,
    bundle: Bundle,
    boxes: Boxes,
    groups: Sequence[Group],
    iterations: int | None,
    independent: bool,
    max_move: float | None,
    infer_rows: InferRows | None,
) -> RefinedBoxes:
    settings, given = bundle.closeup, clip(boxes, scene.size)
    assert settings is not None
    refined, large_enough = given.copy(), box_sizes(given).min(axis=1) >= MIN_SIDE
    quality, input_quality = np.zeros((2, len(boxes)))
    blank, no_object, blocked = np.zeros((3, len(boxes)), bool)

    def decide(posterior: Posterior) -> Boxes:
        return held_back(posterior.given, apply_gate(posterior, settings, iterations), max_move)

    moved = _MovedBoxes(decide, len(boxes))
    others = given[:0] if independent else given[large_enough]

    for prior, members in groups:
        assert prior is not None
        usable = np.flatnonzero(members & large_enough)
        for start in range(0, len(usable), MAX_BATCH_SIZE):
            rows = usable[start : start + MAX_BATCH_SIZE]
            neighbours = nearest_neighbours(given[rows], others, settings.neighbours)
            posterior, blank[rows], no_object[rows] = (
                infer(scene, bundle, prior, given[rows], neighbours, iterations)
                if infer_rows is None
                else infer_rows(rows, neighbours)
            )
            stays = no_object[rows, None] & (iterations is None)
            refined[rows] = np.where(stays, given[rows], decide(posterior))
            quality[rows] = posterior.expected_iou(refined[rows])
            input_quality[rows] = posterior.expected_iou(boxes[rows])
            if not independent and len(boxes) > 1:
                has_moved = (refined[rows] != given[rows]).any(axis=1)
                moved.add(rows[has_moved], posterior.select(has_moved))

    if not independent:
        refined, blocked = separate(given, refined, moved.retry)
        if blocked.any():
            # The posterior knows nothing of neighbours, so a box that they kept from its best place scores less.
            quality[blocked] = moved.posterior(np.flatnonzero(blocked)).expected_iou(refined[blocked])
    on_nothing = no_object | (blank & (refined == given).all(axis=1))
    quality[on_nothing] = input_quality[on_nothing] = 0
    return RefinedBoxes(refined, quality, input_quality, blocked)


def held_back(given: Boxes, refined: Boxes, max_move: float | None) -> Boxes:
    """A box stays where it is if any side would move by more than `max_move` of its size."""
    return refined if max_move is None else np.where(largest_move(given, refined)[:, None] > max_move, given, refined)


class _MovedBoxes:
    """The posteriors of the boxes that moved, at a few kilobytes each, kept in case one runs into a neighbour."""

    def __init__(self, decide: Callable[[Posterior], Boxes], count: int) -> None:
        self._decide = decide
        self._parts: list[Posterior] = []
        self._positions, self._kept = np.zeros(count, np.intp), 0

    def add(self, rows: Rows, posterior: Posterior) -> None:
        self._positions[rows] = self._kept + np.arange(len(rows))
        self._kept += len(rows)
        self._parts.append(posterior)

    def posterior(self, rows: Rows) -> Posterior:
        if len(self._parts) > 1:
            self._parts = [Posterior.concatenate(self._parts)]
        return self._parts[0].select(self._positions[rows])

    def retry(self, rows: Rows, allowed: Allowed) -> Boxes:
        """Apply the gate again, to the part of each posterior that keeps clear of the neighbours."""
        posterior = self.posterior(rows)
        return self._decide(posterior.conditioned(allowed(posterior.samples)))
