"""Backends run graphs and keep tensors on their device. Everything else is written once, above them."""

from __future__ import annotations

from ..bundle import Bundle
from ..errors import BackendError
from .base import Backend, DeviceTensor
from .onnx_runtime import OnnxRuntimeBackend

__all__ = ["BACKENDS", "Backend", "DeviceTensor", "open_backend"]

BACKENDS = {OnnxRuntimeBackend.name: OnnxRuntimeBackend}


def open_backend(name: str, bundle: Bundle, threads: int) -> Backend:
    """A backend asked for by name runs or raises. It never gives way to another."""
    if name == "auto":
        name = OnnxRuntimeBackend.name
    if name not in BACKENDS:
        raise BackendError(f"there is no backend {name!r}; choose from auto, {', '.join(BACKENDS)}")
    return BACKENDS[name](bundle, threads)
