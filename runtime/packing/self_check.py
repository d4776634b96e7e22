"""Whether a packed file gives the boxes of `refine`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..errors import BackendError
from ..geometry import Boxes, largest_move
from ..pipeline.refine import refine_boxes
from ..priors import Prior
from ..refiner import Refiner
from .vectors import Call, Outputs

MAX_MEDIAN_ERROR = 0.01
"""As a fraction of a box's size. It is a median, since rounding may tip the gate for a box that is on the fence."""


def check_outputs(refiner: Refiner, prior: Prior | None, calls: Iterable[Call], outputs: Iterable[Outputs]) -> float:
    """The largest difference in pixels. It raises a `BackendError` if the typical box differs."""

    def refine(call: Call) -> Boxes:  # `Refiner.refine` would warn of the box that is too thin.
        return refine_boxes(refiner.encode(call.image), refiner.bundle, call.boxes.astype(float), [(prior, True)]).boxes

    expected, found = np.vstack(list(map(refine, calls))), np.vstack([each.refined for each in outputs])
    if not (error := np.median(largest_move(expected, found))) <= MAX_MEDIAN_ERROR:  # Written so that NaN fails.
        raise BackendError(
            f"the packed file's boxes differ from those of refine by {error:.0%} of their size on test images, "
            "so it was not written; try --precision fp32, or upgrade ONNX Runtime"
        )
    return float(np.abs(found - expected).max())
