"""Whether a backend really works: on a drawn image, it must give the answers that ONNX Runtime gives on the CPU."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

from ..backends import CPU_BACKEND, Backend, Options
from ..bundles.manifest import AnyBundle, Bundle
from ..errors import BackendError
from ..geometry import Boxes, Floats
from ..system.cpus import usable_cpus
from .detect import score_proposals
from .refine import refine_boxes
from .scene import Scene

_TRUTH = np.array([[60, 80, 260, 330], [360, 200, 560, 400]])
_GIVEN = _TRUTH + np.array([[-25.0, 20, 30, 35], [20, -30, 40, 15]])
MAX_BOX_ERROR_PX = {"fp32": 2.0, "fp16": 2.0, "bf16": 8.0}  # bf16 rounds eight times as coarsely as fp16.
_MAX_SCORE_ERROR = 0.05
_RUNS = 4  # Enough for a CUDA graph to be captured and replayed.


def self_test(bundle: AnyBundle, backend: Backend) -> float | None:
    """The largest difference from the CPU in pixels, or None if ONNX Runtime is not installed to compare with.

    Raises:
        BackendError: The backend fails, or its boxes or a detector's scores are wrong.
    """
    results = [_predict(bundle, backend) for _ in range(_RUNS)]
    can_compare = CPU_BACKEND.is_available()
    reference = _predict(bundle, CPU_BACKEND(bundle, Options(usable_cpus()))) if can_compare else results[0]
    errors = [(np.abs(boxes - reference[0]).max(), np.abs(scores - reference[1]).max()) for boxes, scores in results]
    box_error, score_error = np.max(errors, axis=0)
    max_box_error = MAX_BOX_ERROR_PX[backend.precision]
    if not (box_error <= max_box_error and score_error <= _MAX_SCORE_ERROR):  # Written so that NaN fails.
        in_score = "" if isinstance(bundle, Bundle) else f" and {score_error:.2f} in score"
        raise BackendError(
            f"{backend.name} is {box_error:.1f} px{in_score} off on a test image; try another precision or backend"
        )
    return float(box_error) if can_compare else None


def _predict(bundle: AnyBundle, backend: Backend) -> tuple[Boxes, Floats]:
    """Boxes, and a detector's scores. For a refiner the scores are zeros."""
    image = backend.load_image(_test_image(), "rgb")
    if not isinstance(bundle, Bundle):
        return next(score_proposals(backend, bundle.resizing, image, _GIVEN))
    prior = bundle.closeup.priors["default"] if bundle.closeup else None
    scene = Scene(image, bundle.resizing, backend)
    boxes = refine_boxes(scene, bundle, _GIVEN, [(prior, True)], iterations=1, independent=True).boxes
    # A pass that gives NaN is discarded, so a broken backend shows as boxes that stay.
    if not (boxes != _GIVEN).any(axis=1).all():
        raise BackendError(f"{backend.name} does not move the boxes of a test image; use another backend")
    return boxes, np.zeros(len(boxes))


def _test_image() -> Image.Image:
    image = Image.new("RGB", (640, 480), (70, 100, 60))
    ImageDraw.Draw(image).ellipse(_TRUTH[0].tolist(), (230, 190, 40))
    ImageDraw.Draw(image).rectangle(_TRUTH[1].tolist(), (200, 210, 240))
    return image
