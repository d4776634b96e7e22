"""The rule for neighbours, as the packed file runs it.

What counts as a fault is traced from pipeline/neighbours.py. Only the search differs: a batch of boxes is compared with
every box, so time grows with the square of their number, and memory in line with it.
"""

from __future__ import annotations

import numpy as np

from ..pipeline.neighbours import MAX_AVOIDED, MAX_RETRIES, Retry, clear_of, reach_into, urgency, wrongs
from ..pipeline.rows import largest
from .tracing.loops import map_rows, while_loop
from .tracing.numpy_functions import expand
from .tracing.tensor import Traced

_NOWHERE = np.array([1e9, 1e9, -1e9, -1e9])


def with_spare_boxes(boxes: Traced, count: int) -> Traced:
    """Empty boxes are nobody's neighbours. They ensure that there are `count` to choose from."""
    return np.concatenate([boxes, np.zeros((count, 4))])


def separate(given: Traced, refined: Traced, retry: Retry | None) -> tuple[Traced, Traced]:
    """As `neighbours.separate`: the boxes, and which of them were blocked."""
    others_given = with_spare_boxes(given, MAX_AVOIDED)

    def one_round(boxes: Traced, faults: Traced) -> tuple[Traced, list[Traced]]:
        others = with_spare_boxes(boxes, MAX_AVOIDED)

        def wronged(rows: Traced) -> Traced:
            return wrongs(given[rows][:, None], boxes[rows][:, None], others_given, others)

        (at_fault,) = map_rows((boxes != given).any(axis=1), lambda rows: [wronged(rows).any(axis=1)])
        results, faults = np.where(at_fault[:, None], given, boxes), faults + at_fault
        if retry is not None:
            is_near = reach_into(others, np.where(at_fault[:, None], boxes, _NOWHERE))

            def try_again(rows: Traced) -> list[Traced]:
                urgencies = urgency(boxes[rows], others, wronged(rows))
                # Spare places go to near boxes that this one does not touch, in the order of `refine_boxes`.
                spare = np.where(is_near, -others_given[:, 3], _NOWHERE[3])
                avoided = largest(np.where(urgencies > 0, urgencies, spare), MAX_AVOIDED)
                neighbours = others[avoided] * is_near[avoided][..., None]
                return [retry(rows, clear_of(given[rows], others_given[avoided], neighbours))]

            (results,) = map_rows(at_fault & (faults <= MAX_RETRIES), try_again, [results])
        return at_fault.any(), [results, faults]

    any_moved = (refined != given).any() & (given.shape[0] > 1)
    boxes, faults = while_loop(any_moved, [refined, expand(0, given.shape[:1])], one_round)
    return boxes, faults > 0
