"""The gate: a box moves only if its expected IoU rises by enough to outweigh the risk of spoiling an exact box.

A box has three choices: to stay, to go to its best estimate, or to take a short step towards it. The short step is for
a box that is probably off but may be exact. It gains some IoU, and is too small to spoil a good box.
"""

from __future__ import annotations

import numpy as np

from ..bundles.manifest import CloseUpSettings
from ..geometry import Boxes, box_sizes, iou
from .posterior import Posterior, inward

SPOILT_IOU_LOSS = 0.1
"""A box is spoilt if refining lowers its IoU by more than this."""
# The sum of the four sides' moves, as fractions of the box. A box that moves so far loses at most this much IoU.
_SHORT_STEP = 0.95 * SPOILT_IOU_LOSS


def apply_gate(posterior: Posterior, settings: CloseUpSettings, iterations: int | None) -> Boxes:
    """Each box's best choice.

    A caller who forces `iterations` turns the gate off: every box goes to its best estimate, or with 0, none does.
    """
    given, best = posterior.given, posterior.best_estimate()
    best = np.where(box_sizes(best).min(axis=1, keepdims=True) > 0, best, given)
    if iterations is not None:
        return best if iterations else given
    moves = [best]
    if settings.spoil_cost:
        length = np.abs((best - given) / inward(given)).sum(axis=1, keepdims=True)
        moves.append(given + (best - given) * _SHORT_STEP / np.maximum(length, _SHORT_STEP))

    choices = np.stack([given, *moves])
    harm = 1 - iou(choices, given)
    # The expected IoU already counts harm to an exact box once. `caution` is how many times it should count in all.
    extra_harm = (settings.caution - 1) * harm + settings.spoil_cost * (harm > SPOILT_IOU_LOSS)
    values = posterior.expected_iou(choices) - posterior.exact * extra_harm
    chosen, chosen_value = given, values[0] + settings.min_gain
    for number, move in enumerate(moves, 1):
        chosen = np.where((values[number] > chosen_value)[:, None], move, chosen)
        chosen_value = np.maximum(values[number], chosen_value)
    return chosen
