"""Whether a backend really works: it must refine a drawn picture as ONNX Runtime does on the CPU."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from .backends import Backend
from .errors import BackendError

if TYPE_CHECKING:
    from .refiner import Refiner

_TRUTH = np.array([[60, 80, 260, 330], [360, 200, 560, 400]])
_GIVEN = _TRUTH + np.array([[-25, 20, 30, 35], [20, -30, 40, 15]])
_TOLERANCE_PX = 2.0
_RUNS = 4  # Enough for a CUDA graph to be captured and replayed.


def self_test(refiner: type[Refiner], model: str | os.PathLike[str] | None, backend: str | Backend) -> float | None:
    """The largest difference from the CPU in pixels, or None where ONNX Runtime is not there to compare with.

    Raises:
        BackendError: The backend fails, or its boxes are wrong.
    """
    picture = Image.new("RGB", (640, 480), (70, 100, 60))
    ImageDraw.Draw(picture).ellipse(_TRUTH[0].tolist(), (230, 190, 40))
    ImageDraw.Draw(picture).rectangle(_TRUTH[1].tolist(), (200, 210, 240))
    tested = refiner(model, backend)
    results = [tested.refine(picture, _GIVEN, iterations=1) for _ in range(_RUNS)]
    # A pass that gives NaN is discarded, so a broken backend shows as boxes that stay.
    if not all(each.changed.all() for each in results):
        raise BackendError(f"{tested.backend} does not move the boxes of a test picture; use another backend")
    compared = bool(find_spec("onnxruntime"))
    expected = refiner(model, "onnxruntime").refine(picture, _GIVEN, iterations=1) if compared else results[0]
    difference = float(max(np.abs(each.boxes - expected.boxes).max() for each in results))
    if not difference <= _TOLERANCE_PX:
        raise BackendError(
            f"{tested.backend} is {difference:.1f} px off on a test picture; try precision='fp32', or another backend"
        )
    return difference if compared else None
