"""Neighbours: two boxes that came in on different objects never end on one, and none swallows another.

The model is shown each box's nearest neighbours, and mostly splits a clump by itself. The rule here is the guarantee:
it finds the moves that are still at fault and has them made again. The work follows the number of boxes that overlap,
not the square of their number. The packed file has a simpler search, and traces the public functions that judge pairs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..geometry import Boxes, Floats, Mask, Rows, area, box_sizes, enlarged, intersection, iou
from .rows import largest

_DUPLICATE_IOU = 0.5  # Boxes that overlap this much going in may be on one object, and ignore each other.
_REACH = 1.5  # The model is shown boxes that reach into this multiple of a box.
_MERGED_IOU = 0.65
_SWALLOWED, _MIN_BITE = 0.75, 0.2  # Fractions of the neighbour's area that lie inside the box.
_SMALL = 0.6  # Of the box. A neighbour that is smaller may be nested in it.
_SHARED_SIDE = 0.12  # Of the box.
MAX_RETRIES = 2
MAX_AVOIDED = 8
"""A retry avoids this many neighbours. Its result is still checked against all of them."""
_MAX_PAIRS = 1 << 13  # Compared at once, unless a single box overlaps more.

Allowed = Callable[[Boxes], Mask]
"""Given (R, S, 4) candidates for each of R boxes, it says which of them keep clear of that box's neighbours."""
Retry = Callable[[Rows, Allowed], Boxes]
"""It returns the best allowed box for each of these rows."""


class Separated(NamedTuple):
    boxes: Boxes
    blocked: Mask
    """The boxes that a neighbour kept from their first answer."""


def nearest_neighbours(boxes: Boxes, others: Boxes, count: int) -> Boxes:
    """(N, count, 4): the `others` that overlap most with each box's surroundings. Spare places hold empty boxes.

    A box's duplicates are left out, so `others` may include the box itself.
    """
    nearest = np.zeros((len(boxes), count, 4), boxes.dtype)
    if not (len(boxes) and len(others) and count):
        return nearest
    for rows, columns in _nearby(enlarged(boxes, _REACH), others):
        nearest[rows, : len(columns)] = nearest_among(boxes[rows], others[columns], count)
    return nearest


def nearest_among(boxes: Boxes, candidates: Boxes, count: int) -> Boxes:
    """As `nearest_neighbours`, by comparing every pair. With fewer candidates than `count`, there are fewer places."""
    is_distinct = iou(boxes[:, None], candidates) < _DUPLICATE_IOU
    overlaps = iou(enlarged(boxes, _REACH)[:, None], candidates) * is_distinct
    best = largest(overlaps, count)
    return candidates[best] * (np.take_along_axis(overlaps, best, axis=1) > 0)[..., None]


def separate(given: Boxes, refined: Boxes, retry: Retry | None = None) -> Separated:
    """Undo each move that merges a box with a neighbour or swallows one.

    Such a box gets the answer of `retry`. If that fails too, or there is no `retry`, it goes back to where it was
    given. Every box at fault is changed in the same round, so the order of the rows does not matter.
    """
    boxes, faults = refined.copy(), np.zeros(len(given), np.intp)
    suspects = np.flatnonzero((boxes != given).any(axis=1)) if len(given) > 1 else np.zeros(0, np.intp)
    while len(suspects):
        found = list(_find_offenders(given, boxes, suspects))
        if not found:
            break
        before = boxes.copy()
        for rows, neighbours in found:
            faults[rows] += 1
            boxes[rows], again = given[rows], faults[rows] <= MAX_RETRIES
            if retry is not None and again.any():
                rows, neighbours = rows[again], neighbours[again]
                boxes[rows] = retry(rows, clear_of(given[rows], given[neighbours], before[neighbours]))
        changed = np.concatenate([rows for rows, _ in found])
        near = np.unique(np.concatenate([changed, *(columns for _, columns in _nearby(boxes[changed], boxes))]))
        suspects = near[(boxes[near] != given[near]).any(axis=1)]
    return Separated(boxes, faults > 0)


def _find_offenders(given: Boxes, boxes: Boxes, suspects: Rows) -> Iterator[tuple[Rows, NDArray[np.intp]]]:
    """A few at a time: the rows whose move is at fault, and for each the neighbours that it must now avoid."""
    faults = _find_faults(given, boxes, suspects)
    if not faults:
        return
    offenders = np.array(sorted(faults))
    for places, columns in _nearby(boxes[offenders], boxes):
        rows, wronged = offenders[places], np.zeros((len(places), len(columns)), bool)
        for place, row in enumerate(rows.tolist()):
            wronged[place, np.searchsorted(columns, faults[row])] = True
        yield rows, columns[largest(urgency(boxes[rows], boxes[columns], wronged), MAX_AVOIDED)]


def _find_faults(given: Boxes, boxes: Boxes, suspects: Rows) -> dict[int, list[int]]:
    """For each box whose move is at fault, some of the neighbours that it merges with or swallows."""
    faults: dict[int, list[int]] = defaultdict(list)
    # In any conflict a box holds most of its neighbour, and so holds that neighbour's centre.
    centres, areas = np.tile((boxes[:, :2] + boxes[:, 2:]) / 2, 2), area(boxes)
    for places, columns in _nearby(boxes[suspects], centres):
        rows = np.sort(suspects[places])
        holds_most = intersection(boxes[rows, None], boxes[columns]) > _MERGED_IOU * areas[columns]
        in_rows, in_columns = np.nonzero(holds_most & (rows[:, None] != columns))
        if not len(in_rows):  # Nearly every call ends here.
            continue
        rows, others = rows[in_rows], columns[in_columns]
        # Most of what a box holds is too small to merge with it or to count as swallowed.
        matters = ~_is_small(given[rows], boxes[rows], boxes[others])
        rows, others = rows[matters], others[matters]
        at_fault = wrongs(given[rows], boxes[rows], given[others], boxes[others])
        rows, others = rows[at_fault], others[at_fault]
        among_first = np.arange(len(rows)) - np.searchsorted(rows, rows) < MAX_AVOIDED
        for row, other in zip(rows[among_first].tolist(), others[among_first].tolist(), strict=True):
            faults[row].append(other)
    return faults


def wrongs(given: Boxes, box: Boxes, other_given: Boxes, other: Boxes) -> Mask:
    """Whether the move from `given` to `box` is at fault, as it merges with the other box or swallows it."""
    merges, swallows = _conflicts(given, box, other_given, other)
    # Of two boxes that merge, the one that went further is at fault. If both took a clump, the other is next.
    went_further = iou(given, box) <= iou(other_given, other)
    return (swallows | (merges & went_further)) & ~_is_small(given, box, other)


def urgency(boxes: Boxes, others: Boxes, wronged: Mask) -> Floats:
    """(N, M): which others a box must avoid. Those that it wronged come first, and then those that it covers most."""
    return intersection(boxes[:, None], others) / np.maximum(area(others), 1e-30) + wronged


def reach_into(boxes: Boxes, queries: Boxes) -> Mask:
    """Whether each box overlaps the smallest box around all the queries."""
    return ((boxes[:, :2] < queries[:, 2:].max(axis=0)) & (boxes[:, 2:] > queries[:, :2].min(axis=0))).all(axis=1)


def clear_of(given: Boxes, neighbours_given: Boxes, neighbours: Boxes) -> Allowed:
    def allowed(candidates: Boxes) -> Mask:
        merges, swallows = _conflicts(
            given[:, None, None], candidates[:, :, None], neighbours_given[:, None], neighbours[:, None]
        )
        return np.logical_not((merges | swallows).any(axis=2))

    return allowed


def _conflicts(given: Boxes, box: Boxes, other_given: Boxes, other: Boxes) -> tuple[Mask, Mask]:
    """Whether `box` merges with `other`, and whether it swallows it. A box is its own duplicate, so neither holds."""
    distinct = iou(given, other_given) < _DUPLICATE_IOU
    shared, other_area = intersection(box, other), area(other)
    merges = shared > _MERGED_IOU * (area(box) + other_area - shared)
    # A neighbour that moved into this box of its own accord, as a tie into a person, was not swallowed.
    bitten = shared - intersection(given, other) > _MIN_BITE * other_area
    swallows = bitten & (shared > _SWALLOWED * other_area) & ~_is_nested(given, box, other_given, other)
    return distinct & merges, distinct & swallows


def _is_nested(given: Boxes, box: Boxes, other_given: Boxes, other: Boxes) -> Mask:
    """Whether the other's object may lie in this one's, as a tie in a person. Boxes going in may be far off."""
    shared, other_area = intersection(given, other_given), area(other_given)
    # In a clump of two, each object is one end of the box: it shares three of its sides.
    is_an_end = (np.abs(other - box) < _SHARED_SIDE * box_sizes(box)[..., [0, 1, 0, 1]]).sum(axis=-1) >= 3
    half_inside = (shared >= other_area / 2) & ~is_an_end
    return (shared >= _SWALLOWED * other_area) | half_inside | _is_small(given, box, other)


def _is_small(given: Boxes, box: Boxes, other: Boxes) -> Mask:
    """Whether the other is both much narrower and much lower than the box, before its move and after."""
    smaller = box_sizes(other) < _SMALL * np.minimum(box_sizes(given), box_sizes(box))
    return smaller[..., 0] & smaller[..., 1]


def _nearby(queries: Boxes, boxes: Boxes) -> Iterator[tuple[Rows, Rows]]:
    """Small groups of queries, each with every box that may overlap one of them. It halves space as a k-d tree does."""
    groups = [(np.arange(len(queries)), np.arange(len(boxes)))]
    while groups:
        rows, columns = groups.pop()
        some = queries[rows]
        columns = columns[reach_into(boxes[columns], some)]
        if len(rows) == 1 or len(rows) * len(columns) <= _MAX_PAIRS:
            yield rows, columns
        else:
            order = np.argsort(some[:, np.ptp(some, axis=0).argmax()], kind="stable")
            groups += [(half, columns) for half in np.array_split(rows[order], 2)]
