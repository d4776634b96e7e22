"""Opening a refiner or a detector on each backend that runs here.

A label is a backend's name, followed by a precision if the backend has several: "onnxruntime", or "tensorrt fp16".
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from runtime import BackendError, BundleError, Detector, InputError, Refiner
from runtime.backends import BACKENDS, CPU_BACKEND
from runtime.bundles.manifest import DetectorBundle, read_any_bundle

REFINER_WEIGHTS, DETECTOR_WEIGHTS = "ubbr-fast", "ts2c-voc07"
"""The names of the shipped checkpoints."""

_Model = TypeVar("_Model", bound=Refiner | Detector)


def is_detector(model: Path | None) -> bool:
    return isinstance(read_any_bundle(model), DetectorBundle)


def model_class(model: Path | None) -> type[Refiner | Detector]:
    return Detector if is_detector(model) else Refiner


def open_model(cls: type[_Model], model: Path | None, label: str, threads: int | None = None) -> _Model:
    backend, _, precision = label.partition(" ")
    return cls(model, backend, threads, precision=precision or None)


def working_backends(model: Path | None) -> Iterator[str]:
    """The label of each backend that can open this model here. For the others, the reason goes to stderr."""
    for name, backend in BACKENDS.items():
        labels = [f"{name} {precision}" for precision in backend.precisions] if len(backend.precisions) > 1 else [name]
        if backend is CPU_BACKEND and read_any_bundle(model).has_int8:
            labels = [f"{name} fp32", f"{name} int8"]
        for label in labels:
            try:
                open_model(model_class(model), model, label)
            except BackendError as error:
                print(f"Leaving out {name}: {error}", file=sys.stderr)
                break
            except BundleError:
                raise
            except InputError as error:  # This processor lacks the precision.
                print(f"Leaving out {label}: {error}", file=sys.stderr)
            else:
                yield label
